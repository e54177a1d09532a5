"""Estimates of the memory that weights, caches and passes take on one device."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from dlmjax.errors import DoesNotFitError
from dlmjax.kernels.eight_bits import FORMATS
from dlmjax.kernels.hardware import has_fused_attention, has_hopper_kernels
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import parameter_count, quantised_parameter_count
from dlmjax.runtime import devices, kept_caches
from dlmjax.runtime.engine import Engine

# The share of the free memory that batches may take, which leaves room for the estimates' error.
_USABLE_MEMORY = 0.8


def activation_dtype(dtype: str) -> str:
    """Returns the dtype of a model's activations and caches."""
    return "bfloat16" if dtype in FORMATS else dtype


@functools.cache
def weight_bytes(config: ModelConfig, dtype: str) -> int:
    """Returns the size of a model's weights on one device."""
    whole = parameter_count(config) * jnp.dtype(activation_dtype(dtype)).itemsize
    return whole - quantised_parameter_count(config) if dtype in FORMATS else whole


def require_room(
    models: Sequence[tuple[str, ModelConfig]], dtype: str, on: Sequence[jax.Device] | None = None
) -> None:
    """Refuses models that one device cannot hold at once."""
    kept_caches.release_all()  # They were sized for the memory that was free.
    needed = sum(weight_bytes(config, dtype) for _, config in models)
    if needed > (free := devices.free_bytes(on)):
        names = " and ".join(name for name, _ in models)
        narrower = {"float32": "--dtype=bfloat16, ", "bfloat16": "--dtype=int8, "}.get(dtype, "")
        raise DoesNotFitError(
            f"the weights of {names} take {needed / 1e9:.1f} GB in {dtype}, and JAX "
            f"has {free / 1e9:.1f} GB free on the {devices.name()}; use {narrower}a smaller model "
            "or a larger device"
        )


def make_room(on: Sequence[jax.Device], needed: int) -> None:
    """Releases the kept caches if work of this many bytes might not fit beside them."""
    if needed > devices.free_bytes(on) * _USABLE_MEMORY:
        kept_caches.release_all()


def cache_bytes(config: ModelConfig, dtype: str, positions: int) -> int:
    """Returns the size of a KV cache of this many positions."""
    return config.layers * positions * sum(config.qkv_widths[1:]) * jnp.dtype(dtype).itemsize


def pass_bytes(config: ModelConfig, dtype: str, positions: int, predicted: int) -> int:
    """Estimates, generously, the size of one sequence's activations and logits."""
    each = 3 * config.mlp_width + 8 * config.width
    if experts := config.experts:
        each += 4 * experts.chosen * (experts.width + config.width)
    is_fused = has_fused_attention(config.head_width, dtype)
    score_bytes = (2 if config.attention_block else 0) if is_fused else 8
    activations = positions * each * jnp.dtype(dtype).itemsize
    return (
        activations + score_bytes * config.heads * positions**2 + 16 * predicted * config.vocab_size
    )


def fetched_expert_bytes(config: ModelConfig, dtype: str) -> int:
    """Returns the room for two copies of a layer's experts, unless the grouped kernel runs."""
    if config.experts is None or has_hopper_kernels(dtype):
        return 0
    layer = 3 * config.experts.count * config.experts.width * config.width
    return 2 * layer * jnp.dtype(dtype).itemsize


def count_that_fits(
    engine: Engine, wanted: int, bytes_each: int, *, least: int, reserved: int = 0
) -> int:
    """Returns as many of `wanted` as fit the free memory, or refuses if that is under `least`."""
    usable = int(devices.free_bytes(engine.programs.devices) * _USABLE_MEMORY)
    count = min(wanted, (usable - reserved) // bytes_each)
    if count < least and kept_caches.release_all():
        return count_that_fits(engine, wanted, bytes_each, least=least, reserved=reserved)
    if count < least:
        raise DoesNotFitError(
            f"decoding needs about {(reserved + least * bytes_each) / 1e9:.1f} GB and the "
            f"{devices.name()} has {usable / 1e9:.1f} GB to spare; lower the batch size or length"
        )
    return count
