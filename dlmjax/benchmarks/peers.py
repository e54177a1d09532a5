"""What other software takes for the same work."""

import importlib.util
import multiprocessing
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor

from dlmjax.benchmarks.calls import Call
from dlmjax.benchmarks.workloads import Workload
from dlmjax.checkpoints.families import LLAMA, QWEN2
from dlmjax.checkpoints.hub_config import format_config
from dlmjax.decoding.samplers import Autoregressive
from dlmjax.files import Json
from dlmjax.progress import say


def time_transformers(workloads: Mapping[str, Workload], repeats: int, dtype: str) -> Json:
    """Returns transformers' seconds for the workloads that ask for them.

    Call it before JAX takes the device's memory. The peer's own goes when its process does.
    """
    calls = {
        name: call
        for name, each in workloads.items()
        if each.times_transformers and isinstance(call := each.calls[0], Call)
    }
    if not calls:
        return {}
    if importlib.util.find_spec("torch") is None:
        say("transformers is not timed, since PyTorch is absent; install the `reference` extra.")
        return {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        timings = {name: pool.submit(_time, call, dtype, repeats) for name, call in calls.items()}
        return {name: timing.result() for name, timing in timings.items()}


def _time(call: Call, dtype: str, repeats: int) -> float:
    from dlmjax.reference.timing import median_seconds

    hub = format_config(call.config, QWEN2 if call.config.qkv_bias else LLAMA)
    sampler = call.sampler or Autoregressive()
    return median_seconds(hub, call.prompt_lengths[0], sampler, call.samples, dtype, repeats)
