"""Attention for each kind of pass. Each returns its result, and the keys and values to keep."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dlmjax.kernels.attention import VisibleCache, attend, attend_to_prefixes, length_arguments
from dlmjax.kernels.decode_attention import DecodeAttention

Heads = Float[Array, "positions heads head_width"]
Scalar = Int[Array, ""]


class KeysValues(NamedTuple):
    """One layer's KV cache."""

    keys: Array
    values: Array


Cache = list[KeysValues]
"""An entry a layer: [positions, heads, d], or heads first for autoregressive samples."""


def over_sequence(
    queries: Heads, fresh: KeysValues, *, visible: Array | None
) -> tuple[Heads, KeysValues]:
    """Attends to the pass's own keys and values.

    `visible` is how many positions all queries see, or each one does. None is causal.
    """
    attend_to_fresh = partial(attend, key=fresh.keys, value=fresh.values)
    if visible is None:  # The causal mask already hides padding on the right.
        return attend_to_fresh(queries, is_causal=True), fresh
    if visible.ndim:
        return attend_to_prefixes(queries, fresh.keys, fresh.values, visible), fresh
    return attend_to_fresh(queries, **length_arguments(visible[None], len(queries))), fresh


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


def over_prefix(
    queries: Heads, fresh: KeysValues, *, kept: KeysValues, positions: Int[Array, "new"]
) -> tuple[Heads, KeysValues]:
    """Attends causally from new `positions` to themselves and to the kept ones before them."""
    attended, _ = over_window(queries, fresh, kept=kept, positions=positions, visible=positions + 1)
    return attended, fresh


def over_caches(
    queries: Heads,
    fresh: KeysValues,
    *,
    attention: DecodeAttention,
    prompt: KeysValues | None,
    prompt_length: Scalar,
    own: KeysValues,
    position: Scalar,
    is_live: Bool[Array, ""],
) -> tuple[Heads, KeysValues]:
    """Adds a sample's newest token to its `own` cache, and attends to that and the `prompt`'s.

    Samples that are mapped over one prompt read a single copy of it.
    """
    index = position if prompt is None else position - prompt_length
    # Only an empty slot's index can be out of range, so it does no harm that it is clamped.
    write = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=1)
    own = jax.tree.map(lambda old, new: write(old, new[0]), own, fresh)
    grouped = queries.reshape(len(own.keys), -1, queries.shape[-1])
    shared = [VisibleCache(prompt.keys, prompt.values, prompt_length)] if prompt else []
    # A paused or ended sample fetches next to nothing. That spoils its newest position's keys and
    # values, which are never kept, and which it writes again if it goes on.
    visible = jnp.where(is_live, index + 1, 1)
    attended = attention(grouped, VisibleCache(own.keys, own.values, visible), *shared)
    return attended.astype(queries.dtype).reshape(queries.shape), own
