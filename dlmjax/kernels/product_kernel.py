"""A matrix product, its scales and a feed-forward's gating, as one Pallas kernel for Hopper GPUs.

A thread block takes output tiles in turn. One warpgroup fetches, and two alternate, so that one
multiplies while the other gates and stores. A tile takes the same columns from each half of the
matrix, which pairs gates with ups. It is computed transposed, since only the second side of a
tensor core's product can be sized to fit the number of rows.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from dlmjax.kernels.hardware import LINE_BYTES
from dlmjax.kernels.product_tiling import TILE_COLUMNS, Tiling
from dlmjax.kernels.shared_memory import shared_tiles

# This many tiles' rows stay in the L2 cache while the weights pass by.
_BAND = 8
# Of the 227 KiB of shared memory that Hopper gives a thread block, what the tiles may take.
_SHARED_BYTES = 226 * 1024
# The most steps whose operands are fetched ahead. For 64 rows on an H100, 4 or 8 take 5% longer.
_MOST_STAGES = 6
# The warpgroup that fetches. Warpgroups 0 and 1 multiply.
_FETCHER = 2


class _Scratch(NamedTuple):
    """A thread block's shared memory: the stages' operands, the output tiles and the barriers."""

    rows: Any
    weights: Any
    staged: Any
    filled: Any
    """A barrier for each stage and multiplying warpgroup, since a waiter must see every phase."""
    emptied: Any


def hopper_product(
    rows: Array, weight: Array, *scales: Array, tiling: Tiling, is_gated: bool
) -> Array:
    """Returns `rows @ weight.T`, or its silu(gate) * up. The tiling's splits follow one another.

    `scales` are those of eight-bit rows, padded to whole tiles, and of the weights. With several
    splits, the rows must fill whole tiles too.
    """
    height, depth = tiling.height, LINE_BYTES // rows.dtype.itemsize
    # In lines of shared memory: two output tiles, then a stage's gate weights, up weights and rows.
    free_lines, stage_lines = _SHARED_BYTES // LINE_BYTES - 2 * height, 2 * TILE_COLUMNS + height
    steps = rows.shape[1] // depth // tiling.splits
    stages = min(_MOST_STAGES, free_lines // stage_lines, steps)
    columns = len(weight) // 2 if is_gated else len(weight)

    def kernel(rows: Any, weight: Any, *refs: Any) -> None:
        *scales, out = refs[: -len(_Scratch._fields)]
        scratch = _Scratch(*refs[len(scales) + 1 :])
        block = _ThreadBlock(tiling, is_gated, steps, stages, scratch)
        group = lax.axis_index("warpgroup")
        pl.when(group == _FETCHER)(lambda: block.fetch(rows, weight))
        pl.when(group != _FETCHER)(lambda: block.compute(group, scales, out))

    return plgpu.kernel(
        kernel,
        out_type=jax.ShapeDtypeStruct((tiling.splits * len(rows), columns), jnp.bfloat16),
        scratch_types=[
            shared_tiles((stages, height, depth), rows.dtype),
            shared_tiles((stages, 2 * TILE_COLUMNS, depth), rows.dtype),
            shared_tiles((2, height, TILE_COLUMNS), jnp.bfloat16),
            plgpu.Barrier(num_arrivals=3, num_barriers=2 * stages),
            plgpu.Barrier(num_barriers=stages),
        ],
        grid=(tiling.blocks,),
        grid_names=("block",),
        num_threads=3,
        thread_name="warpgroup",
        compiler_params=plgpu.CompilerParams(
            approx_math=True,
            unsafe_no_auto_barriers=True,
            lowering_semantics=plgpu.LoweringSemantics.Lane,
        ),
    )(rows, weight, *scales)


@dataclass(frozen=True)
class _ThreadBlock:
    """One thread block's work: an output tile a turn, each summed over `steps` of its inputs."""

    tiling: Tiling
    is_gated: bool
    steps: int
    stages: int
    scratch: _Scratch

    def fetch(self, rows: Any, weight: Any) -> None:
        """Copies every step's operands into the next free stage.

        Rows past the last arrive as zeros, and are dropped when stored.
        """
        scratch, depth = self.scratch, self.scratch.rows.shape[-1]
        plgpu.set_max_registers(40, action="decrease")

        @pl.loop(0, self._turns())
        def _(turn: Array) -> None:
            split, row, column = self._tile_origin(turn)

            @pl.loop(0, self.steps)
            def _(step: Array) -> None:
                stage = self._stage(turn, step)
                inputs = pl.ds((split * self.steps + step) * depth, depth)
                filled = scratch.filled.at[lax.rem(turn, 2) * self.stages + stage]
                is_reused = turn * self.steps + step >= self.stages
                pl.when(is_reused)(lambda: plgpu.barrier_wait(scratch.emptied.at[stage]))
                tile = rows.at[pl.ds(row, self.tiling.height), inputs]
                plgpu.copy_gmem_to_smem(tile, scratch.rows.at[stage], filled)
                for half in (0, 1):
                    first = half * weight.shape[0] // 2 + column
                    tile = weight.at[pl.ds(first, TILE_COLUMNS), inputs]
                    target = scratch.weights.at[stage, pl.ds(half * TILE_COLUMNS, TILE_COLUMNS)]
                    plgpu.copy_gmem_to_smem(tile, target, filled)

        # Pallas wants every phase of a barrier to be awaited.
        pl.loop(0, self.stages)(lambda stage: plgpu.barrier_wait(scratch.emptied.at[stage]))

    def compute(self, group: Array, scales: list[Any], out: Any) -> None:
        """Multiplies, scales, gates and stores the tile of every other turn."""
        height, half = self.tiling.height, self.tiling.shape[1] * TILE_COLUMNS
        is_integer = self.scratch.rows.dtype == jnp.int8
        plgpu.set_max_registers(232, action="increase")

        @pl.loop(group, self._turns(), step=2)
        def _(turn: Array) -> None:
            product = pl.run_scoped(
                lambda total: self._multiply(total, group, turn),
                plgpu.ACC((2 * TILE_COLUMNS, height), jnp.int32 if is_integer else jnp.float32),
            )
            split, row, column = self._tile_origin(turn)

            def scaled(sums: Array, first: Array) -> Array:
                if not scales:
                    return sums
                of_rows = _load_scales(scales[0], row, sums.shape, axis=1)
                of_columns = _load_scales(scales[1], first, sums.shape, axis=0)
                return sums.astype(jnp.float32) * of_rows * of_columns

            def store(tile: Array, first: Array) -> None:
                top = split * self.tiling.rows + row
                place = out.at[pl.ds(top, height), pl.ds(first, TILE_COLUMNS)]
                _store_transposed(tile, self.scratch.staged.at[group], place)

            left = scaled(product[:TILE_COLUMNS], column)
            if self.is_gated:
                right = scaled(product[TILE_COLUMNS:], half + column)
                store(left * right / (1 + jnp.exp(-left)), column)
            else:
                store(left, column)
                store(scaled(product[TILE_COLUMNS:], half + column), half + column)

        plgpu.wait_smem_to_gmem(0)

    def _multiply(self, total: Any, group: Array, turn: Array) -> Array:
        """Sums one tile's products, and frees each stage once it has been read."""
        scratch = self.scratch

        def release(step: Array | int) -> None:
            plgpu.barrier_arrive(scratch.emptied.at[self._stage(turn, step)])

        @pl.loop(0, self.steps)
        def _(step: Array) -> None:
            stage = self._stage(turn, step)
            plgpu.barrier_wait(scratch.filled.at[group * self.stages + stage])
            plgpu.wgmma(total, scratch.weights.at[stage], scratch.rows.at[stage].transpose((1, 0)))
            plgpu.wgmma_wait(1)
            pl.when(step > 0)(lambda: release(step - 1))

        product = total[...]
        release(self.steps - 1)
        return product

    def _turns(self) -> Array:
        """Returns how many tiles this thread block computes."""
        blocks = self.tiling.blocks
        return lax.div(self.tiling.size + blocks - 1 - lax.axis_index("block"), blocks)

    def _stage(self, turn: Array, step: Array | int) -> Array:
        return lax.rem(turn * self.steps + step, self.stages)

    def _tile_origin(self, turn: Array) -> tuple[Array, Array, Array]:
        """Returns the split, the first row and the first column of this turn's tile."""
        tiling = self.tiling
        number = lax.axis_index("block") + turn * tiling.blocks
        tile, split = lax.div(number, tiling.splits), lax.rem(number, tiling.splits)
        row, column = plgpu.planar_snake(tile, tiling.shape, 0, min(_BAND, tiling.shape[0]))
        return split, row * tiling.height, column * TILE_COLUMNS


def _store_transposed(tile: Array, staged: Any, place: Any) -> None:
    """Starts to copy a tile out through shared memory, once the last one has left that."""
    tile = tile.astype(place.dtype)
    plgpu.wait_smem_to_gmem(0, wait_read_only=True)
    staged.transpose((1, 0))[...] = plgpu.layout_cast(tile, plgpu.Layout.WGMMA_TRANSPOSED)
    plgpu.commit_smem()
    plgpu.copy_smem_to_gmem(staged, place)


def _load_scales(scales: Any, start: Array, shape: tuple[int, ...], axis: int) -> Array:
    """Loads a run of the scales along one axis of a tile, and repeats it along the other."""
    layout = plgpu.Layout.WGMMA
    run = scales.at[pl.ds(start, shape[axis])]
    run = plgpu.load(run, layout=layout.reduce(1 - axis), optimized=False)
    return plgpu.layout_cast(lax.broadcast_in_dim(run, shape, (axis,)), layout)
