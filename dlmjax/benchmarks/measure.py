"""Times workloads on random weights, on one device."""

import gc
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from dlmjax.benchmarks import beams
from dlmjax.benchmarks.choices import Choices
from dlmjax.benchmarks.floors import (
    Ceilings,
    beam_floor_seconds,
    choices_floor_seconds,
    floor_seconds,
)
from dlmjax.benchmarks.workloads import Call, Work, Workload
from dlmjax.files import Json
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import quantised, random_weights
from dlmjax.runtime import kept_caches
from dlmjax.runtime.canvases import Blank, Canvas
from dlmjax.runtime.ledger import Cost, scoring_cost
from dlmjax.runtime.model import Model
from dlmjax.runtime.scoring import MarkedTrace
from dlmjax.runtime.slots import Generation

Models = dict[ModelConfig, Model]

# In seconds. A round this long is steady by itself, so it is timed once.
_LONG_ROUND = 10.0
# The factor on the queries of a random model with experts.
_SHARPNESS = 16


class _Needed(NamedTuple):
    """What one call or search needed."""

    floor_seconds: float
    tokens: int
    cost: Cost


def measure(
    workloads: Mapping[str, Workload], repeats: int, dtype: str, ceilings: Ceilings
) -> Iterator[Json]:
    """Yields a row of results for each workload, holding only its own models in memory."""
    models: Models = {}
    for name, workload in workloads.items():
        configs = {config for call in workload.calls for config in call.configs}
        models = {config: models[config] for config in configs & models.keys()}
        kept_caches.release_all()
        gc.collect()
        models |= {config: random_model(config, dtype) for config in configs - models.keys()}
        yield {"workload": name} | _measure(models, workload, repeats, dtype, ceilings)


def random_model(config: ModelConfig, dtype: str) -> Model:
    """Builds a model of random weights, with no end tokens, on one device."""
    weights = random_weights(replace(config, eight_bits=None), 0, dtype)
    if config.experts:
        # Flat attention makes all positions alike, and they would all choose the same few experts.
        weights |= {name: _SHARPNESS * w for name, w in weights.items() if "query_norm" in name}
    weights = quantised(config, weights)
    return Model("random weights", config, weights, on=jax.local_devices()[:1])


def run_call(model: Model, call: Call, seed: int) -> list[list[Generation]]:
    """Makes a call on random prompts."""
    generator, ids = np.random.default_rng(seed), model.config.vocab_size // 2
    prompts = [generator.integers(ids, size=length) for length in call.prompt_lengths]
    if call.sampler is None:
        model.score_all([MarkedTrace(each, range(len(each) - 1, 0, -30)) for each in prompts])
        return []
    asked = [_with_blanks(each, call.blanks) for each in prompts] if call.blanks else prompts
    return model.generate(asked, call.sampler, samples=call.samples, seed=seed)


def _with_blanks(ids: np.ndarray, blanks: Sequence[int]) -> Canvas:
    first, *later = np.array_split(ids, len(blanks) + 1)
    parts: list[np.ndarray | Blank] = [first]
    for blank, text in zip(blanks, later, strict=True):
        parts += [Blank(blank), text]
    return Canvas(*parts)


def _run(models: Models, call: Work, seed: int) -> Any:
    if isinstance(call, Choices):
        return call.run(models[call.config], seed)
    if isinstance(call, Call):
        return run_call(models[call.config], call, seed)
    return beams.search(call, models[call.config], models[call.reward_config], seed)


def _needed(call: Work, results: Any, dtype: str, ceilings: Ceilings) -> _Needed:
    """Accounts for what `_run` returned."""
    if isinstance(call, Choices):
        return _Needed(
            choices_floor_seconds(call, dtype, ceilings), 0, Cost(flops=call.needed_flops())
        )
    if isinstance(call, Call):
        generations = [each for row in results for each in row]
        scored = () if call.sampler else call.prompt_lengths
        costs = [Cost(flops=scoring_cost(call.config, length).flops) for length in scored]
        costs += [each.cost for each in generations]
        tokens = sum(len(each.ids) for each in generations)
        return _Needed(floor_seconds(call, results, dtype, ceilings), tokens, sum(costs, Cost()))
    costs = [cost for step in results for cost in beams.generation_costs(call, step)]
    costs += [each.cost for step in results for each in step.scored]
    tokens = call.step_length * sum(len(own) for step in results for own in step.forks)
    return _Needed(beam_floor_seconds(call, results, dtype, ceilings), tokens, sum(costs, Cost()))


def _measure(
    models: Models, workload: Workload, repeats: int, dtype: str, ceilings: Ceilings
) -> Json:
    """Times whole calls by the wall clock, each on new prompts, after one round to warm up."""

    def compile_seconds() -> float:
        return sum(model.programs.compile_seconds for model in models.values())

    for model in models.values():
        model.programs.peak_bytes = 0
    compiled_before, seconds, floors = compile_seconds(), [], []
    for seed in range(1 + repeats):
        if seed == 1:
            gc.collect()  # Compiling leaves garbage that takes 0.2 s to collect.
        started = time.perf_counter() - compile_seconds()
        results = {call: _run(models, call, seed) for call in workload.calls}
        seconds.append(time.perf_counter() - compile_seconds() - started)
        work = [_needed(*each, dtype, ceilings) for each in results.items()]
        floors.append(sum(each.floor_seconds for each in work))
        if seed and seconds[-1] > _LONG_ROUND:
            break
    warm, warm_floors = (np.array(each[1:]) / workload.units for each in (seconds, floors))
    weights = sum(weight.nbytes for model in models.values() for weight in model.weights.values())
    largest_call = max(model.programs.peak_bytes for model in models.values())
    return {
        "seconds": float(np.median(warm)),
        "range": [warm.min(), warm.max()],
        "rounds": len(warm),
        "units": workload.units,
        "floor_seconds": float(np.median(warm_floors)),
        "compile_seconds": compile_seconds() - compiled_before,
        "peak_bytes": weights + kept_caches.held_bytes() + largest_call,
        "tokens": sum(each.tokens for each in work),
        "cost": vars(sum((each.cost for each in work), Cost())),
    }
