"""The ways in which one sequence's queries meet keys and values."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dlmjax.models import hardware

Heads = Float[Array, "positions heads head_width"]
Scalar = Int[Array, ""]


class KeysValues(NamedTuple):
    keys: Array
    values: Array


Cache = list[KeysValues]
"""An entry a layer: [positions, heads, d], or heads first for autoregressive samples."""


def over_sequence(
    queries: Heads, fresh: KeysValues, *, visible: Array | None
) -> tuple[Heads, KeysValues]:
    """`visible` is how many positions all queries see, or each one does. None is causal."""
    attend = partial(_attend, key=fresh.keys, value=fresh.values)
    if visible is None:  # The causal mask already hides padding on the right.
        return attend(queries, is_causal=True), fresh
    if visible.ndim:
        mask = jnp.arange(len(fresh.keys)) < visible[:, None]
        # cuDNN's rule for vmap needs a mask for every head.
        return attend(queries, mask=jnp.tile(mask, (queries.shape[1], 1, 1))), fresh
    return attend(queries, **_lengths(visible[None], len(queries))), fresh


def over_window(
    queries: Heads,
    fresh: KeysValues,
    *,
    kept: KeysValues,
    positions: Int[Array, "window"] | None,
    visible: Array,
) -> tuple[Heads, KeysValues]:
    """Attends to fresh keys and values at `positions`, or the start, and to kept ones elsewhere."""

    def overwrite(old: Array, new: Array) -> Array:
        if positions is None:
            return jax.lax.dynamic_update_slice_in_dim(old, new, 0, axis=0)
        return old.at[positions].set(new, mode="drop", unique_indices=True)

    return over_sequence(queries, jax.tree.map(overwrite, kept, fresh), visible=visible)


def over_prompt_and_own(
    queries: Heads,
    fresh: KeysValues,
    *,
    prompt: KeysValues | None,
    prompt_length: Scalar,
    own: KeysValues,
    position: Scalar,
) -> tuple[Heads, KeysValues]:
    """Attends from a sample's newest token to its own cache, and to its prompt's if that is apart.

    Samples that are mapped over one prompt then read a single copy of it.
    """
    index = position if prompt is None else position - prompt_length
    own = _with_token(own, fresh, index)
    grouped = queries.reshape(len(own.keys), -1, queries.shape[-1])
    product = partial(jnp.einsum, preferred_element_type=jnp.float32)

    def scores(kept: KeysValues, visible: Scalar) -> Array:
        scaled = product("kgd,ksd->kgs", grouped, kept.keys) * queries.shape[-1] ** -0.5
        return jnp.where(jnp.arange(scaled.shape[-1]) < visible, scaled, -jnp.inf)

    def mix(weights: Array, kept: KeysValues) -> Array:
        return product("kgs,ksd->kgd", weights.astype(queries.dtype), kept.values)

    def unnormalised(kept: KeysValues, visible: Scalar) -> tuple[Array, Array, Array]:
        logits = scores(kept, visible)
        weights = jnp.exp(logits - (top := logits.max(axis=-1, keepdims=True)))
        return mix(weights, kept), weights.sum(axis=-1, keepdims=True), top

    if prompt is None:
        attended = mix(jax.nn.softmax(scores(own, index + 1)), own)
    else:
        # One softmax over both caches, without the copy that joining their scores would make.
        early, early_total, early_top = unnormalised(prompt, prompt_length)
        late, late_total, late_top = unnormalised(own, index + 1)
        share = jax.nn.sigmoid(early_top - late_top)
        total = share * early_total + (1 - share) * late_total
        attended = (share * early + (1 - share) * late) / total
    return attended.astype(queries.dtype).reshape(queries.shape), own


def over_own(
    queries: Heads, fresh: KeysValues, *, own: KeysValues, position: Scalar
) -> tuple[Heads, KeysValues]:
    """The same without a prompt apart, in a kernel that skips the cache's empty positions."""
    own = _with_token(own, fresh, position)
    # The heads that share keys stand in as positions, so that they read them once.
    grouped = queries.reshape(len(own.keys), -1, 1, queries.shape[-1])
    lengths = _lengths(jnp.full(len(grouped), position + 1), grouped.shape[1])
    attended = _attend(grouped, key=own.keys[:, :, None], value=own.values[:, :, None], **lengths)
    return attended.reshape(queries.shape), own


def _with_token(own: KeysValues, fresh: KeysValues, index: Scalar) -> KeysValues:
    return jax.tree.map(lambda old, new: old.at[:, index].set(new[0], mode="drop"), own, fresh)


def _attend(queries: Array, **arguments: Any) -> Array:
    is_fused = hardware.has_fused_attention(queries.shape[-1], queries.dtype)
    return jax.nn.dot_product_attention(
        queries, **arguments, implementation="cudnn" if is_fused else "xla"
    )


def _lengths(keys: Array, queries: int) -> dict[str, Array]:
    # JAX 0.10 can vmap the cuDNN kernel only if both lengths vary with the batch.
    return {"key_value_seq_lengths": keys, "query_seq_lengths": 0 * keys + queries}
