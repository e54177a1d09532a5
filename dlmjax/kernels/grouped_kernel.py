"""The grouped product as a Pallas kernel for Hopper GPUs: a thread block for each output tile."""

from typing import Any

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from dlmjax.kernels.grouped_tiling import (
    ROW_ALIGNMENT,
    TILE_COLUMNS,
    TILE_ROWS,
    Matrices,
    Rows,
    Tiles,
)

# The input channels in a step, and the steps that are fetched at once. With these, two thread
# blocks fit a multiprocessor, and one fetches while the other stores.
_DEPTH = 64
_STAGES = 4


def hopper_grouped_product(rows: Rows, matrices: Matrices, tiles: Tiles) -> Array:
    """Multiplies each tile's rows by its group's matrix, and skips the empty tiles."""
    columns = matrices.shape[1] // TILE_COLUMNS

    def kernel(
        groups: Any, aligned_starts: Any, heights: Any, rows: Any, matrices: Any, out: Any
    ) -> None:
        block = jax.lax.axis_index("block")
        tile, column = jax.lax.div(block, columns), jax.lax.rem(block, columns)
        start, height = aligned_starts[tile] * ROW_ALIGNMENT, heights[tile]

        @pl.when(height > 0)
        def _() -> None:
            operands = rows.at[pl.ds(start, TILE_ROWS)], matrices.at[groups[tile]]
            product = pl.run_scoped(
                lambda total: _multiply(total, *operands, column),
                plgpu.ACC((TILE_ROWS, TILE_COLUMNS)),
            )
            pl.run_scoped(
                lambda staged: _store(product, staged, out, start, height, column),
                plgpu.SMEM((TILE_ROWS, TILE_COLUMNS), out.dtype),
            )

    return plgpu.kernel(
        kernel,
        out_type=jax.ShapeDtypeStruct((len(rows), matrices.shape[1]), rows.dtype),
        grid=(len(tiles.groups) * columns,),
        grid_names=("block",),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Warpgroup),
    )(tiles.groups, tiles.starts // ROW_ALIGNMENT, tiles.heights, rows, matrices)


def _multiply(total: Any, rows: Any, matrix: Any, column: Array) -> Array:
    """Returns one output tile, summed into `total` a step of input channels at a time."""
    plgpu.emit_pipeline(
        lambda _, left, right: plgpu.wgmma(total, left, right.transpose((1, 0))),
        grid=(rows.shape[1] // _DEPTH,),
        in_specs=[
            plgpu.BlockSpec((TILE_ROWS, _DEPTH), lambda step: (0, step), delay_release=1),
            plgpu.BlockSpec((TILE_COLUMNS, _DEPTH), lambda step: (column, step), delay_release=1),
        ],
        max_concurrent_steps=_STAGES,
    )(rows, matrix)
    return total[...]


def _store(
    product: Array, staged: Any, out: Any, start: Array, height: Array, column: Array
) -> None:
    """Writes a tile's own rows to `out`. Those past them belong to the next run."""
    staged[...] = product.astype(staged.dtype)
    plgpu.commit_smem()
    for offset in range(0, TILE_ROWS, ROW_ALIGNMENT):

        @pl.when(offset < height)
        def _(offset: int = offset) -> None:
            rows = pl.ds(start + offset, ROW_ALIGNMENT)
            target = out.at[rows, pl.ds(column * TILE_COLUMNS, TILE_COLUMNS)]
            plgpu.copy_smem_to_gmem(staged.at[pl.ds(offset, ROW_ALIGNMENT)], target)

    plgpu.wait_smem_to_gmem(0, wait_read_only=True)
