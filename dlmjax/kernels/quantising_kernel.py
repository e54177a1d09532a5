"""Rotating rows and rounding them to int8, as one Pallas kernel for Hopper GPUs.

A thread block takes one row, as a matrix with a run of channels on each line. Tensor cores rotate
it, and it stays in registers until its largest value is known, so it is read only once.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

from dlmjax.kernels.arrays import round_up
from dlmjax.kernels.eight_bits import RUN, hadamard_signs, scale_for
from dlmjax.kernels.shared_memory import shared_tiles

# A tensor core's product has a multiple of this many lines.
_LINES = 64
# Adding this to a small float32 rounds it, and leaves the integer in its lowest bits. That takes
# one instruction, where rounding and converting take two slow ones.
_ROUNDER = 1.5 * 2**23


def hopper_quantise(rows: Array, height: int, scale_count: int) -> tuple[Array, Array]:
    """Returns `quantise(rows, int8)`, padded to these lengths with whatever memory held."""
    runs = rows.shape[1] // RUN
    shape, used = (round_up(runs, _LINES), RUN), pl.ds(0, runs)

    def kernel(rows: Any, signs: Any, out: Any, scales: Any, *scratch: Any) -> None:
        wide, shared_signs, narrow, arrived = scratch
        row = lax.axis_index("row")
        plgpu.copy_gmem_to_smem(rows.at[row], wide.at[used], arrived)
        plgpu.copy_gmem_to_smem(signs, shared_signs, arrived)
        plgpu.barrier_wait(arrived)

        def multiply(total: Any) -> Array:
            plgpu.wgmma(total, wide, shared_signs)
            return total[...]

        rotated = pl.run_scoped(multiply, plgpu.ACC(shape))
        line = plgpu.broadcasted_iota(jnp.int32, shape, 0, layout=plgpu.Layout.WGMMA)
        largest = jnp.where(line < runs, jnp.abs(rotated), 0).max(axis=1).max(axis=0)
        scale = scale_for(largest, jnp.int8)
        rounded = lax.bitcast_convert_type(rotated * (1 / scale) + _ROUNDER, jnp.int32)
        narrow[...] = rounded.astype(jnp.int8)
        plgpu.commit_smem()
        plgpu.copy_smem_to_gmem(narrow.at[used], out.at[row])
        scales[row] = scale * RUN**-0.5
        plgpu.wait_smem_to_gmem(0, wait_read_only=True)

    narrow, scales = plgpu.kernel(
        kernel,
        out_type=(
            jax.ShapeDtypeStruct((height, runs, RUN), jnp.int8),
            jax.ShapeDtypeStruct((scale_count,), jnp.float32),
        ),
        scratch_types=[
            shared_tiles(shape, rows.dtype),
            shared_tiles((RUN, RUN), rows.dtype),
            shared_tiles(shape, jnp.int8),
            plgpu.Barrier(num_arrivals=2),
        ],
        grid=(len(rows),),
        grid_names=("row",),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
    )(rows.reshape(-1, runs, RUN), hadamard_signs(RUN).astype(rows.dtype))
    return narrow.reshape(height, -1), scales
