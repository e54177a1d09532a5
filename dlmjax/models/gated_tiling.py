"""How the gated kernel cuts a product into tiles, and for which shapes it is worth using."""

import math
from typing import NamedTuple

from dlmjax.models.arrays import balanced, ceil_div
from dlmjax.models.hardware import COPIED_ROWS, LINE_BYTES

BREADTH = 64
"""The output columns in a tile."""

# Lower tiles wait for their weights, and the sums of taller ones would not fit the registers.
_HEIGHTS = range(96, 193, COPIED_ROWS)
# What a step costs beside its rows' products, in rows.
_STEP_COST = 16
# With shorter rows a tile's products cannot hide the gating and storing of the one before.
_LEAST_INPUTS = 2048


class Tiling(NamedTuple):
    height: int
    shape: tuple[int, int]
    """The tiles down and across."""
    blocks: int
    """The thread blocks, which all run at once."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def suits(weight_shape: tuple[int, ...]) -> bool:
    outputs, inputs = weight_shape
    return inputs >= _LEAST_INPUTS and inputs % LINE_BYTES == 0 and outputs % (2 * BREADTH) == 0


def choose_tiling(rows: int, columns: int, processors: int) -> Tiling | None:
    """The tiles that leave the processors least idle. None if cuBLAS would do better."""
    across = columns // BREADTH

    def cost(height: int) -> int:
        return ceil_div(ceil_div(rows, height) * across, processors) * (height + _STEP_COST)

    height = rows if rows <= _HEIGHTS[-1] else min(_HEIGHTS, key=cost)
    down = ceil_div(rows, height)
    if rows % COPIED_ROWS or down * across < processors:
        return None
    return Tiling(height, (down, across), balanced(down * across, processors))
