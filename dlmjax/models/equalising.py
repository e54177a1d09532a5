"""Rescales a feed-forward's channels, so that rounding to integers loses little.

A few channels of a trained model carry values thousands of times the usual. The weights show which,
so no calibration data is needed. Every factor is a power of two, and its inverse goes into the
next matrix, so the function is exactly what it was.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_LEAST_SHARE = 0.01


@jax.jit
def equalise(
    norm_scale: Float[Array, "width"],
    gate_up: Float[Array, "2*hidden width"],
    down: Float[Array, "width hidden"],
) -> tuple[Array, Array, Array]:
    """Returns the three weights, with large activations moved into the matrices that read them."""
    sizes = jnp.abs(norm_scale.astype(jnp.float32))
    # Weights and activations are both rounded, so each takes half of the norm's unevenness.
    of_inputs = _power_of_two(jnp.sqrt(jnp.maximum(_over_median(sizes), _LEAST_SHARE)))
    # A hidden channel is a gate times an up, so the lengths of their rows bound it.
    gate, up = jnp.split(jnp.linalg.norm(gate_up * sizes, axis=1), 2)
    of_hidden = _power_of_two(jnp.maximum(_over_median(gate * up), 1))
    of_rows = jnp.concatenate([jnp.ones_like(of_hidden), 1 / of_hidden])
    return (
        (norm_scale / of_inputs).astype(norm_scale.dtype),
        (gate_up * of_inputs * of_rows[:, None]).astype(gate_up.dtype),
        (down * of_hidden).astype(down.dtype),
    )


def _over_median(sizes: Array) -> Array:
    """Returns each size over the median, or ones if most are zero, as in a pruned layer."""
    median = jnp.median(sizes)
    return jnp.where(median > 0, sizes / median, 1)


def _power_of_two(factors: Array) -> Array:
    return jnp.ldexp(1.0, jnp.round(jnp.log2(factors)).astype(jnp.int32))
