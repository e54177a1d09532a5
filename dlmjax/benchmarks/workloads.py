"""The workloads. Random weights have no real confidences, so each scripts its passes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from dlmjax.benchmarks.beams import Beam
from dlmjax.benchmarks.calls import Call, ragged_ends
from dlmjax.benchmarks.choices import Choices
from dlmjax.benchmarks.shapes import (
    DREAM_7B,
    LLADA2_MINI,
    LLADA_8B,
    QWEN3_4B,
    QWEN_7B,
    SDAR_4B,
    SMOLLM2_135M,
)
from dlmjax.benchmarks.work import Work
from dlmjax.decoding import presets
from dlmjax.decoding.draws import Draw
from dlmjax.decoding.fill_rules import Block, Choice, Quota
from dlmjax.decoding.samplers import Autoregressive
from dlmjax.errors import require_choice
from dlmjax.kernels.arrays import ceil_div


class Workload(NamedTuple):
    """One row of the benchmark."""

    calls: tuple[Work, ...]
    """Made in turn, with all their models in memory."""
    units: int = 1
    """Times are given for one of this many problems or passes."""
    quoted_peer: float | None = None
    """The seconds of the authors' code or Fast-dLLM, batched, on an H100."""
    times_transformers: bool = False


@dataclass(frozen=True)
class ScriptedPasses:
    """Gives each block of each rollout its own number of passes, from 1 to `most`."""

    most: int

    def __call__(self, block: Block) -> Choice:
        left = jax.random.randint(block.key, (), 1, self.most + 1) - block.passes
        return block.best(ceil_div(block.masked.sum(), left))


def _lengths(count: int, low: int, high: int) -> tuple[int, ...]:
    return tuple(np.random.default_rng(0).integers(low, high, count, endpoint=True).tolist())


def _in_eight_bits(call: Call, form: str) -> Call:
    return replace(call, config=replace(call.config, eight_bits=form))


def _one(call: Work, **details: Any) -> Workload:
    return Workload((call,), **details)


_PREFIX = replace(presets.stitching(length=512, block_length=32, temperature=0.8), fill=Quota(6))
_DUAL = replace(_PREFIX, cache="dual")
_RAGGED = replace(_PREFIX, fill=ScriptedPasses(14), stop=ragged_ends(LLADA_8B))
_RAGGED_PROMPTS = _lengths(64, 80, 400)
_GREEDY = Autoregressive(length=64)
_SAMPLED = replace(_GREEDY, draw=Draw(1.2, 0.95))
_RAGGED_SAMPLES = replace(_SAMPLED, length=512, stop=ragged_ends(QWEN_7B))
_PRM = replace(QWEN_7B, scores_steps=True)

_EXPLORE_PREFIX = Call(LLADA_8B, (160,), _PREFIX, 4)
_EXPLORE_DUAL = Call(LLADA_8B, (160,), _DUAL, 4)
_STITCHING = Call(_PRM, (450,) * 4, None), Call(QWEN_7B, (1500,), Autoregressive(length=12))
_DREAM = Call(DREAM_7B, (1024,), presets.dream(length=64, steps=64, top_k=50))
_DREAM_INSTRUCT = presets.dream(length=512, steps=32, temperature=0.7, top_p=0.95)
_LONG_ANSWERS = Autoregressive(length=1024, draw=Draw(0.7, 0.95))
_LLADA2 = presets.llada2(length=128, threshold=1.0)
_BEAM_LLADA = Beam(LLADA_8B, _PRM, (160,) * 16, _DUAL, step_length=32, candidates=4)
_STEPS_OF_40 = Autoregressive(length=12 * 40, draw=Draw(temperature=0.8))
_BEAM_QWEN = replace(_BEAM_LLADA, config=QWEN_7B, sampler=_STEPS_OF_40, step_length=40)

STANDARD = {
    "explore-prefix": _one(_EXPLORE_PREFIX, quoted_peer=7.72),
    "explore-dual": _one(_EXPLORE_DUAL, quoted_peer=6.03),
    "sweep": _one(Call(LLADA_8B, _lengths(32, 100, 300), _DUAL, 4), units=32),
    "ragged-prefix": _one(Call(LLADA_8B, _RAGGED_PROMPTS, _RAGGED)),
    "ragged-dual": _one(Call(LLADA_8B, _RAGGED_PROMPTS, replace(_RAGGED, cache="dual"))),
    "beam-llada": _one(_BEAM_LLADA),
    "stitch": Workload((_EXPLORE_DUAL, *_STITCHING)),
    "stitch-prefix": Workload((_EXPLORE_PREFIX, *_STITCHING)),
    "greedy": _one(Call(QWEN_7B, (1024,), _GREEDY), times_transformers=True),
    "best-of-35": _one(Call(QWEN_7B, (1024,), _SAMPLED, 35), times_transformers=True),
    "ragged-samples": _one(Call(QWEN_7B, _RAGGED_PROMPTS, _RAGGED_SAMPLES)),
    "long-answers": _one(Call(QWEN_7B, (150,) * 16, _LONG_ANSWERS, 8)),
    "beam-qwen": _one(_BEAM_QWEN),
    "dream": _one(_DREAM, quoted_peer=2.26),
    "dream-fp8": _one(_in_eight_bits(_DREAM, "fp8"), quoted_peer=2.26),
    "dream-instruct": _one(Call(DREAM_7B, (160,), _DREAM_INSTRUCT, 4)),
    "llada2-block": _one(Call(LLADA2_MINI, (160,) * 4, _LLADA2), units=128),
    "llada2-full": _one(Call(LLADA2_MINI, (2016,), presets.llada2(length=32, steps=1))),
}

OTHER_SHAPES = {
    "dual-prompt-30": _one(replace(_EXPLORE_DUAL, prompt_lengths=(30,))),
    "dual-prompt-3000": _one(replace(_EXPLORE_DUAL, prompt_lengths=(3000,))),
    "dual-1-rollout": _one(replace(_EXPLORE_DUAL, samples=1)),
    "dual-16-rollouts": _one(replace(_EXPLORE_DUAL, samples=16)),
    "dual-length-128": _one(replace(_EXPLORE_DUAL, sampler=replace(_DUAL, length=128))),
    "dual-length-1024": _one(replace(_EXPLORE_DUAL, sampler=replace(_DUAL, length=1024))),
    "greedy-prompt-30": _one(Call(QWEN_7B, (30,), _GREEDY)),
    "greedy-prompt-3000": _one(Call(QWEN_7B, (3000,), _GREEDY)),
    "best-of-256": _one(Call(QWEN_7B, (1024,), _SAMPLED, 256)),
    "ragged-4-samples": _one(Call(QWEN_7B, _RAGGED_PROMPTS, _RAGGED_SAMPLES, 4)),
    "greedy-qwen3": _one(Call(QWEN3_4B, (1024,), _GREEDY)),
    "rewards": _one(Call(_PRM, _lengths(256, 100, 700), None)),
}

_QUESTIONS = _lengths(256, 30, 400)
_FEW_PROMPTS = _lengths(8, 80, 240)
_SIXTEEN_STEPS = presets.llada(length=64, block_length=64, steps=16)
_INFILL = Call(LLADA_8B, _FEW_PROMPTS, _SIXTEEN_STEPS, blanks=(24, 8, 32))

FEATURES = {
    "choices-qwen": _one(Choices(QWEN_7B, _QUESTIONS)),
    "choices-llada": _one(Choices(LLADA_8B, _QUESTIONS[:8])),
    "infill-8": _one(_INFILL),
    "infill-64": _one(replace(_INFILL, prompt_lengths=_lengths(64, 80, 240))),
    "klass": _one(Call(LLADA_8B, _FEW_PROMPTS, presets.klass(length=128, steps=32))),
    "editing": _one(Call(LLADA2_MINI, (160,) * 4, presets.llada21(length=128))),
    "sdar": _one(Call(SDAR_4B, (160,), presets.sdar(length=128, temperature=1.0))),
    "sdar-ragged": _one(Call(SDAR_4B, _RAGGED_PROMPTS, presets.sdar(length=128, temperature=1.0))),
}

INT8 = {
    f"{name}-int8": _one(_in_eight_bits(call, "int8"))
    for name in ("explore-prefix", "explore-dual", "dream", "greedy", "best-of-35")
    if isinstance(call := STANDARD[name].calls[0], Call)
}

LAPTOP = {
    "smol-greedy": _one(Call(SMOLLM2_135M, (128,), _GREEDY), times_transformers=True),
    "smol-best-of-16": _one(Call(SMOLLM2_135M, (128,), _SAMPLED, 16), times_transformers=True),
}


def select(names: Sequence[str], *, is_tiny: bool) -> dict[str, Workload]:
    """Returns the workloads that these names, or names of sets, stand for."""
    sets = {"standard": STANDARD, "other-shapes": OTHER_SHAPES, "features": FEATURES}
    sets |= {"int8": INT8, "laptop": LAPTOP}
    sets |= {name: {name: each} for named in sets.values() for name, each in named.items()}
    chosen: dict[str, Workload] = {}
    for name in names:
        require_choice("a workload", name, sets)
        chosen |= sets[name]
    if not is_tiny:
        return chosen
    return {
        name: each._replace(calls=tuple(call.shrunk() for call in each.calls))
        for name, each in chosen.items()
    }
