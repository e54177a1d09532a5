"""The answer that the scorer likes best."""

from dataclasses import dataclass

from dlmjax.methods.attempt import Attempt
from dlmjax.methods.method import Choice
from dlmjax.methods.selectors import best_trace, scored_pool


@dataclass(frozen=True)
class Best(Choice):
    """Picks, of the first `k` scored answers, the one with the highest trace score."""

    def weights(self, attempt: Attempt) -> list[float]:
        pool = scored_pool(attempt.answers(self.rollouts))
        best = best_trace(pool[: self.k])
        return [float(bool(best) and trace is best) for trace in pool]

    def describe(self) -> str:
        return f"the best-scored of {self.candidates}"

    draws_randomly = False
