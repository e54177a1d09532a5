"""The layout in which tensor cores read a GPU's shared memory."""

from typing import Any

import jax.numpy as jnp
from jax.experimental.pallas import mosaic_gpu as plgpu

from dlmjax.kernels.hardware import COPIED_ROWS, LINE_BYTES


def swizzled(dtype: Any, line_bytes: int = LINE_BYTES) -> tuple[Any, Any]:
    """Returns the transforms that tile and swizzle an array in shared memory."""
    line = line_bytes // jnp.dtype(dtype).itemsize
    tiling = plgpu.TilingTransform((COPIED_ROWS, line))  # type: ignore[abstract]
    return tiling, plgpu.SwizzleTransform(line_bytes)  # type: ignore[abstract]


def shared_tiles(shape: tuple[int, ...], dtype: Any) -> Any:
    """Declares a kernel's scratch array in that layout."""
    line_bytes = min(LINE_BYTES, shape[-1] * jnp.dtype(dtype).itemsize)
    return plgpu.SMEM(shape, dtype, transforms=swizzled(dtype, line_bytes))
