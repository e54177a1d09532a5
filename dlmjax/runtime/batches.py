"""Batches of sequences that need one pass each: their shapes, and running them without a gap."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from dlmjax.kernels.arrays import ceil_div
from dlmjax.runtime import devices, memory, planning
from dlmjax.runtime.engine import Engine

Timing = Future[float]
"""A call's seconds on the devices, once it has ended."""


class Shape(NamedTuple):
    """One device's part of a batch."""

    size: int
    """How many sequences it has, padding included."""
    width: int


class Started(NamedTuple):
    """A batch that has been sent to the devices."""

    items: Sequence[Sequence[Any]]
    """What each device's sequences stand for."""
    result: Any
    timings: Sequence[Timing]

    def seconds(self) -> float:
        """Waits for all its calls, and returns their time on the devices."""
        return sum(timing.result() for timing in self.timings)


def full_pass_shape(
    engine: Engine,
    length: int,
    count: int,
    *,
    copies: int = 1,
    keeps: bool = False,
    reserved: int = 0,
) -> Shape:
    """Returns the shape for sequences of this length, in a call that has `count` in all.

    Sizes are powers of two and widths are coarse, so that there are few programs. Each sequence
    needs the memory of this many `copies`, and of its cache if the pass `keeps` that. `reserved`
    bytes are set aside.
    """
    config = engine.config
    width = planning.causal_width(length, devices.saturating_positions(config))
    each = copies * memory.pass_bytes(config, engine.dtype, width, predicted=0)
    each += 2 * keeps * memory.cache_bytes(config, engine.dtype, width)  # Two are in flight.
    busy = ceil_div(devices.busy_positions(config), width)
    wanted = min(busy, ceil_div(count, engine.device_count))
    fitting = memory.count_that_fits(engine, wanted, each, least=1, reserved=reserved)
    return Shape(1 << (fitting.bit_length() - 1), width)


def per_device[Item](items: Sequence[Item], engine: Engine) -> list[Sequence[Item]]:
    """Shares out items among the devices, in turn."""
    return [items[device :: engine.device_count] for device in range(engine.device_count)]


def fetched(engine: Engine, batches: Iterable[Started]) -> Iterator[Started]:
    """Yields each batch once its result is on the host. `batches` starts one as it yields it.

    One stays queued behind the running one, so that the devices need not wait.
    """
    in_flight: deque[Started] = deque()

    def oldest() -> Started:
        batch = in_flight.popleft()
        return batch._replace(result=engine.programs.fetch(batch.result))

    for batch in batches:
        in_flight.append(batch)
        if len(in_flight) == 2:
            yield oldest()
    while in_flight:
        yield oldest()


def common_prefix(first: Sequence[int] | np.ndarray, second: Sequence[int] | np.ndarray) -> int:
    """Counts the ids with which two sequences both begin."""
    shorter = min(len(first), len(second))
    differing = np.flatnonzero(np.not_equal(first[:shorter], second[:shorter]))
    return int(differing[0]) if differing.size else shorter
