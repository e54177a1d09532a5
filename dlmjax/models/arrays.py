"""Small array functions that the models, the loops and the schedulers share."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def ceil_div(count: Any, size: Any) -> Any:
    return -(-count // size)


def ranks(scores: Float[Array, "*n"], among: Bool[Array, "n"] | bool = True) -> Int[Array, "*n"]:
    """0 for the largest along the last axis; ties go to the left. Cheaper than a short sort."""
    own, rival = scores[..., :, None], scores[..., None, :]
    is_left = jnp.tri(scores.shape[-1], k=-1, dtype=bool)
    return jnp.sum(among & ((rival > own) | ((rival == own) & is_left)), axis=-1)
