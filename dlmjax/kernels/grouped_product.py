"""Multiplies each run of rows by a matrix of its own.

`lax.ragged_dot` means the same, but on a GPU it multiplies every row by every matrix.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from dlmjax.kernels import hardware
from dlmjax.kernels.grouped_tiling import TILE_COLUMNS, TILE_ROWS, Matrices, Rows, Tiles


def grouped_product(rows: Rows, matrices: Matrices, tiles: Tiles) -> Float[Array, "rows outputs"]:
    """Multiplies each tile's rows by its group's matrix. The rows between runs hold anything."""
    fits_kernel = all(size % TILE_COLUMNS == 0 for size in matrices.shape[1:])
    if not (fits_kernel and hardware.has_hopper_kernels(rows.dtype)):
        return plain_grouped_product(rows, matrices, tiles)
    from dlmjax.kernels.grouped_kernel import hopper_grouped_product

    return hopper_grouped_product(rows, matrices, tiles)


def plain_grouped_product(rows: Rows, matrices: Matrices, tiles: Tiles) -> Array:
    """Does the same on any device. It copies out each tile's matrix, which triples the traffic."""
    places = tiles.starts[:, None] + jnp.arange(TILE_ROWS)
    products = jnp.einsum("thi,toi->tho", rows[places], matrices[tiles.groups])
    places = jnp.where(jnp.arange(TILE_ROWS) < tiles.heights[:, None], places, len(rows))
    empty = jnp.zeros((len(rows), matrices.shape[1]), rows.dtype)
    return empty.at[places].set(products, mode="drop")
