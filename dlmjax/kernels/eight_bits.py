"""Rounds rows of weights or activations to eight bits, with a scale for each row."""

import math

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

FORMATS = {"fp8": jnp.float8_e4m3fn, "int8": jnp.int8}

# The most channels that are rotated together.
_LONGEST_RUN = 256


def quantise(rows: Float[Array, "*rows inputs"], dtype: DTypeLike) -> tuple[Array, Array]:
    """Returns the rows in eight bits, and the float32 scale that restores each.

    Integers hold the rows after `rotate`, since one outlier would leave the rest few levels.
    """
    is_integer = jnp.issubdtype(dtype, jnp.integer)
    rows = rotate(rows) if is_integer else rows
    largest = jnp.max(jnp.abs(rows), axis=-1).astype(jnp.float32)
    top = jnp.iinfo(dtype).max if is_integer else jnp.finfo(dtype).max
    scales = jnp.maximum(largest, 1e-12) / float(top)
    scaled = rows * (1 / scales[..., None])
    return (jnp.round(scaled) if is_integer else scaled).astype(dtype), scales


def rotate(rows: Float[Array, "*rows inputs"]) -> Float[Array, "*rows inputs"]:
    """Multiplies each run of channels by a normalised Hadamard matrix, in float32.

    That spreads an outlier over its run, and leaves the product of two rotated rows as it was.
    """
    run = math.gcd(rows.shape[-1], _LONGEST_RUN)
    index = np.arange(run)
    signs = (-1.0) ** np.bitwise_count(index[:, None] & index)
    runs = rows.reshape(*rows.shape[:-1], -1, run)
    rotated = jnp.matmul(runs, signs.astype(rows.dtype), preferred_element_type=jnp.float32)
    return rotated.reshape(rows.shape) * run**-0.5
