"""The small modules that a transformer is made of."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from dlmjax.kernels.products import gated_product, product

Hidden = Float[Array, "positions width"]


class Linear(nnx.Module):
    """A linear layer. It keeps the hub's [out, in] layout, so that loading never transposes."""

    def __init__(
        self, inputs: int, outputs: int, *, bias: bool = False, scaled: bool = False
    ) -> None:
        self.weight = nnx.Param(jnp.zeros((outputs, inputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None
        self.row_scales = nnx.Param(jnp.ones(outputs)) if scaled else None

    def __call__(self, x: Array, dtype: jax.typing.DTypeLike | None = None) -> Array:
        y = product(x, self.weight[...], self._scales(), dtype or x.dtype)
        return y if self.bias is None else y + self.bias[...]

    def gated(self, x: Array) -> Array:
        """Applies a fused gate and up matrix, and SwiGLU's gating."""
        return gated_product(x, self.weight[...], self._scales())

    def _scales(self) -> Array | None:
        return None if self.row_scales is None else self.row_scales[...]


class RMSNorm(nnx.Module):
    """RMS normalisation, computed in float32 and cast back before it is scaled."""

    def __init__(self, width: int, eps: float) -> None:
        self.scale = nnx.Param(jnp.ones(width))
        self.eps = eps

    def __call__(self, x: Array) -> Array:
        wide = x.astype(jnp.float32)
        normed = wide * jax.lax.rsqrt(jnp.mean(wide**2, axis=-1, keepdims=True) + self.eps)
        return normed.astype(x.dtype) * self.scale[...]
