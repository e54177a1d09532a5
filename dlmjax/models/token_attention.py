"""Attention from a sample's newest token to its own cache, and to its prompt's if that is apart.

Samples that are mapped over one prompt then read a single copy of it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dlmjax.models import hardware
from dlmjax.models.arrays import pooled
from dlmjax.models.attention import Heads, KeysValues, Scalar, attend, lengths

Grouped = Float[Array, "kv_heads sharing head_width"]
Mix = Callable[..., Grouped]
"""Takes the queries, what they see of their own cache, and perhaps of the prompt's."""

_product = partial(jnp.einsum, preferred_element_type=jnp.float32)


class Seen(NamedTuple):
    keys: Float[Array, "kv_heads positions head_width"]
    values: Float[Array, "kv_heads positions head_width"]
    visible: Scalar


def over_caches(
    queries: Heads,
    fresh: KeysValues,
    *,
    mix: Mix,
    prompt: KeysValues | None,
    prompt_length: Scalar,
    own: KeysValues,
    position: Scalar,
) -> tuple[Heads, KeysValues]:
    index = position if prompt is None else position - prompt_length
    own = jax.tree.map(lambda old, new: old.at[:, index].set(new[0], mode="drop"), own, fresh)
    grouped = queries.reshape(len(own.keys), -1, queries.shape[-1])
    shared = [Seen(prompt.keys, prompt.values, prompt_length)] if prompt else []
    attended = mix(grouped, Seen(own.keys, own.values, index + 1), *shared)
    return attended.astype(queries.dtype).reshape(queries.shape), own


def fastest_mix(own: KeysValues, *, is_crowded: bool, has_prompt: bool) -> Mix:
    """For a few samples with one cache each, plain products are as fast as the kernels."""
    width, dtype = own.keys.shape[-1], own.keys.dtype
    if not (hardware.has_fused_attention(width, dtype) and (is_crowded or has_prompt)):
        return plain_mix
    if hardware.has_hopper_kernels(dtype):
        return hopper_mix
    return plain_mix if has_prompt else cudnn_mix


def plain_mix(queries: Grouped, own: Seen, prompt: Seen | None = None) -> Grouped:
    def scores(seen: Seen) -> Array:
        scaled = _product("kgd,ksd->kgs", queries, seen.keys) * queries.shape[-1] ** -0.5
        return jnp.where(jnp.arange(scaled.shape[-1]) < seen.visible, scaled, -jnp.inf)

    def mix(weights: Array, seen: Seen) -> Array:
        return _product("kgs,ksd->kgd", weights.astype(queries.dtype), seen.values)

    def unnormalised(seen: Seen) -> tuple[Array, Array, Array]:
        logits = scores(seen)
        weights = jnp.exp(logits - (top := logits.max(axis=-1, keepdims=True)))
        return mix(weights, seen), weights.sum(axis=-1, keepdims=True), top

    if prompt is None:
        return mix(jax.nn.softmax(scores(own)), own)
    # One softmax over both caches, without the copy that joining their scores would make.
    early, early_total, early_top = unnormalised(prompt)
    late, late_total, late_top = unnormalised(own)
    share = jax.nn.sigmoid(early_top - late_top)
    return (share * early + (1 - share) * late) / (share * early_total + (1 - share) * late_total)


def cudnn_mix(queries: Grouped, own: Seen) -> Grouped:
    """The heads that share keys stand in as positions, so that they read them once."""
    keys, values = own.keys[:, :, None], own.values[:, :, None]
    visible = lengths(jnp.full(len(queries), own.visible), queries.shape[1])
    return attend(queries[:, :, None], key=keys, value=values, **visible)[:, :, 0]


def hopper_mix(queries: Grouped, *seen: Seen) -> Grouped:
    from dlmjax.models.token_kernel import hopper_token_attention

    return pooled(hopper_token_attention)(*jax.tree.map(lambda x: x[None], (queries, *seen)))[0]
