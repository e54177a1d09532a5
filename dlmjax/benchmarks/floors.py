"""A roofline model: the device's ceilings, and the least time that they allow for a call."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dlmjax.models.config import ModelConfig
from dlmjax.runtime import devices, memory


class Ceilings(NamedTuple):
    """The most FLOPs that a device does in a second, and the most bytes that it fetches."""

    flops: float
    bytes: float


class Phase(NamedTuple):
    """Passes of one kind. Arithmetic and fetching can overlap within a phase, not across two."""

    config: ModelConfig
    flops: float
    passes: int
    """In sequence, each of which fetches the weights."""
    cached_positions: int = 0


def measure_ceilings(dtype: str) -> Ceilings:
    """Times each ceiling over a second of work, since a GPU slows once it draws its full power."""
    side = 8192 if devices.has_accelerator() else 1024
    matrix = jax.random.normal(jax.random.key(0), (side, side), memory.activation_dtype(dtype))
    flops = 2 * side**3 / _seconds_each(jax.jit(lambda x: x @ x), matrix)
    if devices.has_accelerator():
        array = jnp.arange(2**30, dtype=jnp.int32)
        return Ceilings(flops, 2 * array.nbytes / _seconds_each(jax.jit(lambda x: x + 1), array))
    # On a CPU a copy would time the faults of its fresh pages.
    array = jnp.ones((2**15, 2**12), jnp.float32)
    return Ceilings(flops, array.nbytes / _seconds_each(jax.jit(lambda x: x @ x[0]), array))


def floor_seconds(phase: Phase, dtype: str, ceilings: Ceilings) -> float:
    """Returns the least time for a phase: its arithmetic or its fetching, whichever is longer."""
    config = phase.config
    weights = memory.weight_bytes(config, config.eight_bits or dtype)
    fetched = phase.passes * (weights - _embedding_bytes(config, dtype))
    fetched += memory.cache_bytes(config, dtype, phase.cached_positions)
    # Tensor cores multiply eight-bit numbers twice as fast.
    rate = ceilings.flops * (2 if config.eight_bits else 1)
    return max(phase.flops / rate, fetched / ceilings.bytes)


def _embedding_bytes(config: ModelConfig, dtype: str) -> int:
    """Returns the bytes of the embedding that a pass does not fetch: none if it is the head too."""
    return 0 if config.tied_head else config.vocab_size * config.width * jnp.dtype(dtype).itemsize


def _seconds_each(function: Callable[[Any], Any], argument: Any) -> float:
    function(argument).block_until_ready()
    rounds, started = [], time.perf_counter()
    while time.perf_counter() - started < 1.5:
        before = time.perf_counter()
        for _ in range(16):
            result = function(argument)
        result.block_until_ready()
        rounds.append((time.perf_counter() - before) / 16)
    return float(np.median(rounds))
