"""Rounds rows of weights or activations to eight bits, with a scale for each row."""

import math

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

FORMATS = {"fp8": jnp.float8_e4m3fn, "int8": jnp.int8}

RUN = 64
"""The most channels that are rotated together."""


def quantise(rows: Float[Array, "*rows inputs"], dtype: DTypeLike) -> tuple[Array, Array]:
    """Returns the rows in eight bits, and the float32 scale that restores each.

    Integers hold the rows after `rotate`, since one outlier would leave the rest few levels.
    """
    is_integer = jnp.issubdtype(dtype, jnp.integer)
    rows = rotate(rows) if is_integer else rows
    scales = scale_for(jnp.max(jnp.abs(rows), axis=-1).astype(jnp.float32), dtype)
    scaled = rows * (1 / scales[..., None])
    return (jnp.round(scaled) if is_integer else scaled).astype(dtype), scales


def scale_for(largest: Array, dtype: DTypeLike) -> Array:
    """Returns the scale that makes a row's largest value the largest of `dtype`."""
    top = jnp.iinfo(dtype).max if jnp.issubdtype(dtype, jnp.integer) else jnp.finfo(dtype).max
    return jnp.maximum(largest, 1e-12) / float(top)


def rotate(rows: Float[Array, "*rows inputs"]) -> Float[Array, "*rows inputs"]:
    """Multiplies each run of channels by a normalised Hadamard matrix, in float32.

    That spreads an outlier over its run, and leaves the product of two rotated rows as it was.
    """
    run = math.gcd(rows.shape[-1], RUN)
    runs, signs = rows.reshape(*rows.shape[:-1], -1, run), hadamard_signs(run)
    if rows.size == rows.shape[-1]:  # As sums, which XLA fuses with whatever makes a lone row.
        normalised = jnp.asarray(signs * run**-0.5, jnp.float32)  # Scaling after takes a kernel.
        return jnp.sum(runs[..., None, :] * normalised, axis=-1).reshape(rows.shape)
    rotated = jnp.matmul(runs, signs.astype(rows.dtype), preferred_element_type=jnp.float32)
    return rotated.reshape(rows.shape) * run**-0.5


def hadamard_signs(size: int) -> np.ndarray:
    """Returns Sylvester's Hadamard matrix, which is symmetric."""
    index = np.arange(size)
    return (-1.0) ** np.bitwise_count(index[:, None] & index)
