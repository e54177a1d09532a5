"""Two runs, paired problem by problem."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dlmjax import stats
from dlmjax.errors import require
from dlmjax.files import Json
from dlmjax.reports import cells
from dlmjax.reports.sheet import Sheet, Table
from dlmjax.runs.finished import FinishedRun
from dlmjax.runs.summary import SOLVED
from dlmjax.settings import EXPLORING, STITCH_ROLES

_HEADER = ["method", "first %", "second %", "second minus first", "gained", "lost"]


class Flip(NamedTuple):
    problems: tuple[int, ...]
    """Its number in each run."""
    is_gain: bool
    scores: tuple[float, float]


class Comparison:
    def __init__(self, first: FinishedRun, second: FinishedRun) -> None:
        self.runs = first, second
        self._pairs = shared_problems(self.runs)
        self.flips = {name: list(self._flips(name)) for name in first.rows if name in second.rows}
        """For each method that both runs have."""

    def sheet(self) -> Sheet:
        first, second = self.runs
        heading = [
            f"{first.summary.task}: {len(self._pairs)} problems in both runs",
            f"first: {first.folder}",
            f"second: {second.folder}",
        ]
        table = Table(_HEADER, [list(map(self._row, self.flips))])
        return Sheet(heading, [table], list(self._remarks()))

    def _scores(self, method: str) -> list[tuple[float, float]]:
        first, second = (run.outcomes[method].scores for run in self.runs)
        return [(first[ours], second[theirs]) for ours, theirs in self._pairs]

    def _flips(self, method: str) -> Iterator[Flip]:
        for pair, (before, after) in zip(self._pairs, self._scores(method), strict=True):
            if (before >= SOLVED) != (after >= SOLVED):
                yield Flip(pair, after > before, (before, after))

    def _row(self, method: str) -> list[str]:
        before, after = np.array(self._scores(method)).T
        gained = sum(flip.is_gain for flip in self.flips[method])
        return [
            method,
            *(
                cells.bound_mark(run.rows[method]) + cells.percent(scores.mean())
                for run, scores in zip(self.runs, (before, after), strict=True)
            ),
            cells.difference(*stats.paired_difference(after - before).values()),
            str(gained),
            str(len(self.flips[method]) - gained),
        ]

    def _remarks(self) -> Iterator[str]:
        first, second = self.runs
        yield "A problem is gained or lost if only one run solves it in at least half of its tries."
        yield "The 95% intervals are paired, and widened where nearly no problem differs."
        if any(run.rows[name].is_over_pool for run in self.runs for name in self.flips):
            yield "Where k is over the pool, >= marks a lower bound and * the whole pool's vote."
        for name in ("device", "dtype"):
            before, after = (getattr(run.summary, name) for run in self.runs)
            if before != after:
                yield (
                    f"The first run's {name} is {before} and the second's "
                    f"{after}: rounding alone can flip problems."
                )
        yield from _changes(used_settings(first), used_settings(second), skip=("dtype", "methods"))
        yield from _changes(first.config.versions, second.config.versions)
        yield from _changes(_weights(first), _weights(second))
        yield from _changes(_samples(first), _samples(second))


def shared_problems(runs: Sequence[FinishedRun]) -> list[tuple[int, ...]]:
    """Returns the problems that all the runs have, each as its number in every run."""
    first, *others = dict.fromkeys(run.summary.task for run in runs)
    require(not others, f"cannot compare a run of {first} with one of {' or '.join(others)}")
    numbers = list(map(_by_content, runs))
    shared = [key for key in numbers[0] if all(key in own for own in numbers)]
    require(shared, "the runs have no problem in common")
    return [tuple(own[key] for own in numbers) for key in shared]


def _by_content(run: FinishedRun) -> dict[tuple[object, int], int]:
    """Returns each problem's number. One that is listed twice is paired with its second listing."""
    seen: Counter[object] = Counter()
    numbers: dict[tuple[object, int], int] = {}
    for number, record in enumerate(run.questions):
        content = replace(record, problem=0)
        seen[content] += 1
        numbers[content, seen[content]] = number
    return numbers


def used_settings(run: FinishedRun) -> Json:
    """Returns a run's settings, without those of the models that it did not use."""
    unused = set(STITCH_ROLES) - run.summary.models.keys()
    if run.summary.experiment == "stitch" and "backbone" in unused:
        unused.update(EXPLORING)
    return {name: value for name, value in run.config.settings.items() if name not in unused}


def _weights(run: FinishedRun) -> Json:
    kind = "fingerprint" if run.summary.format == 1 else "digest"
    models = run.summary.models.items()
    return {f"The {role}'s {kind}": getattr(model, kind) for role, model in models}


def _samples(run: FinishedRun) -> Json:
    return {f"The {row.budget} budget's k": row.k for row in run.summary.rows if row.budget}


def _changes(first: Json, second: Json, skip: tuple[str, ...] = ()) -> Iterator[str]:
    for name in first:
        if name in second and name not in skip and first[name] != second[name]:
            yield f"{name} is {first[name]} in the first and {second[name]} in the second."
