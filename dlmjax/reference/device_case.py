"""One seeded case of the device check: a random model, sampler and batch, held to float32.

`python -m dlmjax.reference.device_case SEED` prints the case, and then its finding, as JSON lines.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import batched, chain
from random import Random
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx

from dlmjax.decoding.confidences import EqualConfidence, NegativeEntropy
from dlmjax.decoding.draws import Draw
from dlmjax.decoding.fill_rules import LeftmostThen, LinearSchedule, Quota, Threshold
from dlmjax.decoding.samplers import Autoregressive, CacheKind, Diffusion, Pause, Sampler, Stop
from dlmjax.kernels.eight_bits import FORMATS
from dlmjax.models.config import ExpertsConfig, ModelConfig
from dlmjax.models.weights import Weights, assemble, quantised, random_weights
from dlmjax.runtime import devices, memory
from dlmjax.runtime.canvases import Canvas
from dlmjax.runtime.generation import Generation
from dlmjax.runtime.model import Model

# Seeds take both in turn. The lengths share no factor, so 35 seeds give every pair.
_FAMILIES = ("Qwen", "LLaDA", "Qwen", "Dream", "LLaDA 2.0")
_DTYPES = ("bfloat16", "bfloat16", "int8", "bfloat16", "fp8", "bfloat16", "float32")
# A family's cases take its caches in turn, so that the first ten have every kind.
_CACHES: dict[str, list[CacheKind]] = {
    "Qwen": ["none"],
    "LLaDA": ["prefix", "dual", "none"],
    "Dream": ["none", "prefix", "dual"],
    "LLaDA 2.0": ["blocks", "none"],
}
# In nats, for logits whose spread is about 2. Each is over twice the worst rounding on a CPU.
_TOLERANCES = {"float32": 0.002, "bfloat16": 0.25, "int8": 0.8, "fp8": 1.6}
_VOCABULARY, _MASK = 512, 511
_MOST_ROLLOUTS, _REPLAYS_AT_ONCE = 48, 16
# Every token goes to every expert, since rounding could otherwise change the choice.
_EXPERTS = ExpertsConfig(
    count=4, chosen=4, groups=1, chosen_groups=1, shared=1, width=256, scale=1.0, first_layer=0
)


@dataclass(frozen=True)
class Case:
    """A model's shape, and one call to it."""

    seed: int
    family: str
    dtype: str
    config: ModelConfig
    sampler: Sampler
    prompts: list[list[int]]
    """Masks in them are blanks to fill."""
    samples: int
    batch_size: int | None
    pause: Pause | None

    def __str__(self) -> str:
        sampler, config = self.sampler, self.config
        traits = {
            f"cache {getattr(sampler, 'cache', '')}": isinstance(sampler, Diffusion),
            f"temperature {sampler.draw.temperature}": sampler.draw.temperature,
            "stops": sampler.stop.ids,
            "infilling": _MASK in self.prompts[0],
            "paused": self.pause,
            f"batches of {self.batch_size}": self.batch_size,
        }
        size = f"width {config.width}, {len(self.prompts)} x {self.samples} rollouts"
        return ", ".join([f"{self.family} in {self.dtype}", size, *filter(traits.get, traits)])


class _Pass(NamedTuple):
    """An input, and the tokens that were drawn from some rows of its logits."""

    ids: np.ndarray
    rows: np.ndarray
    tokens: np.ndarray
    log_probs: np.ndarray


def random_case(seed: int) -> Case:
    random, family = Random(seed), _FAMILIES[seed % len(_FAMILIES)]
    infills = family in ("LLaDA", "Dream") and random.random() < 0.4
    has_stops, caches = not infills and random.random() < 0.5, _CACHES[family]
    sampler = _random_sampler(
        random, family, caches[seed // len(_FAMILIES) % len(caches)], has_stops
    )
    count, longest = random.choice([1, 1, 2, 5, 12]), random.choice([20, 300])
    prompts = [random.choices(range(_MASK), k=random.randint(1, longest)) for _ in range(count)]
    if infills:
        prompts = [
            [*each, *random.choices([_MASK, 7], k=sampler.length), _MASK] for each in prompts
        ]
    return Case(
        seed=seed,
        family=family,
        dtype=_DTYPES[seed % len(_DTYPES)],
        config=_random_config(random, family, sampler),
        sampler=sampler,
        prompts=prompts,
        samples=random.choice([1, random.randint(1, _MOST_ROLLOUTS // count)]),
        batch_size=random.choice([None, None, random.randint(1, 20)]),
        pause=random.choice([None, Pause(tokens=random.randint(1, sampler.length))]),
    )


def check(case: Case) -> tuple[bool, str]:
    """Returns whether every token is what float32 gives for the same input, and by how much."""
    weights, tolerance = _weights(case), _TOLERANCES[case.dtype]
    passes = [each for rollout in _rollouts(case, weights) for each in _passes(case, *rollout)]
    errors, strays = [], 0
    for each, expected in zip(passes, _replay(case, weights, passes), strict=True):
        own = expected[range(len(expected)), each.tokens]
        errors += np.abs(own - each.log_probs).tolist()
        strays += _count_strays(case.sampler.draw, expected, own + 2 * tolerance)
    worst = np.max(errors)
    finding = f"{len(errors)} tokens, whose log-probabilities are off by up to {worst:.2g}"
    finding += f" (limit {tolerance})" + f"; {strays} should not have been drawn" * bool(strays)
    return bool(worst <= tolerance and not strays), finding


def _random_sampler(random: Random, family: str, cache: CacheKind, has_stops: bool) -> Sampler:
    draw = random.choice([Draw(), Draw(0.7, top_p=0.95), Draw(1.5, top_p=0.3)])
    stop = Stop(ids=range(0, _MASK, 25) if has_stops else ())
    if family == "Qwen":
        return Autoregressive(length=random.randint(1, 100), draw=draw, stop=stop)
    if family == "Dream" and cache == "none" and not has_stops:
        # Its own sampler has one long block, of which a pass draws only the masked positions.
        length, fill = random.randint(200, 400), LinearSchedule(random.randint(2, 4))
        return Diffusion(length=length, draw=draw, confidence=NegativeEntropy(), fill=fill)
    block, is_aligned = random.choice([4, 8, 20, 32]), family == "LLaDA 2.0"
    sampler = Diffusion(
        length=block * random.randint(1, 3),
        block_length=block,
        draw=draw,
        fill=Quota(random.randint(1, 4)),
        cache=cache,
        stop=stop,
        aligned=is_aligned,
    )
    if has_stops or is_aligned:
        # These leave tokens out of `ids`. Filling from the left keeps those out of earlier passes.
        sampler = replace(sampler, confidence=EqualConfidence())
    elif random.random() < 0.5:
        sampler = replace(sampler, fill=Threshold(0.05))
    if family == "Dream" and sampler.cache != "none":
        sampler = replace(sampler, fill=LeftmostThen(sampler.fill))  # type: ignore[arg-type]
    return sampler


def _random_config(random: Random, family: str, sampler: Sampler) -> ModelConfig:
    # Only a wide model reaches the gated kernel.
    is_wide = random.random() < 0.5 and devices.has_accelerator()
    kv_heads = random.choice([1, 2, 4])
    config = ModelConfig(
        vocab_size=_VOCABULARY,
        width=2048 if is_wide else 256,
        layers=2,
        heads=kv_heads * random.choice([1, 3, 7]),
        kv_heads=kv_heads,
        head_width=random.choice([64, 128]),
        mlp_width=8704 if is_wide else 384,
        context=4096,
        rope_theta=1e4,
        norm_eps=1e-6,
    )
    if not isinstance(sampler, Diffusion):
        return config
    if sampler.aligned:
        config = replace(config, attention_block=sampler.block, experts=_EXPERTS, qk_norm=True)
    # The first layer's keys depend on their own tokens alone, so with one layer no cache is stale.
    layers = 1 if sampler.cache in ("prefix", "dual") else 2
    return replace(config, mask_id=_MASK, shifted=family == "Dream", layers=layers)


def _weights(case: Case) -> Weights:
    """Returns float32 weights that bfloat16 can hold, with which every token depends on context."""
    weights = random_weights(case.config, case.seed, "float32")
    for name, weight in weights.items():
        if weight.ndim > 1:
            gain = 2.0 if name == "head.weight" else 1.2
            weights[name] = gain * weight / (weight.std() * weight.shape[-1] ** 0.5)
    weights["head.weight"] = weights["head.weight"].at[_MASK].set(0)  # No one would draw it.
    return {name: w.astype("bfloat16").astype("float32") for name, w in weights.items()}


def _rollouts(case: Case, weights: Weights) -> Iterator[tuple[list[int], Generation]]:
    """Yields each finished rollout with its prompt. Paused ones are forked in two."""
    config = replace(case.config, eight_bits=case.dtype if case.dtype in FORMATS else None)
    narrow = {name: w.astype(memory.activation_dtype(case.dtype)) for name, w in weights.items()}
    model = Model("the random model", config, quantised(config, narrow))
    prompts = [Canvas(each) if _MASK in each else each for each in case.prompts]
    results = model.generate(
        prompts, case.sampler, samples=case.samples, batch_size=case.batch_size, pause=case.pause
    )
    asked = [each for each in case.prompts for _ in range(case.samples)]
    forks = model.resume(list(chain(*results)), samples=2 if case.pause else 1)
    return ((prompt, each) for prompt, own in zip(asked, forks, strict=True) for each in own)


def _passes(case: Case, prompt: list[int], rollout: Generation) -> Iterator[_Pass]:
    """Yields the inputs from which a rollout's tokens were drawn."""
    tokens, log_probs, sampler = np.array(rollout.ids), np.array(rollout.log_probs), case.sampler
    if not isinstance(sampler, Diffusion):
        rows = len(prompt) - 1 + np.arange(len(tokens))
        yield _Pass(np.append(prompt, tokens), rows, tokens, log_probs)
        return
    blanks = 0 if _MASK in prompt else sampler.end(len(prompt)) - len(prompt)
    canvas, order = np.array(prompt + [_MASK] * blanks), np.array(rollout.fill_order)
    places = np.flatnonzero(canvas == _MASK)[: len(tokens)]
    for filled in (order == step for step in np.unique(order)):
        rows = places[filled] - case.config.shifted
        yield _Pass(canvas.copy(), rows, tokens[filled], log_probs[filled])
        canvas[places[filled]] = tokens[filled]


def _replay(case: Case, weights: Weights, passes: list[_Pass]) -> Iterator[np.ndarray]:
    """Yields each pass's log-probabilities at its rows, from whole float32 passes with no cache."""
    forward = nnx.jit(lambda module, *batch: jax.nn.log_softmax(module(*batch)))
    module, width = assemble(case.config, weights), max(len(each.ids) for each in passes)
    for batch in batched(passes, _REPLAYS_AT_ONCE):
        ids = np.zeros((_REPLAYS_AT_ONCE, width), np.int32)
        lengths = np.ones(_REPLAYS_AT_ONCE, np.int32)
        for at, each in enumerate(batch):
            ids[at, : len(each.ids)], lengths[at] = each.ids, len(each.ids)
        with jax.default_matmul_precision("highest"):
            found = np.asarray(forward(module, ids, lengths))
        yield from (found[at, each.rows] for at, each in enumerate(batch))


def _count_strays(draw: Draw, log_probs: np.ndarray, above: np.ndarray) -> int:
    """Counts the rows in which tokens that are likelier than `above` fill the nucleus."""
    is_likelier = log_probs > above[:, None]
    if not draw.temperature:
        return int(is_likelier.any(axis=1).sum())
    tempered = np.exp(log_probs / draw.temperature)
    return int(np.sum((tempered * is_likelier).sum(axis=1) > draw.top_p * tempered.sum(axis=1)))


if __name__ == "__main__":
    case = random_case(int(sys.argv[1]))
    print(json.dumps(f"{case}, on {devices.name()}"), flush=True)
    print(json.dumps(check(case)))
