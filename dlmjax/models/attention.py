"""The three ways in which one sequence's queries meet keys and values."""

from functools import partial
from typing import NamedTuple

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
"""An entry a layer: [positions, heads, d], or heads first where samples share a prompt."""


def over_sequence(
    queries: Heads, fresh: KeysValues, *, visible: Array | None
) -> tuple[Heads, KeysValues]:
    """`visible` is how many positions all queries see, or each one does. None is causal."""
    is_fused = hardware.has_fused_attention(queries.shape[-1], queries.dtype)
    attend = partial(
        jax.nn.dot_product_attention,
        key=fresh.keys,
        value=fresh.values,
        implementation="cudnn" if is_fused else "xla",
    )
    if visible is None:  # The causal mask already hides padding on the right.
        return attend(queries, is_causal=True), fresh
    if visible.ndim:
        mask = jnp.arange(len(fresh.keys)) < visible[:, None]
        # cuDNN's rule for vmap needs a mask for every head.
        return attend(queries, mask=jnp.tile(mask, (queries.shape[1], 1, 1))), fresh

    def within_length(queries: Heads) -> Heads:
        # JAX 0.10 can vmap the cuDNN kernel only if both lengths vary with the batch.
        keys_seen, queries_seen = visible[None], 0 * visible[None] + len(queries)
        return attend(queries, key_value_seq_lengths=keys_seen, query_seq_lengths=queries_seen)

    if len(queries) > 1:
        return within_length(queries), fresh
    # One token's heads stand in as positions, so that those which share keys read them once.
    grouped = queries.reshape(fresh.keys.shape[1], -1, queries.shape[-1]).swapaxes(0, 1)
    return within_length(grouped).swapaxes(0, 1).reshape(queries.shape), fresh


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
    prompt: KeysValues,
    prompt_length: Scalar,
    own: KeysValues,
    index: Scalar,
) -> tuple[Heads, KeysValues]:
    """Attends from a sample's token `index` to its prompt and to its own tokens so far.

    The two caches stay apart, so that samples mapped over one prompt read a single copy of it.
    """
    own = jax.tree.map(lambda old, new: old.at[:, index].set(new[0], mode="drop"), own, fresh)
    kv_heads, prompt_capacity, head_width = prompt.keys.shape
    grouped = queries.reshape(kv_heads, -1, head_width)

    def scores(keys: Array, visible: Scalar) -> Array:
        products = jnp.einsum("kgd,ksd->kgs", grouped, keys, preferred_element_type=jnp.float32)
        return jnp.where(jnp.arange(keys.shape[1]) < visible, products * head_width**-0.5, -jnp.inf)

    def mix(weights: Array, values: Array) -> Array:
        return jnp.einsum("kgs,ksd->kgd", weights, values, preferred_element_type=jnp.float32)

    both = jnp.concatenate([scores(prompt.keys, prompt_length), scores(own.keys, index + 1)], -1)
    on_prompt, on_own = jnp.split(jax.nn.softmax(both).astype(queries.dtype), [prompt_capacity], -1)
    attended = mix(on_prompt, prompt.values) + mix(on_own, own.values)
    return attended.astype(queries.dtype).reshape(queries.shape), own
