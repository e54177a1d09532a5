"""The three ways in which one sequence's queries meet keys and values."""

from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Heads = Float[Array, "positions heads head_width"]
Scalar = Int[Array, ""]


class KeysValues(NamedTuple):
    keys: Array
    values: Array


Cache = list[KeysValues]
"""An entry a layer. Diffusion keeps [positions, heads, d]; autoregression [heads, positions, d]."""


def over_sequence(
    queries: Heads, fresh: KeysValues, *, length: Scalar, causal: bool
) -> tuple[Heads, KeysValues]:
    """Attends to the first `length` positions; the rest is padding."""
    attend = partial(jax.nn.dot_product_attention, queries, *fresh, implementation=_kernel(queries))
    if causal:  # The causal mask already hides padding on the right.
        return attend(is_causal=True), fresh
    lengths = length[None]
    # JAX 0.10 can vmap the cuDNN kernel only if both lengths vary with the batch.
    attended = attend(key_value_seq_lengths=lengths, query_seq_lengths=0 * lengths + len(queries))
    return attended, fresh


def over_window(
    queries: Heads,
    fresh: KeysValues,
    *,
    kept: KeysValues,
    positions: Int[Array, "window"],
    length: Scalar,
) -> tuple[Heads, KeysValues]:
    """Attends to fresh keys and values at `positions`, and to the kept ones elsewhere."""

    def overwrite(old: Array, new: Array) -> Array:
        return old.at[positions].set(new, mode="drop", unique_indices=True)

    return over_sequence(queries, jax.tree.map(overwrite, kept, fresh), length=length, causal=False)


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


def has_fused_kernel(head_width: int, dtype: jax.typing.DTypeLike) -> bool:
    """Whether cuDNN's flash attention, which never stores the scores, serves these heads."""
    capability = getattr(jax.devices()[0], "compute_capability", "")
    is_recent_nvidia = capability.replace(".", "").isdigit() and float(capability) >= 8
    return is_recent_nvidia and dtype == jnp.bfloat16 and head_width in (64, 128)


def _kernel(queries: Heads) -> Literal["cudnn", "xla"]:
    return "cudnn" if has_fused_kernel(queries.shape[-1], queries.dtype) else "xla"
