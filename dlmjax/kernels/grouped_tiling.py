"""How the grouped product lays out each group's run of rows, and cuts the runs into tiles."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dlmjax.kernels.arrays import ceil_div

ROW_ALIGNMENT = 16
"""Every run starts at a multiple of this many rows."""
TILE_ROWS = 64
"""The most rows in a tile."""
TILE_COLUMNS = 128
"""The columns in a tile of the kernel's."""

Rows = Float[Array, "rows inputs"]
Matrices = Float[Array, "groups outputs inputs"]


class Tiles(NamedTuple):
    """The runs, cut into pieces. Their number is fixed, so the last ones are empty."""

    groups: Int[Array, "tiles"]
    starts: Int[Array, "tiles"]
    heights: Int[Array, "tiles"]


def lay_out(sizes: Int[Array, "groups"], total: int) -> tuple[Int[Array, "groups"], int, Tiles]:
    """Returns where each run starts, the rows to allocate, and the tiles.

    `sizes` are the runs' rows, and `total` is their sum, which must be known when tracing.
    """
    most_runs = min(total, len(sizes))
    padded, tile_counts = ceil_div(sizes, ROW_ALIGNMENT) * ROW_ALIGNMENT, ceil_div(sizes, TILE_ROWS)
    run_starts, tile_ends = jnp.cumsum(padded) - padded, jnp.cumsum(tile_counts)
    numbers = jnp.arange((total + most_runs * (TILE_ROWS - 1)) // TILE_ROWS)
    groups = jnp.sum(numbers[:, None] >= tile_ends[:-1], axis=1)
    offsets = TILE_ROWS * (numbers - (tile_ends - tile_counts)[groups])
    tiles = Tiles(
        groups, run_starts[groups] + offsets, jnp.clip(sizes[groups] - offsets, 0, TILE_ROWS)
    )
    return run_starts, (total // ROW_ALIGNMENT + most_runs) * ROW_ALIGNMENT + TILE_ROWS, tiles
