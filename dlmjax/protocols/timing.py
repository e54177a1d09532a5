"""Times a call as a user would wait for it, but never while it compiles."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from dlmjax.runtime import devices
from dlmjax.runtime.model import Model

Result = TypeVar("Result")


def warm_seconds(call: Callable[[], Result], models: Sequence[Model]) -> tuple[Result, float]:
    """Repeats the call if it used a program for the first time."""
    while True:
        known, started = sum(len(model.programs) for model in models), time.perf_counter()
        result = call()
        seconds = time.perf_counter() - started
        if known == sum(len(model.programs) for model in models):
            return result, seconds
        if devices.has_accelerator():
            call()  # A program's second run is slow too, since it builds the CUDA graph.
