"""Two runs, paired problem by problem."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dlmjax import stats
from dlmjax.errors import require
from dlmjax.files import Json
from dlmjax.reports import cells
from dlmjax.reports.finished_run import SOLVED, FinishedRun
from dlmjax.reports.sheet import Sheet, Table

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
        kinds = [f"{run.summary['experiment']} on {run.summary['task']}" for run in self._runs]
        require(kinds[0] == kinds[1], f"cannot compare {kinds[0]} with {kinds[1]}")
        theirs = _by_content(second)
        self._pairs = [(at, theirs[key]) for key, at in _by_content(first).items() if key in theirs]
        require(self._pairs, "the two runs have no problem in common")
        self._methods = [name for name in first.rows if name in second.rows]
        require(self._methods, "the two runs have no method in common")
        self.flips = {name: list(self._flips(name)) for name in self._methods}

    def sheet(self) -> Sheet:
        first, second = self._runs
        heading = [
            f"{first.summary['task']}: {len(self._pairs)} problems in both runs",
            f"first: {first.folder}",
            f"second: {second.folder}",
        ]
        table = Table(_HEADER, [list(map(self._row, self._methods))])
        return Sheet(heading, [table], list(self._remarks()))

    def _paired(self, method: str, field: str) -> list[tuple[Any, Any]]:
        first, second = (run.outcomes[method][field] for run in self._runs)
        return [(first[ours], second[theirs]) for ours, theirs in self._pairs]

    def _flips(self, method: str) -> Iterator[Flip]:
        scores, answers = self._paired(method, "scores"), self._paired(method, "answers")
        for (number, _), (before, after), given in zip(self._pairs, scores, answers, strict=True):
            if (before >= SOLVED) != (after >= SOLVED):
                yield Flip(
                    number, self._runs[0].questions[number]["question"], after > before, given
                )

    def _row(self, method: str) -> list[str]:
        before, after = np.array(self._paired(method, "scores")).T
        gained = sum(flip.is_gain for flip in self.flips[method])
        return [
            method,
            *(
                cells.bound_mark(run.rows[method]) + cells.percent(scores.mean())
                for run, scores in zip(self._runs, (before, after), strict=True)
            ),
            cells.difference(stats.paired_difference(after - before)),
            str(gained),
            str(len(self.flips[method]) - gained),
        ]

    def _remarks(self) -> Iterator[str]:
        first, second = self._runs
        yield "A problem is gained or lost if only one run solves it in at least half of its tries."
        yield "The 95% intervals are paired, and widened where nearly no problem differs."
        for name in ("device", "dtype"):
            if first.summary[name] != second.summary[name]:
                yield (
                    f"The first run's {name} is {first.summary[name]} and the second's "
                    f"{second.summary[name]}: rounding alone can flip problems."
                )
        yield from _changes(first.settings, second.settings, skip=("dtype", "methods"))
        yield from _changes(first.config["versions"], second.config["versions"])
        yield from _changes(_weights(first), _weights(second))
        yield from _changes(_samples(first), _samples(second))


def _by_content(run: FinishedRun) -> dict[tuple[str, int], int]:
    """Each problem's number. One that is listed twice is paired with its second listing."""
    seen: Counter[str] = Counter()
    numbers = {}
    for number, record in enumerate(run.questions):
        content = json.dumps(record | {"problem": None}, sort_keys=True)
        seen[content] += 1
        numbers[content, seen[content]] = number
    return numbers


def _weights(run: FinishedRun) -> Json:
    models = run.summary["models"].items()
    return {f"The {role}'s fingerprint": model["fingerprint"] for role, model in models}


def _samples(run: FinishedRun) -> Json:
    rows = (row for row in run.rows.values() if row["method"] == "ar_best_of_k")
    return {f"The {row['budget']} budget's k": row["k"] for row in rows}


def _changes(first: Json, second: Json, skip: tuple[str, ...] = ()) -> Iterator[str]:
    for name in first:
        if name in second and name not in skip and first[name] != second[name]:
            yield f"{name} is {first[name]} in the first and {second[name]} in the second."
