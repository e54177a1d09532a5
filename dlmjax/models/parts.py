"""The small modules that a transformer is made of."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from dlmjax.models import hardware

Hidden = Float[Array, "positions width"]

FP8 = jnp.float8_e4m3fn


class Linear(nnx.Module):
    """Keeps the hub's [out, in] layout, so that loading never transposes."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = False, fp8: bool = False) -> None:
        self.weight = nnx.Param(jnp.zeros((outputs, inputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None
        self.row_scales = nnx.Param(jnp.ones(outputs)) if fp8 else None

    def __call__(self, x: Array, dtype: jax.typing.DTypeLike | None = None) -> Array:
        if self.row_scales is None:
            y = self._product(x, dtype)
        else:
            narrow, scales = quantise(x)
            unscaled = self._product(narrow, x.dtype)
            y = (unscaled * scales[..., None] * self.row_scales[...]).astype(x.dtype)
        return y if self.bias is None else y + self.bias[...]

    def _product(self, x: Array, dtype: jax.typing.DTypeLike | None) -> Array:
        weight = self.weight[...]
        if len(x) == 1 and hardware.has_fast_row_sums(x.shape[-1], x.dtype):
            return row_product(x, weight).astype(dtype or x.dtype)
        return _matrix_product(x, weight, dtype)


class RMSNorm(nnx.Module):
    def __init__(self, width: int, eps: float) -> None:
        self.scale = nnx.Param(jnp.ones(width))
        self.eps = eps

    def __call__(self, x: Array) -> Array:
        wide = x.astype(jnp.float32)
        normed = wide * jax.lax.rsqrt(jnp.mean(wide**2, axis=-1, keepdims=True) + self.eps)
        return normed.astype(x.dtype) * self.scale[...]


@jax.custom_batching.custom_vmap
def row_product(row: Array, weight: Array) -> Array:
    """For one row, multiplying and summing fetches the weights faster than a matrix kernel does."""
    return jnp.sum(row[..., None, :].astype(jnp.float32) * weight, axis=-1)


@row_product.def_vmap
def _unless_many(size: int, _: list[bool], rows: Array, weight: Array) -> tuple[Array, bool]:
    if size == 1:
        return row_product(rows, weight), True
    return _matrix_product(rows, weight, jnp.float32), True


def _matrix_product(x: Array, weight: Array, dtype: jax.typing.DTypeLike | None) -> Array:
    return jnp.einsum("...i,oi->...o", x, weight, preferred_element_type=dtype)


def gated(gate_and_up: Array) -> Array:
    gate, up = jnp.split(gate_and_up, 2, axis=-1)
    return jax.nn.silu(gate) * up


def quantise(rows: Array) -> tuple[Array, Array]:
    """Eight-bit rows, and the float32 scale that restores each."""
    largest = jnp.max(jnp.abs(rows), axis=-1).astype(jnp.float32)
    scales = jnp.maximum(largest, 1e-12) / float(jnp.finfo(FP8).max)
    return (rows * (1 / scales[..., None])).astype(FP8), scales
