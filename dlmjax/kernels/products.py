"""Multiplies rows by a weight matrix, in the form that is fastest for their shape."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from dlmjax.kernels import gated_tiling, hardware
from dlmjax.kernels.arrays import vmap_as_rows, with_gradient_of
from dlmjax.kernels.eight_bits import FORMATS, quantise, rotate

# In terms. XLA's own splitting of a longer sum is a third slower.
_LONGEST_SUM = 8192
# Up to this many rows, a CPU spends longer repacking the weights than multiplying by them.
_FEW_CPU_ROWS = 48


def product(x: Array, weight: Array, row_scales: Array | None, dtype: DTypeLike) -> Array:
    """Returns `x @ weight.T` in `dtype`. `row_scales` are those of an eight-bit weight."""
    plain = partial(_plain_product, dtype=dtype)
    if len(x) == 1 and hardware.has_fast_row_sums(x.dtype) and weight.dtype != FORMATS["fp8"]:
        fast = vmap_as_rows(partial(_few_rows_product, dtype=dtype))
        return with_gradient_of(plain, fast)(x, weight, row_scales)
    if hardware.has_cpu_forms() and row_scales is None and len(x) <= _FEW_CPU_ROWS:
        fast = vmap_as_rows(partial(_cpu_product, dtype=dtype))
        return with_gradient_of(plain, fast)(x, weight, None)
    return plain(x, weight, row_scales)


def gated_product(x: Array, weight: Array, row_scales: Array | None) -> Array:
    """Returns `gated(product(...))`, from one fused kernel where that is faster."""
    suits_kernel = gated_tiling.suits_kernel(weight.shape) and weight.dtype != jnp.int8
    if suits_kernel and hardware.has_hopper_kernels(x.dtype):
        fused = with_gradient_of(_plain_gated_product, vmap_as_rows(_fused_gated_product))
        return fused(x, weight, row_scales)
    return _plain_gated_product(x, weight, row_scales)


def gated(gate_and_up: Array) -> Array:
    """Applies SwiGLU's gating: the first half of the last axis gates the second."""
    gate, up = jnp.split(gate_and_up, 2, axis=-1)
    return jax.nn.silu(gate) * up


def _plain_gated_product(x: Array, weight: Array, row_scales: Array | None) -> Array:
    return gated(product(x, weight, row_scales, x.dtype))


def _fused_gated_product(x: Array, weight: Array, row_scales: Array | None) -> Array:
    tiling = gated_tiling.choose_tiling(len(x), len(weight) // 2, hardware.processor_count())
    if tiling is None:
        return _plain_gated_product(x, weight, row_scales)
    from dlmjax.kernels.gated_kernel import hopper_gated_product

    if row_scales is None:
        return hopper_gated_product(x, weight, tiling=tiling)
    narrow, scales = quantise(x, weight.dtype)
    return hopper_gated_product(narrow, weight, scales, row_scales, tiling=tiling)


def _few_rows_product(
    rows: Array, weight: Array, row_scales: Array | None, *, dtype: DTypeLike
) -> Array:
    """Multiplies a lone row elementwise and sums, which fetches weights faster than cuBLAS does."""
    if len(rows) > 1:
        return _plain_product(rows, weight, row_scales, dtype=dtype)
    if row_scales is None:
        return _row_sums(rows, weight).astype(dtype)
    # Only fetching the weights takes time, so the row itself need not be rounded.
    return (_row_sums(rotate(rows), weight) * row_scales).astype(dtype)


def _cpu_product(rows: Array, weight: Array, _: None, *, dtype: DTypeLike) -> Array:
    """Puts the weights first in a product with few rows, since only its second side is repacked."""
    if not 1 < len(rows) <= _FEW_CPU_ROWS:
        return _plain_product(rows, weight, None, dtype=dtype)
    transposed = jnp.einsum("oi,ri->or", weight, rows, preferred_element_type=dtype)
    return jax.lax.optimization_barrier(transposed).T


def _row_sums(row: Array, weight: Array) -> Array:
    runs = math.gcd(row.size, 1 << ((row.size - 1) // _LONGEST_SUM).bit_length())
    if runs == 1:
        return jnp.sum(row[:, None].astype(jnp.float32) * weight, axis=-1)
    terms = row.reshape(runs, -1).astype(jnp.float32) * weight.reshape(len(weight), runs, -1)
    return jax.lax.optimization_barrier(terms.sum(axis=-1)).sum(axis=-1)[None]


def _plain_product(x: Array, weight: Array, row_scales: Array | None, *, dtype: DTypeLike) -> Array:
    multiply = partial(jnp.einsum, "...i,oi->...o")
    if row_scales is None:
        return multiply(x, weight, preferred_element_type=dtype)
    narrow, scales = quantise(x, weight.dtype)
    if weight.dtype != jnp.int8:
        unscaled = multiply(narrow, weight, preferred_element_type=x.dtype)
    elif hardware.has_int8_products():
        unscaled = multiply(narrow, weight, preferred_element_type=jnp.int32)
    else:  # bfloat16 holds these integers exactly.
        unscaled = multiply(narrow.astype(x.dtype), weight, preferred_element_type=jnp.float32)
    return (unscaled * scales[..., None] * row_scales).astype(dtype)
