"""Chooses the evidence that the solver sees from a pool of scored traces."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from dlmjax.errors import require

MAX_STEPS = 80


class Step(NamedTuple):
    trace: int
    number: int
    text: str
    score: float


Trace = Sequence[Step]


def as_trace(number: int, steps: Sequence[str], scores: Sequence[float] | None) -> Trace:
    """A trace that could not be scored has no steps."""
    if scores is None:
        return []
    is_valid = len(scores) == len(steps) and all(0 <= score <= 1 for score in scores)
    require(is_valid, f"a scorer must give each of the {len(steps)} steps one score from 0 to 1")
    return [Step(number, at, steps[at], float(score)) for at, score in enumerate(scores)]


def trace_score(trace: Trace) -> float:
    """The geometric mean of the steps' scores."""
    if not trace or min(step.score for step in trace) <= 0:
        return 0.0
    return math.exp(math.fsum(math.log(step.score) for step in trace) / len(trace))


def best_trace(pool: Sequence[Trace]) -> Trace:
    """The first of the best. A trace without steps never wins; the last step is the anchor."""
    return max(filter(None, pool), key=trace_score, default=[])


class Selector(Protocol):
    def __call__(self, pool: Sequence[Trace]) -> Sequence[Step]:
        """The steps to show, in order."""


@dataclass(frozen=True)
class AllTraces:
    def __call__(self, pool: Sequence[Trace]) -> Sequence[Step]:
        return [step for trace in pool for step in trace]


@dataclass(frozen=True)
class BestTrace:
    def __call__(self, pool: Sequence[Trace]) -> Sequence[Step]:
        return best_trace(pool)


@dataclass(frozen=True)
class Confident:
    """Steps that score at least `delta`, and the best trace or only its anchor."""

    delta: float = 0.9
    keeps_best_trace: bool = True

    def __call__(self, pool: Sequence[Trace]) -> Sequence[Step]:
        best = best_trace(pool)
        kept = set(best if self.keeps_best_trace else best[-1:])
        kept.update(step for trace in pool for step in trace if step.score >= self.delta)
        return sorted(kept, key=lambda step: (step.number, -step.score, step.trace))


def selectors(delta: float) -> dict[str, Selector]:
    return {
        "all_cot": AllTraces(),
        "best_cot": BestTrace(),
        "above": Confident(delta, keeps_best_trace=False),
        "stitch": Confident(delta),
    }


class Evidence(NamedTuple):
    kept: list[Step]
    dropped: list[Step]


def within_limits(
    steps: Sequence[Step], pool: Sequence[Trace], fits: Callable[[Sequence[Step]], bool]
) -> Evidence:
    """Drops the lowest scores first, the best trace last and the anchor never, until `fits`."""
    best = best_trace(pool)
    droppable = sorted(
        (step for step in steps if not best or step != best[-1]),
        key=lambda step: (step.trace == best[0].trace, step.score, -step.trace, -step.number),
    )

    def without(count: int) -> list[Step]:
        dropped = set(droppable[:count])
        return [step for step in steps if step not in dropped]

    count = max(0, len(steps) - MAX_STEPS)
    if not fits(without(count)):
        count = bisect.bisect(range(len(droppable)), False, count, key=lambda n: fits(without(n)))
    return Evidence(without(count), droppable[:count])


def write_evidence(steps: Sequence[Step]) -> str:
    return "".join(f"[c={step.score:.2f}] {step.text}\n" for step in steps)
