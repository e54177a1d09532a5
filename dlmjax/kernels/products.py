"""Multiplies rows by a weight matrix, in the form that is fastest for their shape."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from dlmjax.kernels import gated_tiling, hardware
from dlmjax.kernels.arrays import vmap_as_rows, with_gradient_of

FP8 = jnp.float8_e4m3fn

# In terms. XLA's own splitting of a longer sum is a third slower.
_LONGEST_SUM = 8192


def product(x: Array, weight: Array, row_scales: Array | None, dtype: DTypeLike) -> Array:
    """Returns `x @ weight.T` in `dtype`. `row_scales` are those of an eight-bit weight."""
    if row_scales is not None:
        narrow, scales = quantise(x)
        unscaled = _matrix_product(narrow, weight, x.dtype)
        return (unscaled * scales[..., None] * row_scales).astype(dtype)
    if len(x) == 1 and hardware.has_fast_row_sums(x.dtype):
        fast = vmap_as_rows(partial(_few_rows_product, dtype=dtype))
        return with_gradient_of(partial(_matrix_product, dtype=dtype), fast)(x, weight)
    return _matrix_product(x, weight, dtype)


def gated_product(x: Array, weight: Array, row_scales: Array | None) -> Array:
    """Returns `gated(product(...))`, from one fused kernel where that is faster."""
    if hardware.has_hopper_kernels(x.dtype) and gated_tiling.suits_kernel(weight.shape):
        fused = with_gradient_of(_plain_gated_product, vmap_as_rows(_fused_gated_product))
        return fused(x, weight, row_scales)
    return _plain_gated_product(x, weight, row_scales)


def gated(gate_and_up: Array) -> Array:
    """Applies SwiGLU's gating: the first half of the last axis gates the second."""
    gate, up = jnp.split(gate_and_up, 2, axis=-1)
    return jax.nn.silu(gate) * up


def quantise(rows: Array) -> tuple[Array, Array]:
    """Returns the rows in eight bits, and the float32 scale that restores each."""
    largest = jnp.max(jnp.abs(rows), axis=-1).astype(jnp.float32)
    scales = jnp.maximum(largest, 1e-12) / float(jnp.finfo(FP8).max)
    return (rows * (1 / scales[..., None])).astype(FP8), scales


def _plain_gated_product(x: Array, weight: Array, row_scales: Array | None) -> Array:
    return gated(product(x, weight, row_scales, x.dtype))


def _fused_gated_product(x: Array, weight: Array, row_scales: Array | None) -> Array:
    tiling = gated_tiling.choose_tiling(len(x), len(weight) // 2, hardware.processor_count())
    if tiling is None:
        return _plain_gated_product(x, weight, row_scales)
    from dlmjax.kernels.gated_kernel import hopper_gated_product

    if row_scales is None:
        return hopper_gated_product(x, weight, tiling=tiling)
    narrow, scales = quantise(x)
    return hopper_gated_product(narrow, weight, scales, row_scales, tiling=tiling)


def _few_rows_product(rows: Array, weight: Array, *, dtype: DTypeLike) -> Array:
    """Multiplies a lone row elementwise and sums, which fetches weights faster than cuBLAS does."""
    if len(rows) > 1:
        return _matrix_product(rows, weight, dtype)
    runs = math.gcd(rows.size, 1 << ((rows.size - 1) // _LONGEST_SUM).bit_length())
    if runs == 1:
        return jnp.sum(rows[:, None].astype(jnp.float32) * weight, axis=-1).astype(dtype)
    terms = rows.reshape(runs, -1).astype(jnp.float32) * weight.reshape(len(weight), runs, -1)
    return jax.lax.optimization_barrier(terms.sum(axis=-1)).sum(axis=-1)[None].astype(dtype)


def _matrix_product(x: Array, weight: Array, dtype: DTypeLike) -> Array:
    return jnp.einsum("...i,oi->...o", x, weight, preferred_element_type=dtype)
