"""Chooses the shapes of compiled programs: few, and little padded."""

from collections.abc import Sequence

import numpy as np

from dlmjax.kernels.arrays import ceil_div

_LEAST_FILL = 0.5
# In tokens. Requests' own lengths are rounded up to multiples of this, so that they share programs.
_OWN_LENGTH_STEP = 256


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


def reserved_length(own_length: int, sampler_length: int) -> int:
    """Returns how many new tokens a request's cache has room for: its own length, rounded up."""
    return min(sampler_length, rung(own_length, 4, _OWN_LENGTH_STEP))


def request_buckets(prompts: Sequence[int], new_tokens: Sequence[int]) -> list[list[int]]:
    """Groups the indices of requests that can share a set of slots, longest prompt first.

    A bucket's requests are alike in their whole length and in their new tokens. So a long prompt
    with a short answer does not size the slots of short prompts with long answers.
    """
    found = []
    for alike in buckets([prompt + new for prompt, new in zip(prompts, new_tokens, strict=True)]):
        for places in buckets([new_tokens[index] for index in alike]):
            found.append(sorted((alike[at] for at in places), key=lambda index: -prompts[index]))
    return found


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
