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
    meet = partial(attend, key=fresh.keys, value=fresh.values)
    if visible is None:  # The causal mask already hides padding on the right.
        return meet(queries, is_causal=True), fresh
    if visible.ndim:
        mask = jnp.arange(len(fresh.keys)) < visible[:, None]
        # cuDNN's rule for vmap needs a mask for every head.
        return meet(queries, mask=jnp.tile(mask, (queries.shape[1], 1, 1))), fresh
    return meet(queries, **lengths(visible[None], len(queries))), fresh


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


def attend(queries: Array, **arguments: Any) -> Array:
    is_fused = hardware.has_fused_attention(queries.shape[-1], queries.dtype)
    return jax.nn.dot_product_attention(
        queries, **arguments, implementation="cudnn" if is_fused else "xla"
    )


def lengths(keys: Array, queries: int) -> dict[str, Array]:
    # JAX 0.10 can vmap the cuDNN kernel only if both lengths vary with the batch.
    return {"key_value_seq_lengths": keys, "query_seq_lengths": 0 * keys + queries}
