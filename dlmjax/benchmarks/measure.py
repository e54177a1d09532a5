"""Times workloads on random weights."""

import gc
import time
from collections.abc import Iterator, Mapping

import numpy as np

from dlmjax.benchmarks.workloads import Call, Workload
from dlmjax.files import Json
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import random_weights
from dlmjax.runtime.ledger import Cost, scoring_cost
from dlmjax.runtime.model import Model
from dlmjax.runtime.scoring import MarkedTrace

Models = dict[ModelConfig, Model]


def measure(workloads: Mapping[str, Workload], repeats: int, dtype: str) -> Iterator[Json]:
    models: Models = {}
    for name, workload in workloads.items():
        configs = {call.config for call in workload}
        models = {config: models[config] for config in configs & models.keys()}
        gc.collect()
        for config in configs - models.keys():
            # With no end tokens, every sample runs its whole length.
            models[config] = Model("random weights", config, random_weights(config, 0, dtype))
        yield {"workload": name} | _measure(models, workload, repeats)


def _measure(models: Models, workload: Workload, repeats: int) -> Json:
    """The wall time of whole calls, each on a new prompt, after one round to warm up."""

    def compile_seconds() -> float:
        return sum(model.programs.compile_seconds for model in models.values())

    compiled_before, seconds = compile_seconds(), []
    for seed in range(1 + repeats):
        started = time.perf_counter()
        costs, tokens = zip(
            *(_run(models[call.config], call, seed) for call in workload), strict=True
        )
        seconds.append(time.perf_counter() - started)
    warm = seconds[1:]
    return {
        "seconds": float(np.median(warm)),
        "range": [min(warm), max(warm)],
        "compile_seconds": compile_seconds() - compiled_before,
        "tokens": sum(tokens),
        "cost": vars(sum(costs, Cost())),
    }


def _run(model: Model, call: Call, seed: int) -> tuple[Cost, int]:
    """The cost, and the number of tokens written. Scoring adds its FLOPs alone."""
    length = call.prompt_length
    prompts = np.random.default_rng(seed).integers(
        model.config.vocab_size // 2, size=(call.samples, length)
    )
    if call.sampler is None:
        model.score_all([MarkedTrace(ids, range(length - 1, 0, -30)) for ids in prompts])
        return Cost(flops=call.samples * scoring_cost(model.config, length, 0).flops), 0
    [samples] = model.generate([prompts[0]], call.sampler, samples=call.samples, seed=seed)
    return sum((sample.cost for sample in samples), Cost()), sum(len(s.ids) for s in samples)
