"""A reward model's passes: over whole traces, or over what follows their kept caches."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from dlmjax.models.attention import Cache
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, assemble
from dlmjax.runtime import batches, extension, kept_caches, memory, planning
from dlmjax.runtime.batches import Shape, Started
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.kept_caches import NO_ROWS, Kept, Pool
from dlmjax.runtime.programs import Call, Program

Logits = Float[Array, "traces width classes"]


class Reading(NamedTuple):
    """A trace to read, and how much of it an earlier one has settled."""

    trace: int
    ids: np.ndarray
    earlier_ids: np.ndarray = np.zeros(0, np.int32)
    settled: int = 0
    kept: Kept | None = None
    """The earlier trace's cache. Without it, the settled positions are computed again."""

    @property
    def start(self) -> int:
        """The first position to compute."""
        return self.settled if self.kept else 0

    @property
    def new_ids(self) -> np.ndarray:
        return self.ids[self.start :]

    @property
    def kept_rows(self) -> np.ndarray:
        return self.kept.rows[: self.settled] if self.kept else NO_ROWS


class Batch(NamedTuple):
    """Each device's readings for one pass."""

    readings: Sequence[Sequence[Reading]]
    shape: Shape
    pool: Pool | None = None
    """Where their caches are to be kept."""
    capacity: int = 0
    """The positions in each cache that an extension gathers, or 0 for a full pass."""


def plan_plain(engine: Engine, readings: Sequence[Reading]) -> list[Batch]:
    """Plans passes that keep nothing."""
    return list(_full_passes(engine, readings, None))


def plan_keeping(engine: Engine, readings: Sequence[Reading]) -> list[Batch]:
    """Plans passes that use and fill the model's pool, if it has one.

    Extensions come first, so that no trace's cache makes way for one that had to be recomputed.
    """
    if (pool := kept_caches.pool_of(engine)) is None:
        return plan_plain(engine, readings)
    found = [
        each._replace(kept=pool.find(each.earlier_ids)) if each.settled else each
        for each in readings
    ]
    missing = [each for each in found if not each.kept]
    return [*_extensions(engine, found, pool), *_full_passes(engine, missing, pool)]


def start(engine: Engine, plan: Sequence[Batch]) -> Iterator[Started]:
    """Starts each batch as it is asked for, and then the write of its keys and values."""
    waiting, programs = deque(plan), engine.programs
    del plan  # A batch holds its kept caches only until it has started.

    def related_calls() -> Iterator[Call]:
        yield from {(call := _call(engine, each)).key(): call for each in waiting}.values()
        if waiting and not batch.pool:
            yield from _narrower_calls(engine, batch.shape.width, count)

    count = sum(len(own) for each in waiting for own in each.readings)
    while waiting:
        batch = waiting.popleft()
        (logits, fresh), seconds = programs.start_timed(_call(engine, batch), related_calls)
        timings = [seconds, _keep(engine, batch, batch.pool, fresh)] if batch.pool else [seconds]
        del fresh
        yield Started(batch.readings, logits, timings)


def _full_passes(engine: Engine, readings: Sequence[Reading], pool: Pool | None) -> Iterator[Batch]:
    """Yields batches from the longest trace down, each as wide as its first."""
    left = deque(sorted(readings, key=lambda each: -len(each.ids)))
    while left:
        shape = batches.full_pass_shape(engine, len(left[0].ids), len(readings), keeps=bool(pool))
        taken = _take(left, engine.device_count * shape.size)
        yield Batch(batches.per_device(taken, engine), shape, pool)


def _extensions(engine: Engine, readings: Sequence[Reading], pool: Pool) -> Iterator[Batch]:
    """Yields batches of the readings that have a cache, each on the device that has it."""
    queues: list[deque[Reading]] = [deque() for _ in range(engine.device_count)]
    for reading in sorted(readings, key=lambda each: -len(each.new_ids)):
        if reading.kept:
            queues[reading.kept.device].append(reading)
    count = max(map(len, queues))
    capacity = extension.capacity(max((len(each.ids) for each in chain(*queues)), default=1))
    while any(queues):
        widest = max(len(own[0].new_ids) for own in queues if own)
        wanted, width = extension.shape(engine, widest, count)
        each = extension.sequence_bytes(engine, width, capacity)
        size = 1 << (memory.count_that_fits(engine, wanted, each, least=1).bit_length() - 1)
        yield Batch([_take(own, size) for own in queues], Shape(size, width), pool, capacity)


def _take(queue: deque[Reading], most: int) -> list[Reading]:
    return [queue.popleft() for _ in range(min(most, len(queue)))]


def _keep(engine: Engine, batch: Batch, pool: Pool, fresh: Cache) -> batches.Timing:
    """Writes a batch's new keys and values to the pool, for the traces that it has room for."""
    rows, reserved = pool.no_rows(*batch.shape), []
    for device, own in enumerate(batch.readings):
        for number, reading in enumerate(own):
            if kept := pool.reserve(device, reading.kept_rows, len(reading.new_ids)):
                rows[device, number, : len(reading.new_ids)] = kept.rows[reading.start :]
                reserved.append((reading.ids, kept))
    seconds = pool.write(engine, rows, fresh)
    for ids, kept in reserved:
        pool.add(ids, kept)
    return seconds


def _narrower_calls(engine: Engine, width: int, count: int) -> Iterator[Call]:
    """Yields a plain pass of every smaller width, which later calls are likely to need."""
    lengths = range(width, 0, -planning.LEAST_STEP)
    shapes = {batches.full_pass_shape(engine, length, count) for length in lengths}
    return (_call(engine, Batch(batches.per_device([], engine), shape)) for shape in shapes)


def _call(engine: Engine, batch: Batch) -> Call:
    new_ids = [[each.new_ids for each in own] for own in batch.readings]
    ids, lengths = planning.padded_batch(new_ids, *batch.shape)
    if batch.pool is None or not batch.capacity:
        program = partial(_FULL_PASS, config=engine.config, keeps=bool(batch.pool))
        return program(engine.weights, ids, lengths)
    kept = [[each.kept_rows for each in own] for own in batch.readings]
    rows, starts = planning.padded_batch(kept, batch.shape.size, batch.capacity)
    return _EXTENSION(engine.weights, ids, starts, batch.pool.arrays, rows, config=engine.config)


def _full_pass(
    weights: Weights,
    ids: Int[Array, "traces width"],
    lengths: Int[Array, "traces"],
    *,
    config: ModelConfig,
    keeps: bool,
) -> tuple[Logits, Cache]:
    logits, cache = jax.vmap(assemble(config, weights).full_pass)(ids, lengths)
    return logits, cache if keeps else []


def _extension(
    weights: Weights,
    ids: Int[Array, "traces width"],
    starts: Int[Array, "traces"],
    pool: Cache,
    rows: Int[Array, "traces capacity"],
    *,
    config: ModelConfig,
) -> tuple[Logits, Cache]:
    extend = partial(assemble(config, weights).extension_pass, rows=None)
    return jax.vmap(extend)(ids, starts, kept_caches.read(pool, rows))


_FULL_PASS = Program(_full_pass, shared=1, prefers_cublas=True)
_EXTENSION = Program(_extension, shared=1, prefers_cublas=True)
