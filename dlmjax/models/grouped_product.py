"""Multiplies each run of rows by a matrix of its own.

`lax.ragged_dot` means the same, but on a GPU it multiplies every row by every matrix.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dlmjax.models import hardware
from dlmjax.models.arrays import ceil_div

GRAIN = 16
"""Every run starts at a multiple of this."""
HEIGHT = 64
"""The most rows in a tile."""
BREADTH = 128
"""The columns in a tile of the kernel's."""

Rows = Float[Array, "rows inputs"]
Matrices = Float[Array, "groups outputs inputs"]


class Tiles(NamedTuple):
    """The runs, cut into pieces. Their number is fixed, so the last ones are empty."""

    groups: Int[Array, "tiles"]
    starts: Int[Array, "tiles"]
    heights: Int[Array, "tiles"]


def lay_out(sizes: Int[Array, "groups"], total: int) -> tuple[Int[Array, "groups"], int, Tiles]:
    """For runs of `total` rows in all: where each starts, the rows to allocate, and the tiles."""
    most_runs = min(total, len(sizes))
    padded, tile_counts = ceil_div(sizes, GRAIN) * GRAIN, ceil_div(sizes, HEIGHT)
    run_starts, tile_ends = jnp.cumsum(padded) - padded, jnp.cumsum(tile_counts)
    numbers = jnp.arange((total + most_runs * (HEIGHT - 1)) // HEIGHT)
    groups = jnp.sum(numbers[:, None] >= tile_ends[:-1], axis=1)
    offsets = HEIGHT * (numbers - (tile_ends - tile_counts)[groups])
    tiles = Tiles(
        groups, run_starts[groups] + offsets, jnp.clip(sizes[groups] - offsets, 0, HEIGHT)
    )
    return run_starts, (total // GRAIN + most_runs) * GRAIN + HEIGHT, tiles


def grouped_product(rows: Rows, matrices: Matrices, tiles: Tiles) -> Float[Array, "rows outputs"]:
    """The rows between runs hold anything."""
    fits_kernel = all(size % BREADTH == 0 for size in matrices.shape[1:])
    if not (fits_kernel and hardware.has_hopper_kernels(rows.dtype)):
        return plain_grouped_product(rows, matrices, tiles)
    from dlmjax.models.grouped_kernel import hopper_grouped_product

    return hopper_grouped_product(rows, matrices, tiles)


def plain_grouped_product(rows: Rows, matrices: Matrices, tiles: Tiles) -> Array:
    """Copies out a matrix for each tile, which triples the traffic."""
    places = tiles.starts[:, None] + jnp.arange(HEIGHT)
    products = jnp.einsum("thi,toi->tho", rows[places], matrices[tiles.groups])
    places = jnp.where(jnp.arange(HEIGHT) < tiles.heights[:, None], places, len(rows))
    empty = jnp.zeros((len(rows), matrices.shape[1]), rows.dtype)
    return empty.at[places].set(products, mode="drop")
