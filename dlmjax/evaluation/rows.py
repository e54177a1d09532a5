"""Turns a method's records into a row of the summary."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dlmjax import stats
from dlmjax.evaluation.costs import Spent
from dlmjax.evaluation.graph import Node
from dlmjax.evaluation.store import Store
from dlmjax.methods.method import Choice
from dlmjax.runs.records import OUTCOMES, GradeRecord, Outcome
from dlmjax.runs.summary import Outcomes, Row

_COLUMNS = (*OUTCOMES, "strict_accuracy", "base_accuracy")
_CORRECT, _TOO_LONG = map(_COLUMNS.index, ("correct", "too_long"))


class Rows:
    """Makes rows, each with its paired difference to the baseline's."""

    def __init__(self, store: Store, baseline: Node | None) -> None:
        self._store, self._baseline = store, baseline
        self._marks = functools.cache(lambda *at: _marks(store.grades_of(*at)))
        self._shares = functools.cache(self._all_shares)

    def row(self, name: str, node: Node, **extras: Any) -> Row:
        store, shares = self._store, self._shares(node)
        is_compared = self._baseline not in (None, node)
        baseline = self._shares(self._baseline)[..., _CORRECT] if is_compared else None
        figures = dict(zip(_COLUMNS, shares.mean(axis=1).mean(axis=0).tolist(), strict=True))
        del figures["correct"]
        task = store.graph.setup.task
        if task.is_code or task.grade:
            del figures["strict_accuracy"]
        if not task.has_base_score(store.graph.setup.problems):
            del figures["base_accuracy"]
        figures |= stats.accuracy_figures(shares[..., _CORRECT], baseline) | self.mean_cost(node)
        return Row(
            method=name,
            description=node.method.describe(),
            needs_verifier=any(getattr(n.method, "needs_verifier", False) for n in node.lineage),
            stages=[store.name(each) for each in node.lineage if each.is_stored],
            **figures | extras,
        )

    def outcomes(self, node: Node) -> Outcomes:
        scores, seeds = self._shares(node)[..., _CORRECT], self._seeds(node)
        picks = [[self._pick(node, p, seed) for seed in seeds] for p in self._store.problems]
        return Outcomes(
            scores=scores.mean(axis=0).tolist(),
            answers=[own[0].answer if own[0] else None for own in picks],
            tries=[
                [(score, pick.sample if pick else None) for score, pick in zip(*own, strict=True)]
                for own in zip(scores.T.astype(float).tolist(), picks, strict=True)
            ],
            samples=self._samples(node),
        )

    def mean_cost(self, node: Node, k: int = 1) -> dict[str, Any]:
        """Returns what is known of the mean cost of `k` answers, on the problems that fit."""
        store, fits = self._store, self._shares(node)[..., _TOO_LONG] < 0.5
        costs = [
            store.costs.of(node, problem, self._seeds(node)[row], k)
            for row, problem in np.argwhere(fits).tolist()
        ]
        means = np.mean(costs, axis=0).tolist() if costs else ()
        return {
            name: mean
            for name, mean in zip(Spent._fields, means, strict=False)
            if not np.isnan(mean)
        }

    def are_correct(self, node: Node) -> np.ndarray:
        """Returns whether each answer of an even pool is right, as [seeds, problems, samples]."""
        marks = [
            [self._marks(node, p, seed) for p in self._store.problems] for seed in self._seeds(node)
        ]
        return np.array(marks)[..., _CORRECT]

    def _seeds(self, node: Node) -> Sequence[int]:
        return self._store.seeds if node.is_seeded else [0]

    def _pick(self, node: Node, problem: int, seed: int) -> GradeRecord | None:
        """Returns the verdict on the node's answer, if it is certain to give just one."""
        grades = self._store.grades_of(node, problem, seed)
        weights = [1] if node.is_stored else self._store.weights(node, problem, seed)
        return grades[0] if len(grades) == 1 and max(weights) == 1 else None

    def _samples(self, node: Node) -> dict[str, int]:
        """Returns how many of a problem's answers the node reads from each stage."""
        store, counts = self._store, dict[str, int]()
        for each in node.lineage:
            if each.is_stored:
                most = max(map(len, store.all_answers(each)))
                counts[store.name(each)] = max(most, counts.get(store.name(each), 0))
        if not isinstance(choice := node.method, Choice) or choice.needs_verifier or not choice.k:
            return counts
        pool = counts[store.name(node.source)]
        return {name: min(choice.k, n) if n == pool else n for name, n in counts.items()}

    def _all_shares(self, node: Node) -> np.ndarray:
        """Returns each try's chance of each outcome, as [seeds, problems, columns]."""
        problems = self._store.problems
        return np.array([[self._chances(node, p, s) for p in problems] for s in self._seeds(node)])

    def _chances(self, node: Node, problem: int, seed: int) -> np.ndarray:
        candidates = node if node.is_stored else node.inputs[0]
        marks = self._marks(candidates, problem, seed)
        weights = None if node.is_stored else self._store.weights(node, problem, seed)
        if len(marks) and (weights is None or any(weights)):
            return np.clip(np.average(marks, axis=0, weights=weights), 0, 1)
        # Nothing was picked, so nothing is right, whatever the last words of a text happen to be.
        finishes = {each.finish for each in self._store.answers_of(node.source, problem, seed)}
        outcome: Outcome = "cut_off" if "length" in finishes else "no_answer"
        return np.array(_COLUMNS) == ("too_long" if finishes == {"too_long"} else outcome)


def _marks(grades: Sequence[GradeRecord]) -> np.ndarray:
    """Returns which of the columns hold for each answer."""
    return np.array(
        [
            [
                *(each.outcome == name for name in OUTCOMES),
                each.strict,
                each.base_verdict == "correct",
            ]
            for each in grades
        ],
        bool,
    )
