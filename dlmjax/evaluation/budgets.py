"""Finds the largest size, such as a number of samples, that fits a budget."""

import math
from collections.abc import Callable
from typing import NamedTuple

from dlmjax.settings import MAX_SAMPLES

# Every size costs a compilation and a round of measurements, so the search is frugal.
_TOLERANCE = 0.05


class Budget(NamedTuple):
    k: int
    over_budget: bool = False
    """Whether even one sample costs more than the budget."""
    memory_bound: bool = False
    """Whether memory, not time, kept k from being larger."""


class _Probe(NamedTuple):
    k: int
    cost: float


def affordable(budget: float, each: float) -> Budget:
    # Samples of one token need no pass of their own, so they can be free.
    k = math.floor(budget / each) if each else MAX_SAMPLES * (budget >= 0)
    return Budget(max(k, 1), over_budget=k < 1)


def largest_size(
    cost: Callable[[int], float], budget: float, most: int = MAX_SAMPLES, most_growth: int = 16
) -> Budget:
    """Returns the largest k seen to fit the budget, to within the tolerance in k or in cost.

    `cost` is infinite for a k that does not fit the memory. No k is tried that is over `most`, or
    over `most_growth` times one that fits.
    """
    single = fits = _Probe(1, cost(1))
    exceeds: _Probe | None = None
    while fits.cost < budget * (1 - _TOLERANCE):
        ceiling = exceeds.k if exceeds else most + 1
        if ceiling - fits.k <= (max(1, fits.k * _TOLERANCE) if exceeds else 1):
            return Budget(fits.k, memory_bound=exceeds is not None and math.isinf(exceeds.cost))
        aim = budget * (1 - _TOLERANCE / 2)
        guess = _between(fits, exceeds, aim) if exceeds else _beyond(single, fits, aim)
        k = min(max(round(min(guess, fits.k * most_growth)), fits.k + 1), ceiling - 1)
        probe = _Probe(k, cost(k))
        fits, exceeds = (probe, exceeds) if probe.cost <= budget else (fits, probe)
    return Budget(fits.k, over_budget=fits.cost > budget)


def _beyond(first: _Probe, last: _Probe, aim: float) -> float:
    slope = (last.cost - first.cost) / max(last.k - first.k, 1)
    guess = last.k + (aim - last.cost) / slope if slope > 0 else math.inf
    return max(guess, last.k * 1.1)


def _between(low: _Probe, high: _Probe, aim: float) -> float:
    if math.isinf(high.cost):
        return math.sqrt(low.k * high.k)
    # Keeping clear of the bracket's ends makes it shrink however noisy the costs are.
    share = (aim - low.cost) / (high.cost - low.cost)
    return low.k + min(max(share, 0.2), 0.8) * (high.k - low.k)
