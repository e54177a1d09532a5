"""The shapes of extensions: causal passes over a sequence's new positions, after its kept cache."""

from dlmjax.kernels.arrays import ceil_div
from dlmjax.kernels.hardware import COPIED_ROWS
from dlmjax.runtime import devices, memory, planning
from dlmjax.runtime.batches import Shape
from dlmjax.runtime.engine import Engine

# In positions. Sequences grow at every step of a search, and each capacity is a compilation.
_LEAST_CAPACITY = 256
# For each head, new position and cached one: a mask, or float32 scores and their softmax.
_SCORE_BYTES = 10


def capacity(length: int) -> int:
    """Rounds up the length of a growing sequence's cache, to two sizes a doubling."""
    return planning.bucket_size(length, per_doubling=2, least_step=_LEAST_CAPACITY)


def shape(engine: Engine, new_positions: int, count: int) -> Shape:
    """Returns the shape for a device's `count` sequences, with at most this many new positions.

    Below saturation padding costs little time, so widths are then powers of two, and sizes of four.
    """
    saturating = devices.saturating_positions(engine.config)
    per_doubling = 4 if count * new_positions >= saturating else 1
    width = planning.bucket_size(new_positions, per_doubling, least_step=COPIED_ROWS)
    wanted = min(count, ceil_div(devices.busy_positions(engine.config), width))
    doublings = (wanted - 1).bit_length()
    if doublings % 2 and (2 << doublings) * width <= saturating:
        doublings += 1
    return Shape(1 << doublings, width)


def sequence_bytes(engine: Engine, width: int, cached: int) -> int:
    """Estimates the memory of one sequence's extension, with a copy of its cache."""
    config, dtype = engine.config, engine.dtype
    caches = memory.cache_bytes(config, dtype, cached + 2 * width)
    scores = _SCORE_BYTES * config.heads * width * cached
    return memory.pass_bytes(config, dtype, width, predicted=0) + caches + scores
