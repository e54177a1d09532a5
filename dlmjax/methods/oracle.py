"""Best-of-k: a right answer if there is one, as a perfect verifier would pick it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dlmjax.methods.attempt import Attempt
from dlmjax.methods.method import Choice
from dlmjax.runs.records import OUTCOMES, GradeRecord


@dataclass(frozen=True)
class Oracle(Choice):
    """Picks the best of `k` answers drawn from the pool. Its accuracy is the unbiased pass@k."""

    needs_verifier: ClassVar[bool] = True

    def weights(self, attempt: Attempt) -> list[float]:
        grades = attempt.grades(self.rollouts)
        order = sorted(range(len(grades)), key=lambda at: _rank(grades[at]))
        k, left = min(self.k or len(grades), len(grades)), np.arange(len(grades), 0, -1)
        # An answer is the best of the draw if none before it in the order is drawn, and it is.
        is_drawn = np.minimum(k / left, 1)
        none_before = np.cumprod([1, *(1 - is_drawn[:-1])])
        return (none_before * is_drawn)[np.argsort(order)].tolist()

    def describe(self) -> str:
        return f"any of {self.candidates}, by a verifier"

    draws_randomly = False


def _rank(grade: GradeRecord) -> tuple[int, bool, bool]:
    outcome = OUTCOMES.index(grade.outcome or "no_answer")
    return outcome, not grade.strict, grade.base_verdict != "correct"
