"""Chooses the shapes of compiled programs: few, and little padded."""

from collections.abc import Sequence

import numpy as np

from dlmjax.models.arrays import ceil_div

_LEAST_FILL = 0.5


def rung(length: int, per_doubling: int = 16, finest: int = 16) -> int:
    """Rounds up to one of a few multiples of `finest` between two powers of two."""
    grain = max(finest, (1 << length.bit_length()) // (2 * per_doubling))
    return ceil_div(length, grain) * grain


def buckets(lengths: Sequence[int]) -> list[list[int]]:
    """Groups the indices of sequences that can share a set of slots, longest first."""
    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if not groups or rung(lengths[index]) < _LEAST_FILL * rung(lengths[groups[-1][0]]) - 16:
            groups.append([])
        groups[-1].append(index)
    return groups


def reading_width(length: int, longest: int, saturating: int) -> int:
    """The padded width of a causal pass. Few are in use, so that later calls compile nothing."""
    return min(rung(max(length, saturating // 4), 4), rung(longest, 8))


def padded_batch(
    sequences: Sequence[Sequence[Sequence[int] | np.ndarray]], size: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each device's ids, padded to [devices, size, width], and their lengths."""
    lengths = np.ones((len(sequences), size), np.int32)
    ids = np.zeros((*lengths.shape, width), np.int32)
    for device, own in enumerate(sequences):
        for row, sequence in enumerate(own):
            ids[device, row, : len(sequence)], lengths[device, row] = sequence, len(sequence)
    return ids, lengths
