"""The solver as a baseline: it reasons for itself."""

from dataclasses import dataclass, replace
from pathlib import PurePath

from dlmjax.methods.attempt import Attempt
from dlmjax.methods.method import Method, sizing
from dlmjax.methods.sample import Sample
from dlmjax.runs.records import Answer


@dataclass(frozen=True)
class SolverAlone(Sample):
    """Samples whose tokens count as the solver's."""

    async def answer(self, attempt: Attempt) -> Answer:
        answer = await super().answer(attempt)
        return replace(answer, solver_tokens=len(answer.ids or ()))

    def describe(self) -> str:
        return f"{PurePath(self.model).name}, reasoning alone"

    @property
    def pool_name(self) -> str:
        return f"{super().pool_name} of the solver"


@dataclass(frozen=True, kw_only=True)
class SolverPool(SolverAlone):
    """As many samples as fit `budget`'s FLOPs on each problem, at `price`'s FLOPs for each."""

    budget: Method = sizing(None)
    price: Method = sizing(None)

    size_field = None  # type: ignore[assignment]

    def answer_count(self, attempt: Attempt) -> int:
        each = attempt.mean_flops(self.price)
        return max(1, int(attempt.mean_flops(self.budget) // each)) if each else 1

    @property
    def pool_name(self) -> str:
        return "the solver at equal FLOPs"
