"""Chooses the shapes of compiled programs: few, and little padded."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dlmjax.kernels.arrays import round_up

LEAST_STEP = 16
"""In positions: every padded length is a multiple of this."""

# A sequence joins a bucket if it fills this share of the longest, so padding at most doubles it.
_LEAST_FILL = 0.5
# In tokens. Requests' own lengths are rounded up to multiples of this, so that they share programs.
_OWN_LENGTH_STEP = 256
_MOST_PADDED_WIDTH = 512


class RequestSize(NamedTuple):
    """What a request asks of its slots."""

    prompt: int
    new_tokens: int
    samples: int


def bucket_size(length: int, per_doubling: int = 16, least_step: int = LEAST_STEP) -> int:
    """Rounds a length up to one of `per_doubling` sizes between two powers of two.

    Each size is a compilation, so there are few. They are at least `least_step` apart.
    """
    power_of_two_below = (1 << length.bit_length()) // 2
    return round_up(length, max(least_step, power_of_two_below // per_doubling))


def ladder_size(count: int) -> int:
    """Rounds a number of slots up to 1, 2, 3, 4, 6, 8, 12, 16 and so on."""
    return bucket_size(count, per_doubling=2, least_step=1)


def padded_length(length: int) -> int:
    """Rounds up the length of a prompt or of an autoregressive cache, to 8 sizes a doubling."""
    return bucket_size(length, per_doubling=8)


def causal_width(length: int, saturating: int) -> int:
    """Rounds up the width of a causal pass coarsely, so that later calls compile nothing.

    None is under a quarter of the positions that saturate the device, since it would save little.
    That least width has a cap, since a narrow model's attention would outgrow the memory.
    """
    return bucket_size(max(length, min(saturating // 4, _MOST_PADDED_WIDTH)), per_doubling=4)


def few_widths(widths: Sequence[int], least_saving: int) -> dict[int, int]:
    """Returns what to pad each of these passes' widths to, so that few are compiled.

    A width is padded like the next wider, unless keeping it saves `least_saving` positions.
    """
    padded: dict[int, int] = {}
    kept = max(widths, default=0)
    for done, width in enumerate(sorted(widths, reverse=True)):
        if (kept - width) * (len(widths) - done) >= least_saving:
            kept = width
        padded[width] = kept
    return padded


def buckets(lengths: Sequence[int]) -> list[list[int]]:
    """Groups the indices of sequences that can share a set of slots, longest first."""
    groups: list[list[int]] = []
    shortest_allowed = math.inf
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if (size := bucket_size(lengths[index])) < shortest_allowed:
            groups.append([])
            shortest_allowed = _LEAST_FILL * size - LEAST_STEP
        groups[-1].append(index)
    return groups


def reserved_length(own_length: int, sampler_length: int) -> int:
    """Returns how many new tokens a request's cache has room for: its own length, rounded up."""
    return min(sampler_length, bucket_size(own_length, 4, least_step=_OWN_LENGTH_STEP))


def request_buckets(sizes: Sequence[RequestSize]) -> list[list[int]]:
    """Groups the indices of requests that can share a set of slots.

    A bucket's requests are alike in their whole length and in their new tokens. So a long prompt
    with a short answer does not size the slots of short prompts with long answers.
    """
    return [
        [alike[at] for at in places]
        for alike in buckets([each.prompt + each.new_tokens for each in sizes])
        for places in buckets([sizes[index].new_tokens for index in alike])
    ]


def merged_buckets(
    sizes: Sequence[RequestSize], slot_bytes: Callable[[int], int], cheap_bytes: float
) -> list[list[int]]:
    """Joins each of `request_buckets` to the one before, if that pads by under `cheap_bytes`.

    `slot_bytes` gives the size of a slot of so many positions.
    """

    def size(bucket: list[int]) -> int:
        prompts, new_tokens, samples = zip(*(sizes[index] for index in bucket), strict=True)
        return slot_bytes(max(prompts) + max(new_tokens)) * max(samples) * len(bucket)

    found: list[list[int]] = []
    for own in request_buckets(sizes):
        if found and size(found[-1] + own) - size(found[-1]) - size(own) < cheap_bytes:
            found[-1] += own
        else:
            found.append(own)
    return found


def prefill_width(length: int, longest: int, saturating: int) -> int:
    """Returns the padded width of a prompt's prefill, which its bucket's longest bounds."""
    return min(causal_width(length, saturating), padded_length(longest))


def padded_batch(
    sequences: Sequence[Sequence[Sequence[int] | np.ndarray]], size: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each device's ids, padded to [devices, size, width], and their lengths."""
    lengths = np.ones((len(sequences), size), np.int32)
    ids = np.zeros((*lengths.shape, width), np.int32)
    for device, own in enumerate(sequences):
        for row, sequence in enumerate(own):
            ids[device, row, : len(sequence)], lengths[device, row] = sequence, len(sequence)
    return ids, lengths
