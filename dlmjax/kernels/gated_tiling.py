"""How the gated kernel cuts a product into tiles, and for which shapes it is worth using."""

import math
from typing import NamedTuple

from dlmjax.kernels.arrays import balanced_batch_size, ceil_div
from dlmjax.kernels.hardware import COPIED_ROWS, LINE_BYTES

TILE_COLUMNS = 64
"""The output columns in a tile."""

# The rows that a tile may have. Lower tiles wait for their weights, and the sums of taller ones
# would not fit the registers.
_HEIGHTS = range(96, 193, COPIED_ROWS)
# A tile's fixed cost, counted as this many extra rows. It is an estimate that only ranks heights.
_STEP_OVERHEAD_ROWS = 16
# In input channels. With fewer, a tile's products cannot hide the gating and storing of the last.
_LEAST_INPUTS = 2048


class Tiling(NamedTuple):
    """The output tiles of one product, each `height` rows by `TILE_COLUMNS`."""

    height: int
    shape: tuple[int, int]
    """The tiles down and across."""
    blocks: int
    """The thread blocks, which all run at once."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def suits_kernel(weight_shape: tuple[int, ...]) -> bool:
    """Says whether a fused gate and up matrix is wide enough, and cuts into whole tiles."""
    outputs, inputs = weight_shape
    has_whole_tiles = inputs % LINE_BYTES == 0 and outputs % (2 * TILE_COLUMNS) == 0
    return inputs >= _LEAST_INPUTS and has_whole_tiles


def choose_tiling(rows: int, columns: int, processors: int) -> Tiling | None:
    """Finds the tiles that leave the processors least idle, or None if cuBLAS would do better."""
    across = columns // TILE_COLUMNS

    def cost(height: int) -> int:
        waves = ceil_div(ceil_div(rows, height) * across, processors)
        return waves * (height + _STEP_OVERHEAD_ROWS)

    height = rows if rows <= _HEIGHTS[-1] else min(_HEIGHTS, key=cost)
    down = ceil_div(rows, height)
    if rows % COPIED_ROWS or down * across < processors:
        return None
    return Tiling(height, (down, across), balanced_batch_size(down * across, processors))
