"""Two runs, paired problem by problem."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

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
    problem: int
    """Its number in the first run."""
    question: str
    is_gain: bool
    answers: tuple[str | None, str | None]


class Comparison:
    def __init__(self, first: FinishedRun, second: FinishedRun) -> None:
        self._runs = first, second
        tasks = [run.summary.task for run in self._runs]
        require(tasks[0] == tasks[1], f"cannot compare a run of {tasks[0]} with one of {tasks[1]}")
        self.baseline = first.summary.baseline
        theirs = _by_content(second)
        self._pairs = [(at, theirs[key]) for key, at in _by_content(first).items() if key in theirs]
        require(self._pairs, "the two runs have no problem in common")
        self._methods = [name for name in first.rows if name in second.rows]
        require(self._methods, "the two runs have no method in common")
        self.flips = {name: list(self._flips(name)) for name in self._methods}

    def sheet(self) -> Sheet:
        first, second = self._runs
        heading = [
            f"{first.summary.task}: {len(self._pairs)} problems in both runs",
            f"first: {first.folder}",
            f"second: {second.folder}",
        ]
        table = Table(_HEADER, [list(map(self._row, self._methods))])
        return Sheet(heading, [table], list(self._remarks()))

    def _paired(self, method: str, field: str) -> list[tuple[Any, Any]]:
        first, second = (getattr(run.outcomes[method], field) for run in self._runs)
        return [(first[ours], second[theirs]) for ours, theirs in self._pairs]

    def _flips(self, method: str) -> Iterator[Flip]:
        scores, answers = self._paired(method, "scores"), self._paired(method, "answers")
        for (number, _), (before, after), given in zip(self._pairs, scores, answers, strict=True):
            if (before >= SOLVED) != (after >= SOLVED):
                yield Flip(number, self._runs[0].questions[number].question, after > before, given)

    def _row(self, method: str) -> list[str]:
        before, after = np.array(self._paired(method, "scores")).T
        gained = sum(flip.is_gain for flip in self.flips[method])
        return [
            method,
            *(
                cells.bound_mark(run.rows[method]) + cells.percent(scores.mean())
                for run, scores in zip(self._runs, (before, after), strict=True)
            ),
            cells.difference(*stats.paired_difference(after - before).values()),
            str(gained),
            str(len(self.flips[method]) - gained),
        ]

    def _remarks(self) -> Iterator[str]:
        first, second = self._runs
        yield "A problem is gained or lost if only one run solves it in at least half of its tries."
        yield "The 95% intervals are paired, and widened where nearly no problem differs."
        for name in ("device", "dtype"):
            before, after = (getattr(run.summary, name) for run in self._runs)
            if before != after:
                yield (
                    f"The first run's {name} is {before} and the second's "
                    f"{after}: rounding alone can flip problems."
                )
        yield from _changes(used_settings(first), used_settings(second), skip=("dtype", "methods"))
        yield from _changes(first.config.versions, second.config.versions)
        yield from _changes(_weights(first), _weights(second))
        yield from _changes(_samples(first), _samples(second))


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
