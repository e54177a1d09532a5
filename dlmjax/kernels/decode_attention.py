"""Attention from a sample's newest token to its own cache, and to its prompt's if that is apart."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dlmjax.kernels import hardware
from dlmjax.kernels.arrays import float32_einsum, vmap_as_rows
from dlmjax.kernels.attention import VisibleCache, attend, length_arguments

Grouped = Float[Array, "kv_heads sharing head_width"]
"""One token's heads, grouped by the key-value head that they share."""
DecodeAttention = Callable[..., Grouped]
"""Takes the queries, a `VisibleCache` of the sample's own, and perhaps one of its prompt."""


def choose_attention(keys: Array, *, has_many_samples: bool, has_prompt: bool) -> DecodeAttention:
    """Returns the fastest attention that the device has for a cache with such `keys`.

    For a few samples with one cache each, plain products are as fast as the kernels.
    """
    width, dtype = keys.shape[-1], keys.dtype
    if not (hardware.has_fused_attention(width, dtype) and (has_many_samples or has_prompt)):
        return plain_attention
    if hardware.has_hopper_kernels(dtype):
        return hopper_attention
    return plain_attention if has_prompt else cudnn_attention


def plain_attention(
    queries: Grouped, own: VisibleCache, prompt: VisibleCache | None = None
) -> Grouped:
    """Attends with matrix products and a softmax, on any device."""

    def scores(cache: VisibleCache) -> Array:
        scaled = float32_einsum("kgd,ksd->kgs", queries, cache.keys) * queries.shape[-1] ** -0.5
        return jnp.where(jnp.arange(scaled.shape[-1]) < cache.visible, scaled, -jnp.inf)

    def weighted_values(weights: Array, cache: VisibleCache) -> Array:
        return float32_einsum("kgs,ksd->kgd", weights.astype(queries.dtype), cache.values)

    def unnormalised(cache: VisibleCache) -> tuple[Array, Array, Array]:
        logits = scores(cache)
        weights = jnp.exp(logits - (top := logits.max(axis=-1, keepdims=True)))
        return weighted_values(weights, cache), weights.sum(axis=-1, keepdims=True), top

    if prompt is None:
        return weighted_values(jax.nn.softmax(scores(own)), own)
    # One softmax over both caches, without the copy that joining their scores would make.
    of_prompt, prompt_total, prompt_top = unnormalised(prompt)
    of_own, own_total, own_top = unnormalised(own)
    share = jax.nn.sigmoid(prompt_top - own_top)
    attended = share * of_prompt + (1 - share) * of_own
    return attended / (share * prompt_total + (1 - share) * own_total)


def cudnn_attention(queries: Grouped, own: VisibleCache) -> Grouped:
    """Attends with cuDNN. Heads that share keys pose as positions, so that they read them once."""
    keys, values = own.keys[:, :, None], own.values[:, :, None]
    visible = length_arguments(jnp.full(len(queries), own.visible), queries.shape[1])
    return attend(queries[:, :, None], key=keys, value=values, **visible)[:, :, 0]


def hopper_attention(queries: Grouped, *caches: VisibleCache) -> Grouped:
    """Attends with the Pallas kernel, which under `vmap` gets all samples in one call."""
    from dlmjax.kernels.decode_kernel import hopper_decode_kernel

    as_one_row = jax.tree.map(lambda x: x[None], (queries, *caches))
    return vmap_as_rows(hopper_decode_kernel)(*as_one_row)[0]
