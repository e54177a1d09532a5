"""Chooses the evidence that the solver sees from a pool of scored traces."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from dlmjax.errors import require
from dlmjax.runs.records import Answer

MAX_STEPS = 80


class ScoredStep(NamedTuple):
    """A step as a selector sees it: which answer it is from, its place there, and its text."""

    trace: int
    number: int
    text: str
    score: float


Trace = Sequence[ScoredStep]


def scored_pool(answers: Sequence[Answer]) -> list[Trace]:
    """Returns each answer's scored steps. One that was too long to score has none."""
    require(
        all(answer.steps is not None or answer.finish == "too_long" for answer in answers),
        "this method reads step scores, so its input must be a methods.Score",
    )
    return [
        [
            ScoredStep(trace, number, step.cleaned, step.score)
            for number, step in enumerate(answer.steps or ())
            if step.score is not None
        ]
        for trace, answer in enumerate(answers)
    ]


def trace_score(trace: Trace) -> float:
    """Returns the geometric mean of the steps' scores."""
    if not trace or min(step.score for step in trace) <= 0:
        return 0.0
    return math.exp(math.fsum(math.log(step.score) for step in trace) / len(trace))


def best_trace(pool: Sequence[Trace]) -> Trace:
    """Returns the first of the best traces that have steps. Its last step is the anchor."""
    return max(filter(None, pool), key=trace_score, default=[])


class Selector(Protocol):
    def __call__(self, pool: Sequence[Trace]) -> Sequence[ScoredStep]:
        """Returns the steps to show, in order."""


@dataclass(frozen=True)
class AllTraces:
    """Selects every step, trace by trace."""

    description = "every step"

    def __call__(self, pool: Sequence[Trace]) -> Sequence[ScoredStep]:
        return [step for trace in pool for step in trace]


@dataclass(frozen=True)
class BestTrace:
    """Selects the steps of the best trace."""

    description = "the best trace"

    def __call__(self, pool: Sequence[Trace]) -> Sequence[ScoredStep]:
        return best_trace(pool)


@dataclass(frozen=True)
class Confident:
    """Selects the steps that score at least `delta`, and the best trace or only its anchor."""

    delta: float = 0.9
    keeps_best_trace: bool = True

    @property
    def description(self) -> str:
        return "best trace and " * self.keeps_best_trace + f"steps over {self.delta:g}"

    def __call__(self, pool: Sequence[Trace]) -> Sequence[ScoredStep]:
        best = best_trace(pool)
        kept = set(best if self.keeps_best_trace else best[-1:])
        kept.update(step for trace in pool for step in trace if step.score >= self.delta)
        return sorted(kept, key=lambda step: (step.number, -step.score, step.trace))


class Evidence(NamedTuple):
    kept: list[ScoredStep]
    dropped: list[ScoredStep]


def within_limits(
    steps: Sequence[ScoredStep], pool: Sequence[Trace], fits: Callable[[Sequence[ScoredStep]], bool]
) -> Evidence:
    """Drops the lowest scores first, the best trace last and the anchor never, until `fits`."""
    best = best_trace(pool)
    in_best = set(best)
    droppable = sorted(
        (step for step in steps if not best or step != best[-1]),
        key=lambda step: (step in in_best, step.score, -step.trace, -step.number),
    )

    def without(count: int) -> list[ScoredStep]:
        dropped = set(droppable[:count])
        return [step for step in steps if step not in dropped]

    count = max(0, len(steps) - MAX_STEPS)
    if not fits(without(count)):
        count = bisect.bisect(range(len(droppable)), False, count, key=lambda n: fits(without(n)))
    return Evidence(without(count), droppable[:count])


def write_evidence(steps: Sequence[ScoredStep]) -> str:
    return "".join(f"[c={step.score:.2f}] {step.text}\n" for step in steps)
