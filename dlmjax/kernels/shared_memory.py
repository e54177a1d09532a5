"""The layout in which tensor cores read a GPU's shared memory."""

from typing import Any

import jax.numpy as jnp
from jax.experimental.pallas import mosaic_gpu as plgpu

from dlmjax.kernels.hardware import COPIED_ROWS, LINE_BYTES


def swizzled(dtype: Any) -> tuple[Any, Any]:
    """Returns the transforms that tile and swizzle an array in shared memory."""
    line = LINE_BYTES // jnp.dtype(dtype).itemsize
    tiling = plgpu.TilingTransform((COPIED_ROWS, line))  # type: ignore[abstract]
    return tiling, plgpu.SwizzleTransform(LINE_BYTES)  # type: ignore[abstract]


def shared_tiles(shape: tuple[int, ...], dtype: Any) -> Any:
    """Declares a kernel's scratch array in that layout."""
    return plgpu.SMEM(shape, dtype, transforms=swizzled(dtype))
