"""Chooses the shapes of compiled programs: few, little padded, and within memory."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from dlmjax.errors import DoesNotFitError
from dlmjax.models.attention import has_fused_kernel
from dlmjax.models.config import ModelConfig
from dlmjax.runtime import devices

_LEAST_FILL = 0.7
_USABLE_MEMORY = 0.8


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def padded_length(length: int) -> int:
    """Rounds up by at most a sixteenth, or to a multiple of 16."""
    grain = max(16, 1 << max(length.bit_length() - 5, 0))
    return ceil_div(length, grain) * grain


def buckets(lengths: Sequence[int]) -> dict[int, list[int]]:
    """Groups the indices of sequences by the capacity that they are padded to, longest first."""
    capacity_of: dict[int, int] = {}
    capacity = 0
    for length in sorted(set(lengths), reverse=True):
        if not capacity or padded_length(length) < _LEAST_FILL * capacity - 16:
            capacity = padded_length(length)
        capacity_of[length] = capacity
    groups: dict[int, list[int]] = {capacity: [] for capacity in capacity_of.values()}
    for index, length in enumerate(lengths):
        groups[capacity_of[length]].append(index)
    return groups


def balanced(jobs: int, most: int) -> int:
    """The least batch size that needs no more rounds than `most`: 8, not 15, for 16 jobs."""
    return ceil_div(jobs, ceil_div(jobs, most))


def padded_batch(
    sequences: Sequence[Sequence[int] | np.ndarray], size: int, capacity: int
) -> tuple[np.ndarray, np.ndarray]:
    """Ids padded to [size, capacity], and their lengths."""
    ids, lengths = np.zeros((size, capacity), np.int32), np.ones(size, np.int32)
    for row, sequence in enumerate(sequences):
        ids[row, : len(sequence)], lengths[row] = sequence, len(sequence)
    return ids, lengths


def cache_bytes(config: ModelConfig, dtype: str, positions: int) -> int:
    return config.layers * positions * sum(config.qkv_widths[1:]) * jnp.dtype(dtype).itemsize


def pass_bytes(config: ModelConfig, dtype: str, positions: int, predicted: int) -> int:
    """A generous estimate of one sequence's activations and logits."""
    activations = positions * (3 * config.mlp_width + 8 * config.width) * jnp.dtype(dtype).itemsize
    scores = 0 if has_fused_kernel(config.head_width, dtype) else config.heads * positions**2
    return activations + 4 * (2 * scores + 4 * predicted * config.vocab_size)


def fitting(wanted: int, bytes_each: int, *, least: int, reserved: int = 0) -> int:
    """As many of `wanted` as fit the free memory; an error if that is under `least`."""
    usable = int(devices.free_bytes() * _USABLE_MEMORY)
    count = min(wanted, (usable - reserved) // bytes_each)
    if count < least:
        raise DoesNotFitError(
            f"decoding needs about {(reserved + least * bytes_each) / 1e9:.1f} GB and the "
            f"{devices.name()} has {usable / 1e9:.1f} GB to spare; lower the batch size or length"
        )
    return count
