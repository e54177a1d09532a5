"""The majority's answer."""

from dataclasses import dataclass
from typing import Self

from dlmjax import stats
from dlmjax.methods.attempt import Attempt
from dlmjax.methods.method import Choice, UnsuitableError
from dlmjax.methods.selectors import scored_pool, trace_score
from dlmjax.methods.setup import Setup


@dataclass(frozen=True)
class Vote(Choice):
    """Picks the commonest of the first `k` answers. The seed breaks ties."""

    weighted: bool = False
    """Whether each answer counts by its trace's score. `rollouts` must then be scored."""

    def prepared(self, setup: Setup) -> Self:
        if setup.task.is_code:
            raise UnsuitableError("programs have no vote")
        return self

    def weights(self, attempt: Attempt) -> list[float]:
        answers, votes = attempt.answers(self.rollouts), attempt.votes(self.rollouts)
        scores = list(map(trace_score, scored_pool(answers))) if self.weighted else None
        winner = stats.majority(votes[: self.k], f"{attempt.seed}/{attempt.number}", scores)
        weights = [0.0] * len(answers)
        if winner is not None:
            read = [grade.answer for grade in attempt.grades(self.rollouts)]
            # Of the equal answers, the one that is spelt as the winner is.
            weights[list(zip(votes, read, strict=True)).index((winner, winner))] = 1
        return weights

    def describe(self) -> str:
        return f"the {'score-weighted ' * self.weighted}vote of {self.candidates}"
