"""Small array functions that the kernels, the models, the loops and the schedulers share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

float32_einsum = partial(jnp.einsum, preferred_element_type=jnp.float32)


def ceil_div(count: Any, size: Any) -> Any:
    return -(-count // size)


def round_up(count: Any, multiple: Any) -> Any:
    return ceil_div(count, multiple) * multiple


def balanced_batch_size(jobs: int, most: int) -> int:
    """Returns the least size that needs no more rounds than `most` does: 8, not 15, for 16 jobs."""
    return ceil_div(jobs, ceil_div(jobs, most))


def vmap_as_rows(function: Callable[..., Array]) -> Callable[..., Array]:
    """Wraps a function that treats each row alike, so that `vmap` calls it once on all the rows."""
    wrapped = jax.custom_batching.custom_vmap(function)

    def merge_rows(array: Array, is_mapped: bool) -> Array:
        return jax.lax.collapse(array, 0, 2) if is_mapped else array

    @wrapped.def_vmap
    def _(size: int, are_mapped: list[Any], *arrays: Any) -> tuple[Array, bool]:
        rows = wrapped(*jax.tree.map(merge_rows, list(arrays), are_mapped))
        return rows.reshape(size, -1, *rows.shape[1:]), True

    return wrapped


def with_gradient_of(
    plain: Callable[..., Array], fast: Callable[..., Array]
) -> Callable[..., Array]:
    """Returns `fast`, for which its plain twin stands in wherever it is differentiated."""
    function = jax.custom_jvp(lambda *arrays: fast(*arrays))
    function.defjvp(partial(jax.jvp, plain))
    return function


def ranks(scores: Float[Array, "*n"], among: Bool[Array, "n"] | bool = True) -> Int[Array, "*n"]:
    """Ranks the last axis from 0 for the largest, ties to the left. It is cheaper than a sort."""
    own, rival = scores[..., :, None], scores[..., None, :]
    is_left = jnp.tri(scores.shape[-1], k=-1, dtype=bool)
    return jnp.sum(among & ((rival > own) | ((rival == own) & is_left)), axis=-1)
