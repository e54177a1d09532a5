"""How the product kernel cuts its work into tiles, and for which shapes it is worth using."""

import math
from typing import NamedTuple

from dlmjax.kernels.arrays import balanced_batch_size, ceil_div, round_up
from dlmjax.kernels.eight_bits import RUN
from dlmjax.kernels.hardware import COPIED_ROWS, LINE_BYTES

TILE_COLUMNS = 64
"""The columns that a tile takes from each half of the matrix."""

# The rows that a tile may have. Lower tiles wait for their weights, and the sums of taller ones
# would not fit the registers.
_LOWEST, _TALLEST = 96, 192
# Tensor cores multiply integers in runs of this many rows.
_INTEGER_ROWS = 16
# A tile's fixed cost, counted as this many extra rows. It is an estimate that only ranks heights.
_STEP_OVERHEAD_ROWS = 16
# In input channels. With fewer, a tile's products cannot hide the gating and storing of the last.
_LEAST_INPUTS = 2048
# The longest row that the quantising kernel holds in its registers.
_MOST_INTEGER_INPUTS = 20_480
_MOST_SPLITS = 4


class Tiling(NamedTuple):
    """The output tiles of one product, each of `height` rows."""

    height: int
    shape: tuple[int, int]
    """The tiles down and across."""
    splits: int
    """The parts of each sum, which occupy the processors where there are few tiles."""
    blocks: int
    """The thread blocks, which all run at once."""

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.splits

    @property
    def rows(self) -> int:
        return self.height * self.shape[0]


def suits_kernel(weight_shape: tuple[int, ...], *, is_integer: bool) -> bool:
    """Says whether a matrix is wide enough, and cuts into whole tiles."""
    outputs, inputs = weight_shape
    if is_integer and (inputs > _MOST_INTEGER_INPUTS or inputs % (COPIED_ROWS * RUN)):
        return False
    has_whole_tiles = inputs % LINE_BYTES == 0 and outputs % (2 * TILE_COLUMNS) == 0
    return inputs >= _LEAST_INPUTS and has_whole_tiles


def float_tiling(rows: int, outputs: int, processors: int) -> Tiling | None:
    """Returns the tiles of a product of floats, or None if cuBLAS would do better."""
    tiling = _least_idle(rows, outputs, processors, COPIED_ROWS)
    return None if rows % COPIED_ROWS or tiling.size < processors else tiling


def integer_tiling(
    rows: int, weight_shape: tuple[int, ...], processors: int, *, may_split: bool
) -> Tiling:
    """Returns the tiles of a product of integers."""
    outputs, inputs = weight_shape
    tiling = _least_idle(rows, outputs, processors, _INTEGER_ROWS)
    most = min(_MOST_SPLITS, processors // tiling.size) if may_split else 1
    splits = max((n for n in range(2, most + 1) if inputs % (n * LINE_BYTES) == 0), default=1)
    return tiling._replace(splits=splits, blocks=tiling.blocks * splits)


def _least_idle(rows: int, outputs: int, processors: int, multiple: int) -> Tiling:
    """Finds the tiles that leave the processors least idle."""
    across = outputs // (2 * TILE_COLUMNS)

    def cost(height: int) -> int:
        waves = ceil_div(ceil_div(rows, height) * across, processors)
        return waves * (height + _STEP_OVERHEAD_ROWS)

    heights = range(_LOWEST, _TALLEST + 1, multiple)
    height = round_up(rows, multiple) if rows <= _TALLEST else min(heights, key=cost)
    down = ceil_div(rows, height)
    return Tiling(height, (down, across), 1, balanced_batch_size(down * across, processors))
