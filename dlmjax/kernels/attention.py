"""Dot-product attention: cuDNN's fused kernel where the device has it, and otherwise XLA's."""

from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Float, Int

from dlmjax.kernels import hardware


class VisibleCache(NamedTuple):
    """One layer's KV cache, of which a query sees the first `visible` positions."""

    keys: Float[Array, "kv_heads positions head_width"]
    values: Float[Array, "kv_heads positions head_width"]
    visible: Int[Array, ""]


def attend(queries: Array, **arguments: Any) -> Array:
    """Calls `jax.nn.dot_product_attention` with the fastest implementation for these heads."""
    is_fused = hardware.has_fused_attention(queries.shape[-1], queries.dtype)
    return jax.nn.dot_product_attention(
        queries, **arguments, implementation="cudnn" if is_fused else "xla"
    )


def length_arguments(keys: Array, queries: int) -> dict[str, Array]:
    """Returns the arguments of `attend` that hide all but the first `keys` keys."""
    # JAX 0.10 can vmap the cuDNN kernel only if both lengths vary with the batch.
    return {"key_value_seq_lengths": keys, "query_seq_lengths": 0 * keys + queries}
