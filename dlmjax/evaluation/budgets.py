"""How many autoregressive samples cost the same as one diffusion sample, in each sense."""

import math
from collections.abc import Callable
from typing import NamedTuple

from dlmjax.settings import MAX_SAMPLES

# Every batch size costs a compilation and a round of timings, so the search is frugal.
_TOLERANCE = 0.05
_MOST_GROWTH = 16


class Budget(NamedTuple):
    k: int
    over_budget: bool = False
    """Whether even one sample costs more than diffusion."""
    memory_bound: bool = False
    """Whether memory, not time, kept k from being larger."""


class _Timing(NamedTuple):
    k: int
    seconds: float


def affordable(budget: float, each: float) -> Budget:
    # Samples of one token need no pass of their own, so they can be free.
    k = math.floor(budget / each) if each else MAX_SAMPLES * (budget >= 0)
    return Budget(max(k, 1), over_budget=k < 1)


def largest_batch(seconds: Callable[[int], float], budget: float) -> Budget:
    """The largest k seen to fit the budget, to within the tolerance in k or in time.

    `seconds` is infinite for a batch that does not fit the memory.
    """
    single = fits = _Timing(1, seconds(1))
    exceeds: _Timing | None = None
    while fits.seconds < budget * (1 - _TOLERANCE):
        ceiling = exceeds.k if exceeds else MAX_SAMPLES + 1
        if ceiling - fits.k <= max(1, fits.k * _TOLERANCE):
            return Budget(fits.k, memory_bound=exceeds is not None and math.isinf(exceeds.seconds))
        aim = budget * (1 - _TOLERANCE / 2)
        guess = _between(fits, exceeds, aim) if exceeds else _beyond(single, fits, aim)
        k = min(max(round(guess), fits.k + 1), ceiling - 1)
        timing = _Timing(k, seconds(k))
        fits, exceeds = (timing, exceeds) if timing.seconds <= budget else (fits, timing)
    return Budget(fits.k, over_budget=fits.seconds > budget)


def _beyond(first: _Timing, last: _Timing, aim: float) -> float:
    slope = (last.seconds - first.seconds) / max(last.k - first.k, 1)
    guess = last.k + (aim - last.seconds) / slope if slope > 0 else math.inf
    return min(max(guess, last.k * 1.1), last.k * _MOST_GROWTH)


def _between(low: _Timing, high: _Timing, aim: float) -> float:
    if math.isinf(high.seconds):
        return math.sqrt(low.k * high.k)
    # Keeping clear of the bracket's ends makes it shrink however noisy the timings are.
    share = (aim - low.seconds) / (high.seconds - low.seconds)
    return low.k + min(max(share, 0.2), 0.8) * (high.k - low.k)
