"""Times workloads on random weights, on one device."""

import gc
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

import jax
import numpy as np

from dlmjax.benchmarks.floors import Ceilings, floor_seconds
from dlmjax.benchmarks.workloads import Call, Workload
from dlmjax.files import Json
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import in_fp8, random_weights
from dlmjax.runtime.ledger import Cost, scoring_cost
from dlmjax.runtime.model import Model
from dlmjax.runtime.scoring import MarkedTrace
from dlmjax.runtime.slots import Generation

Models = dict[ModelConfig, Model]

# In seconds. A round this long is steady by itself, so it is timed once.
_LONG_ROUND = 10.0
# The factor on the queries of a random model with experts.
_SHARPNESS = 16


def measure(
    workloads: Mapping[str, Workload], repeats: int, dtype: str, ceilings: Ceilings
) -> Iterator[Json]:
    """Yields a row of results for each workload, holding only its own models in memory."""
    models: Models = {}
    for name, workload in workloads.items():
        configs = {call.config for call in workload.calls}
        models = {config: models[config] for config in configs & models.keys()}
        gc.collect()
        models |= {config: random_model(config, dtype) for config in configs - models.keys()}
        yield {"workload": name} | _measure(models, workload, repeats, dtype, ceilings)


def random_model(config: ModelConfig, dtype: str) -> Model:
    """Builds a model of random weights, with no end tokens, on one device."""
    weights = random_weights(replace(config, fp8=False), 0, dtype)
    if config.experts:
        # Flat attention makes all positions alike, and they would all choose the same few experts.
        weights |= {name: _SHARPNESS * w for name, w in weights.items() if "query_norm" in name}
    weights = in_fp8(config, weights) if config.fp8 else weights
    return Model("random weights", config, weights, on=jax.local_devices()[:1])


def run_call(model: Model, call: Call, seed: int) -> list[list[Generation]]:
    """Makes a call on random prompts."""
    generator, ids = np.random.default_rng(seed), model.config.vocab_size // 2
    prompts = [generator.integers(ids, size=length) for length in call.prompt_lengths]
    if call.sampler is None:
        model.score_all([MarkedTrace(each, range(len(each) - 1, 0, -30)) for each in prompts])
        return []
    return model.generate(prompts, call.sampler, samples=call.samples, seed=seed)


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
        started = time.perf_counter() - compile_seconds()
        results = {call: run_call(models[call.config], call, seed) for call in workload.calls}
        seconds.append(time.perf_counter() - compile_seconds() - started)
        floors.append(sum(floor_seconds(*each, dtype, ceilings) for each in results.items()))
        if seed and seconds[-1] > _LONG_ROUND:
            break
    warm, floors = (np.array(each[1:]) / workload.units for each in (seconds, floors))
    generations = [each for rows in results.values() for row in rows for each in row]
    scored = (
        Cost(flops=scoring_cost(call.config, length).flops)
        for call in workload.calls
        for length in (() if call.sampler else call.prompt_lengths)
    )
    weights = sum(weight.nbytes for model in models.values() for weight in model.weights.values())
    return {
        "seconds": float(np.median(warm)),
        "range": [warm.min(), warm.max()],
        "rounds": len(warm),
        "units": workload.units,
        "floor_seconds": float(np.median(floors)),
        "compile_seconds": compile_seconds() - compiled_before,
        "peak_bytes": weights + max(model.programs.peak_bytes for model in models.values()),
        "tokens": sum(len(each.ids) for each in generations),
        "cost": vars(sum([*scored, *(each.cost for each in generations)], Cost())),
    }
