"""Multiplies each run of rows by a matrix of its own.

`lax.ragged_dot` means the same, but on a GPU it multiplies every row by every matrix.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dlmjax.models import hardware

Rows = Float[Array, "rows inputs"]
Matrices = Float[Array, "groups outputs inputs"]
Sizes = Int[Array, "groups"]

_TILE = 64


def grouped_product(rows: Rows, matrices: Matrices, sizes: Sizes) -> Float[Array, "rows outputs"]:
    fits_kernel = all(size % 128 == 0 for size in matrices.shape[1:])
    if not (fits_kernel and hardware.has_grouped_product(rows.dtype)):
        return in_padded_tiles(rows, matrices, sizes)
    from jax.experimental.pallas.ops.gpu.ragged_dot_mgpu import ragged_dot

    product = ragged_dot(
        jnp.pad(rows, ((0, -len(rows) % _TILE), (0, 0))),
        matrices,
        group_sizes=sizes,
        transpose_rhs=True,
        max_concurrent_steps=4,
        grid_block_n=1,
        block_m=_TILE,
        block_n=128,
        block_k=128,
    )
    return product[: len(rows)]


def in_padded_tiles(rows: Rows, matrices: Matrices, sizes: Sizes) -> Float[Array, "rows outputs"]:
    """Cuts each run into tiles of equal height, and fetches a matrix for each tile."""
    height = min(_TILE, -(-2 * len(rows) // len(sizes)))
    tiles = jnp.arange(min(len(rows), len(rows) // height + len(sizes)))
    tile_counts = -(-sizes // height)
    tile_ends, row_ends = jnp.cumsum(tile_counts), jnp.cumsum(sizes)
    groups = jnp.sum(tiles[:, None] >= tile_ends[:-1], axis=1)
    starts = (row_ends - sizes)[groups] + height * (tiles - (tile_ends - tile_counts)[groups])
    places = starts[:, None] + jnp.arange(height)
    products = jnp.einsum("thi,toi->tho", rows[places], matrices[groups])
    places = jnp.where(places < row_ends[groups, None], places, len(rows))
    empty = jnp.zeros((len(rows), matrices.shape[1]), rows.dtype)
    return empty.at[places].set(products, mode="drop")
