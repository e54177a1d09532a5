"""A feed-forward's gate and up products, and their gating, as one Pallas kernel for Hopper GPUs.

A thread block takes output tiles in turn. One warpgroup fetches, and two alternate, so that one
multiplies while the other gates and stores. Tiles are computed transposed, since only the second
side of a tensor core's product can be sized to fit the number of rows.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from dlmjax.kernels.gated_tiling import TILE_COLUMNS, Tiling
from dlmjax.kernels.hardware import LINE_BYTES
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


def hopper_gated_product(rows: Array, weight: Array, *scales: Array, tiling: Tiling) -> Array:
    """Returns silu(gate) * up for these rows. `scales` are those of eight-bit rows and weights."""
    height, depth = tiling.height, LINE_BYTES // rows.dtype.itemsize
    # In lines of shared memory: two output tiles, then a stage's gate weights, up weights and rows.
    free_lines, stage_lines = _SHARED_BYTES // LINE_BYTES - 2 * height, 2 * TILE_COLUMNS + height
    stages = min(_MOST_STAGES, free_lines // stage_lines)
    if scales:
        scales = jnp.pad(scales[0], (0, -len(rows) % height)), scales[1]

    def kernel(rows: Any, weight: Any, *refs: Any) -> None:
        *scales, out = refs[: -len(_Scratch._fields)]
        scratch = _Scratch(*refs[len(scales) + 1 :])
        block = _ThreadBlock(tiling, rows.shape[1] // depth, stages, scratch)
        group = lax.axis_index("warpgroup")
        pl.when(group == _FETCHER)(lambda: block.fetch(rows, weight))
        pl.when(group != _FETCHER)(lambda: block.compute(group, scales, out))

    return plgpu.kernel(
        kernel,
        out_type=jax.ShapeDtypeStruct((len(rows), len(weight) // 2), jnp.bfloat16),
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
            row, column = self._tile_origin(turn)

            @pl.loop(0, self.steps)
            def _(step: Array) -> None:
                stage, inputs = self._stage(turn, step), pl.ds(step * depth, depth)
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
        """Multiplies, gates and stores the tile of every other turn."""
        height, staged = self.tiling.height, self.scratch.staged.at[group]
        plgpu.set_max_registers(232, action="increase")

        @pl.loop(group, self._turns(), step=2)
        def _(turn: Array) -> None:
            product = pl.run_scoped(
                lambda total: self._multiply(total, group, turn),
                plgpu.ACC((2 * TILE_COLUMNS, height)),
            )
            gate, up = product[:TILE_COLUMNS], product[TILE_COLUMNS:]
            row, column = self._tile_origin(turn)
            if scales:
                of_rows = _load_scales(scales[0], row, gate.shape, axis=1)
                gate = gate * of_rows * _load_scales(scales[1], column, gate.shape, axis=0)
                up = up * of_rows * _load_scales(scales[1], out.shape[1] + column, up.shape, axis=0)
            gated = (gate * up / (1 + jnp.exp(-gate))).astype(out.dtype)
            plgpu.wait_smem_to_gmem(0, wait_read_only=True)
            staged.transpose((1, 0))[...] = plgpu.layout_cast(gated, plgpu.Layout.WGMMA_TRANSPOSED)
            plgpu.commit_smem()
            plgpu.copy_smem_to_gmem(staged, out.at[pl.ds(row, height), pl.ds(column, TILE_COLUMNS)])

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

    def _tile_origin(self, turn: Array) -> tuple[Array, Array]:
        """Returns the first row and column of this turn's tile."""
        tiling = self.tiling
        number = lax.axis_index("block") + turn * tiling.blocks
        row, column = plgpu.planar_snake(number, tiling.shape, 0, min(_BAND, tiling.shape[0]))
        return row * tiling.height, column * TILE_COLUMNS


def _load_scales(scales: Any, start: Array, shape: tuple[int, ...], axis: int) -> Array:
    """Loads a run of the scales along one axis of a tile, and repeats it along the other."""
    layout = plgpu.Layout.WGMMA
    run = scales.at[pl.ds(start, shape[axis])]
    run = plgpu.load(run, layout=layout.reduce(1 - axis), optimized=False)
    return plgpu.layout_cast(lax.broadcast_in_dim(run, shape, (axis,)), layout)
