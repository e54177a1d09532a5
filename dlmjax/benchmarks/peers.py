"""What other software takes for the same work."""

import importlib.util
import multiprocessing
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor

from dlmjax.benchmarks.workloads import Workload
from dlmjax.checkpoints.families import QWEN2
from dlmjax.checkpoints.hub_config import format_config
from dlmjax.files import Json
from dlmjax.progress import say


def time_transformers(workloads: Mapping[str, Workload], repeats: int, dtype: str) -> Json:
    """Call it before JAX takes the device's memory. The peer's own goes when its process does."""
    calls = {name: each.calls[0] for name, each in workloads.items() if each.times_transformers}
    if not calls:
        return {}
    if importlib.util.find_spec("torch") is None:
        say("transformers is not timed, since PyTorch is absent; install the `reference` extra.")
        return {}
    [config] = {call.config for call in calls.values()}
    shapes = [
        (
            *call.prompt_lengths,
            sampler.length,
            call.samples,
            sampler.draw.temperature,
            sampler.draw.top_p,
        )
        for call in calls.values()
        if (sampler := call.sampler)
    ]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        timing = pool.submit(_in_worker, format_config(config, QWEN2), shapes, dtype, repeats)
        return dict(zip(calls, timing.result(), strict=True))


def _in_worker(hub: Json, shapes: list[tuple], dtype: str, repeats: int) -> list[float]:
    from dlmjax.reference.timing import Generate, median_seconds

    return median_seconds(hub, [Generate(*shape) for shape in shapes], dtype, repeats)
