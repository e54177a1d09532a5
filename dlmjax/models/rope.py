"""The frequencies of rotary embeddings, and their scaling for a longer context."""

import math

import numpy as np

from dlmjax.models.config import RopeScaling


def rope_frequencies(theta: float, channels: int, scaling: RopeScaling | None) -> np.ndarray:
    """Returns the angle by which each pair of channels turns from one position to the next."""
    exponents = np.arange(0, channels, 2, dtype=np.float32) / channels
    frequencies = 1 / np.float32(theta) ** exponents
    if scaling is None:
        return frequencies
    kept = _unscaled_shares(frequencies, theta, scaling)
    return (frequencies * (kept + (1 - kept) / scaling.factor)).astype(np.float32)


def _unscaled_shares(frequencies: np.ndarray, theta: float, scaling: RopeScaling) -> np.ndarray:
    """Returns 1 for a pair that keeps its frequency, and 0 for one that the whole factor slows."""
    if scaling.kind == "linear":
        return np.zeros_like(frequencies)
    slow, fast, pairs = scaling.slow_turns, scaling.fast_turns, len(frequencies)
    turns = frequencies * scaling.original_context / math.tau
    if scaling.kind == "llama3":
        return np.clip((turns - slow) / (fast - slow), 0, 1)
    # YaRN's ramp is linear in the pair's number, between the pairs that make so many turns.
    first, last = (pairs * math.log(turns[0] / count, theta) for count in (fast, slow))
    if scaling.truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    return 1 - np.clip((np.arange(pairs) - first) / (last - first or 1e-3), 0, 1)
