"""Intervals, pass@k, votes and the crossover."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

RESAMPLES = 10_000
_TAIL = 0.025
_RESAMPLES_AT_ONCE = 500


def bootstrap_interval(scores: np.ndarray) -> np.ndarray:
    """Returns the percentile 95% interval of the mean over problems: [problems, ...] to [..., 2].

    Given differences between two methods' scores, this is the paired bootstrap.
    """
    count = len(scores)
    generator = np.random.default_rng(0)
    means = []
    for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE):
        picks = generator.integers(count, size=(_RESAMPLES_AT_ONCE, count))
        picks += count * np.arange(_RESAMPLES_AT_ONCE)[:, None]
        times_picked = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
        means.append(times_picked @ scores.astype(float) / count)
    return np.moveaxis(np.quantile(np.concatenate(means), [_TAIL, 1 - _TAIL], axis=0), 0, -1)


def interval(scores: np.ndarray, least: float = 0) -> np.ndarray:
    """Returns the bootstrap interval, widened where it would claim too much certainty.

    A kind of problem that makes up `unseen` of the task can be missing from the sample, and could
    score anything from `least` to 1. With all solved or none, this is the exact binomial interval.
    """
    low, high = np.moveaxis(bootstrap_interval(scores), -1, 0)
    unseen = 1 - _TAIL ** (1 / len(scores))
    seen = scores.mean(axis=0) * (1 - unseen)
    return np.stack([np.minimum(low, seen + least * unseen), np.maximum(high, seen + unseen)], -1)


def pass_at_k(correct: np.ndarray) -> np.ndarray:
    """Returns the unbiased estimate for each k from 1 to the pool's size, along the last axis."""
    pool = correct.shape[-1]
    drawn = np.arange(pool)
    wrong = pool - correct.sum(axis=-1, keepdims=True)
    return 1 - np.cumprod(np.maximum(wrong - drawn, 0) / (pool - drawn), axis=-1)


def accuracy_figures(solved: np.ndarray, baseline: np.ndarray | None) -> dict[str, Any]:
    """Returns a row's figures, from scores over [seeds, problems] and the baseline's."""
    by_problem = solved.mean(axis=0)
    figures = {
        "n": len(by_problem),
        "accuracy": float(by_problem.mean()),
        "ci": interval(by_problem).tolist(),
        "seed_deviation": float(solved.mean(axis=1).std()) if len(solved) > 1 else None,
    }
    if baseline is not None:
        figures |= paired_difference(by_problem - baseline.mean(axis=0))
    return figures


def paired_difference(differences: np.ndarray) -> dict[str, Any]:
    bounds = interval(differences, least=-1).tolist()
    return {"difference": float(differences.mean()), "difference_ci": bounds}


def majority(
    answers: Iterable[str | None], seed: str, weights: Iterable[float] | None = None
) -> str | None:
    """Returns the answer with the most votes, or weight. None is no vote; the seed breaks ties."""
    votes: dict[str, float] = defaultdict(float)
    for answer, weight in zip(answers, weights or repeat(1), strict=False):
        if answer is not None:
            votes[answer] += weight
    if not votes:
        return None
    most = max(votes.values())
    return random.Random(seed).choice(sorted(a for a, count in votes.items() if count == most))


def auc(scores: Sequence[float], labels: Sequence[bool]) -> float:
    """Returns the chance that a positive outscores a negative; a tie counts half."""
    values, is_positive = np.array(scores), np.array(labels, bool)
    if is_positive.all() or not is_positive.any():
        return math.nan
    negatives, positives = np.sort(values[~is_positive]), values[is_positive]
    beaten = np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / 2 / len(negatives))


@dataclass(frozen=True)
class Crossover:
    """Where best-of-k reaches another method."""

    k: int | None = field(metadata={"always": True})
    """None if the curve never gets there."""
    extrapolated: bool


def doubling_grid(last: int) -> list[int]:
    """Returns 1, 2, 4, ... and the last k."""
    return sorted({*(2**power for power in range(last.bit_length())), last})


def crossover(curve: Sequence[float], target: float) -> Crossover:
    """Returns the least k whose accuracy, `curve[k - 1]`, reaches the target.

    Beyond the curve it is where a line in log k, fitted on the doubling grid, would.
    """
    for k, accuracy in enumerate(curve, 1):
        if accuracy >= target - 1e-12:
            return Crossover(k, False)
    if curve[-1] <= curve[0]:
        return Crossover(None, True)
    grid = doubling_grid(len(curve))
    slope, intercept = np.polyfit(np.log2(grid), [curve[k - 1] for k in grid], 1)
    doublings = (target - intercept) / slope
    return Crossover(max(round(2**doublings), len(curve) + 1) if doublings < 40 else None, True)
