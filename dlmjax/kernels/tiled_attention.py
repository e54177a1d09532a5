"""Flash attention in plain JAX, for a CPU: a tile of scores at a time, and no hidden tile."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from dlmjax.kernels.arrays import float32_einsum

TILE = 128
"""The queries, and the keys, in a tile."""

# A finite stand-in for minus infinity, so that a row of which nothing is seen yet stays a number.
_HIDDEN = -1e30


def tiled_attention(
    queries: Float[Array, "count heads width"],
    keys: Float[Array, "positions kv_heads width"],
    values: Float[Array, "positions kv_heads width"],
    mask: Bool[Array, "count positions"],
) -> Float[Array, "count heads width"]:
    """Attends from each query to the keys that its row of `mask` marks."""
    count, _, width = queries.shape
    # As [tiles, kv_heads, sharing, TILE, width], and [tiles, kv_heads, TILE, width].
    grouped = _in_tiles(queries.reshape(count, keys.shape[1], -1, width))
    keys, values = _in_tiles(keys), _in_tiles(values)
    mask = jnp.pad(mask, [(0, -size % TILE) for size in mask.shape])

    def attend_from(tile: tuple[Array, Array]) -> Array:
        own, rows = tile
        is_seen = rows.any(axis=(0, 2))
        seen = jnp.argsort(~is_seen)

        def add_tile(number: Array, sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            (attended, total, old_top), at = sums, seen[number]
            scores = float32_einsum("kgqd,ksd->kgqs", own, keys[at]) * width**-0.5
            scores = jnp.where(rows[:, at], scores, _HIDDEN)
            top = jnp.maximum(old_top, scores.max(axis=-1, keepdims=True))
            weights, kept = jnp.exp(scores - top), jnp.exp(old_top - top)
            added = float32_einsum("kgqs,ksd->kgqd", weights.astype(values.dtype), values[at])
            return kept * attended + added, kept * total + weights.sum(-1, keepdims=True), top

        zeros = jnp.zeros((*own.shape[:-1], 1))
        nothing = jnp.zeros(own.shape), zeros, zeros + _HIDDEN
        attended, total, _ = jax.lax.fori_loop(0, jnp.maximum(is_seen.sum(), 1), add_tile, nothing)
        return (attended / total).astype(queries.dtype)

    attended = jax.lax.map(attend_from, (grouped, mask.reshape(len(grouped), TILE, -1, TILE)))
    return jnp.moveaxis(attended, -2, 1).reshape(-1, *queries.shape[1:])[:count]


def _in_tiles(heads: Array) -> Array:
    padded = jnp.pad(heads, [(0, -len(heads) % TILE)] + [(0, 0)] * (heads.ndim - 1))
    return jnp.moveaxis(padded.reshape(-1, TILE, *heads.shape[1:]), 1, -2)
