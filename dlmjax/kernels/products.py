"""Multiplies rows by a weight matrix, in the form that is fastest for their shape."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from dlmjax.kernels import hardware, product_tiling
from dlmjax.kernels.arrays import round_up, vmap_as_rows, with_gradient_of
from dlmjax.kernels.eight_bits import FORMATS, quantise, rotate

# In terms. A longer sum is made in runs, since XLA's own splitting is a third slower.
_LONGEST_SUM, _RUN_OF_TERMS, _MOST_RUNS = 8192, 512, 512
# Up to this many rows, a CPU spends longer repacking the weights than multiplying by them.
_FEW_CPU_ROWS = 48
# Fewer weights than this are repacked so quickly that another form would not repay its tracing.
_LEAST_CPU_WEIGHTS = 2**18


def product(x: Array, weight: Array, row_scales: Array | None, dtype: DTypeLike) -> Array:
    """Returns `x @ weight.T` in `dtype`. `row_scales` are those of an eight-bit weight."""
    plain = partial(_plain_product, dtype=dtype)
    if _fastest_form(x, weight) is _plain_product:
        return plain(x, weight, row_scales)

    @vmap_as_rows  # Only then is the number of rows known, so it chooses again.
    def fastest(rows: Array, weight: Array, row_scales: Array | None) -> Array:
        return _fastest_form(rows, weight)(rows, weight, row_scales, dtype=dtype)

    return with_gradient_of(plain, fastest)(x, weight, row_scales)


def gated_product(x: Array, weight: Array, row_scales: Array | None) -> Array:
    """Returns `gated(product(...))`, from one fused kernel where that is faster."""
    if _has_kernel(x, weight):
        fused = with_gradient_of(_plain_gated_product, vmap_as_rows(_fused_gated_product))
        return fused(x, weight, row_scales)
    return _plain_gated_product(x, weight, row_scales)


def gated(gate_and_up: Array) -> Array:
    """Applies SwiGLU's gating: the first half of the last axis gates the second."""
    gate, up = jnp.split(gate_and_up, 2, axis=-1)
    return jax.nn.silu(gate) * up


def _fastest_form(x: Array, weight: Array) -> Callable[..., Array]:
    if len(x) == 1 and hardware.has_fast_row_sums(x.dtype) and weight.dtype != FORMATS["fp8"]:
        return _lone_row_product
    if weight.dtype == jnp.int8 and _has_kernel(x, weight):
        return _integer_product
    is_mostly_repacking = len(x) <= _FEW_CPU_ROWS and weight.size >= _LEAST_CPU_WEIGHTS
    if is_mostly_repacking and hardware.has_cpu_forms() and weight.dtype not in FORMATS.values():
        return _weights_first_product
    return _plain_product


def _has_kernel(x: Array, weight: Array) -> bool:
    suits = product_tiling.suits_kernel(weight.shape, is_integer=weight.dtype == jnp.int8)
    return suits and hardware.has_hopper_kernels(x.dtype)


def _plain_gated_product(x: Array, weight: Array, row_scales: Array | None) -> Array:
    return gated(product(x, weight, row_scales, x.dtype))


def _fused_gated_product(x: Array, weight: Array, row_scales: Any) -> Array:
    if _fastest_form(x, weight) is _integer_product:
        return _integer_product(x, weight, row_scales, dtype=x.dtype, is_gated=True)
    tiling = product_tiling.float_tiling(len(x), len(weight), hardware.processor_count())
    if tiling is None:
        return _plain_gated_product(x, weight, row_scales)
    from dlmjax.kernels.product_kernel import hopper_product

    scales = []
    if row_scales is not None:
        x, of_rows = quantise(x, weight.dtype)
        scales = [jnp.pad(of_rows, (0, tiling.rows - len(x))), row_scales]
    return hopper_product(x, weight, *scales, tiling=tiling, is_gated=True)


def _integer_product(
    x: Array, weight: Array, row_scales: Array, *, dtype: DTypeLike, is_gated: bool = False
) -> Array:
    """Rounds the rows in one kernel, and multiplies and scales them in another."""
    from dlmjax.kernels.product_kernel import hopper_product
    from dlmjax.kernels.quantising_kernel import hopper_quantise

    processors = hardware.processor_count()
    tiling = product_tiling.integer_tiling(len(x), weight.shape, processors, may_split=not is_gated)
    height = tiling.rows if tiling.splits > 1 else round_up(len(x), hardware.COPIED_ROWS)
    narrow, scales = hopper_quantise(x, height, tiling.rows)
    parts = hopper_product(narrow, weight, scales, row_scales, tiling=tiling, is_gated=is_gated)
    return parts.reshape(tiling.splits, height, -1)[:, : len(x)].sum(axis=0).astype(dtype)


def _weights_first_product(x: Array, weight: Array, _: None, *, dtype: DTypeLike) -> Array:
    """Multiplies with the weights first, since a CPU repacks only a product's second side."""
    if len(x) == 1:  # It repacks nothing for a lone row.
        return _plain_product(x, weight, None, dtype=dtype)
    transposed = jnp.einsum("oi,ri->or", weight, x, preferred_element_type=dtype)
    return jax.lax.optimization_barrier(transposed).T


def _lone_row_product(
    row: Array, weight: Array, row_scales: Array | None, *, dtype: DTypeLike
) -> Array:
    """Multiplies elementwise and sums, which fetches the weights faster than cuBLAS does."""
    if row_scales is None:
        return _row_sums(row, weight).astype(dtype)
    # Only fetching the weights takes time, so the row itself need not be rounded.
    return (_row_sums(rotate(row), weight) * row_scales).astype(dtype)


def _row_sums(row: Array, weight: Array) -> Array:
    runs = row.size // math.gcd(row.size, _RUN_OF_TERMS)
    # An odd size would give many short runs, whose sums would be nearly as large as the weights.
    if row.size <= _LONGEST_SUM or runs > _MOST_RUNS:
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
