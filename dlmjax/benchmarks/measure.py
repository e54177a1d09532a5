"""Times workloads on random weights."""

import gc
import time
from collections.abc import Iterator, Mapping
from itertools import groupby

import numpy as np

from dlmjax.benchmarks.workloads import Workload
from dlmjax.files import Json
from dlmjax.models.weights import random_weights
from dlmjax.runtime.ledger import Cost
from dlmjax.runtime.model import Model


def measure(workloads: Mapping[str, Workload], repeats: int, dtype: str) -> Iterator[Json]:
    for config, names in groupby(workloads, key=lambda name: workloads[name].config):
        # With no end tokens, every sample runs its whole length.
        model = Model("random weights", config, random_weights(config, 0, dtype))
        for name in names:
            yield {"workload": name} | _measure(model, workloads[name], repeats)
        del model
        gc.collect()


def _measure(model: Model, workload: Workload, repeats: int) -> Json:
    """The wall time of whole `generate` calls, each on a new prompt, after one to warm up."""
    generator = np.random.default_rng(0)
    compiled_before = model.programs.compile_seconds
    seconds = []
    for seed in range(1 + repeats):
        prompt = generator.integers(model.config.vocab_size // 2, size=workload.prompt_length)
        started = time.perf_counter()
        [samples] = model.generate([prompt], workload.sampler, samples=workload.samples, seed=seed)
        seconds.append(time.perf_counter() - started)
    warm, cost = seconds[1:], sum((sample.cost for sample in samples), Cost())
    return {
        "seconds": float(np.median(warm)),
        "range": [min(warm), max(warm)],
        "compile_seconds": model.programs.compile_seconds - compiled_before,
        "tokens": sum(len(sample.ids) for sample in samples),
        "cost": vars(cost),
    }
