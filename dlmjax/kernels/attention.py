"""Dot-product attention: cuDNN's fused kernel where the device has it, tiles on a CPU, or XLA's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dlmjax.kernels import hardware
from dlmjax.kernels.arrays import with_gradient_of
from dlmjax.kernels.tiled_attention import TILE, tiled_attention

# cuDNN computes this many of a head's queries at once, however few there are.
_QUERY_TILE = 128


class VisibleCache(NamedTuple):
    """One layer's KV cache, of which a query sees the first `visible` positions."""

    keys: Float[Array, "kv_heads positions head_width"]
    values: Float[Array, "kv_heads positions head_width"]
    visible: Int[Array, ""]


def attend(queries: Array, **arguments: Any) -> Array:
    """Calls `jax.nn.dot_product_attention` with the fastest implementation for these heads."""
    if hardware.has_cpu_forms() and queries.shape[-3] > 2 * TILE:
        keys, values = arguments.pop("key"), arguments.pop("value")
        mask = _whole_mask(len(queries), len(keys), **arguments)
        return with_gradient_of(_masked_attention, tiled_attention)(queries, keys, values, mask)
    is_fused = hardware.has_fused_attention(queries.shape[-1], queries.dtype)
    return jax.nn.dot_product_attention(
        queries, **arguments, implementation="cudnn" if is_fused else "xla"
    )


def attend_to_prefixes(queries: Array, keys: Array, values: Array, visible: Array) -> Array:
    """Attends from each query to as many of the first keys as `visible` gives for it.

    With few queries, heads that share keys pose as further positions, so that they fill the tiles.
    """
    count, heads, width = queries.shape
    sharing = heads // keys.shape[1] if count < _QUERY_TILE else 1
    posing = queries.reshape(count, -1, sharing, width).swapaxes(1, 2)
    mask = jnp.arange(len(keys)) < jnp.repeat(visible, sharing)[:, None]
    mask = jnp.tile(mask, (heads // sharing, 1, 1))  # cuDNN's rule for vmap needs one a head.
    # cuDNN skips the keys that a length hides, but not those that a mask does.
    most = jnp.clip(visible.max(keepdims=True), 1, len(keys))
    hiding = {"mask": mask} | length_arguments(most, count * sharing)
    attended = attend(posing.reshape(count * sharing, -1, width), key=keys, value=values, **hiding)
    return attended.reshape(posing.shape).swapaxes(1, 2).reshape(queries.shape)


def length_arguments(keys: Array, queries: int) -> dict[str, Array]:
    """Returns the arguments of `attend` that hide all but the first `keys` keys."""
    # JAX can vmap the cuDNN kernel only if both lengths vary with the batch.
    return {"key_value_seq_lengths": keys, "query_seq_lengths": 0 * keys + queries}


def _whole_mask(
    queries: int, keys: int, *, mask: Array | None = None, is_causal: bool = False, **lengths: Array
) -> Bool[Array, "queries keys"]:
    """Returns the one mask that `attend`'s arguments stand for. All heads have the same."""
    seen = jnp.tri(queries, keys, dtype=bool) if is_causal else jnp.ones((queries, keys), bool)
    seen &= jnp.arange(keys) < lengths.get("key_value_seq_lengths", keys)
    return seen if mask is None else seen & mask[0]


def _masked_attention(queries: Array, keys: Array, values: Array, mask: Array) -> Array:
    return jax.nn.dot_product_attention(queries, keys, values, mask=mask)
