"""Times workloads on random weights, on one device."""

import gc
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

import jax
import numpy as np

from dlmjax.benchmarks.floors import Ceilings, floor_seconds
from dlmjax.benchmarks.work import Models
from dlmjax.benchmarks.workloads import Workload
from dlmjax.cost import Cost
from dlmjax.files import Json
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import quantised, random_weights
from dlmjax.runtime import kept_caches
from dlmjax.runtime.model import Model

# In seconds. A round this long is steady by itself, so it is timed once.
_LONG_ROUND = 10.0
# The factor on the queries of a random model with experts.
_SHARPNESS = 16


def measure(
    workloads: Mapping[str, Workload], repeats: int, dtype: str, ceilings: Ceilings
) -> Iterator[Json]:
    """Yields a row of results for each workload, holding only its own models in memory."""
    models: dict[ModelConfig, Model] = {}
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
        results = {call: call.run(models, seed) for call in workload.calls}
        seconds.append(time.perf_counter() - compile_seconds() - started)
        work = [call.needed(result) for call, result in results.items()]
        phases = (phase for each in work for phase in each.phases)
        floors.append(sum(floor_seconds(phase, dtype, ceilings) for phase in phases))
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
