"""What a method costs on one problem, with the inputs that it needs."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from dlmjax.evaluation.graph import Node
from dlmjax.runs.records import Answer


class Spent(NamedTuple):
    """A cost on one problem. It is NaN where some answers were made elsewhere."""

    steps: float
    """In sequence: work that runs side by side counts as its slowest part."""
    passes: float
    flops: float
    seconds: float
    solver_tokens: float


class Costs:
    """Adds up the ledger's records. A node that several paths lead to is counted once."""

    def __init__(self, answers: Callable[[Node, int, int], list[Answer]]) -> None:
        self._answers = answers
        self._own = functools.cache(self._own_cost)

    def of(self, node: Node, problem: int, seed: int, k: int | None = None) -> Spent:
        """Returns the cost of `k` of the node's answers, by default all."""
        used: dict[Node, float] = {}

        def steps(node: Node, k: int | None) -> float:
            if node.is_stored:
                used[node] = max(used.get(node, 0), k or math.inf)
                own = self._own(node, problem, seed, k).steps
                passed_on = k if node.method.is_elementwise else None
            else:  # A choice pays for the answers that it may use.
                pool = len(self._answers(node.inputs[0], problem, seed))
                own, passed_on = 0.0, min(getattr(node.method, "k", None) or pool, pool)
            return own + max((steps(each, passed_on) for each in node.inputs), default=0)

        longest = steps(node, k)
        parts = [
            self._own(each, problem, seed, None if count == math.inf else count)
            for each, count in used.items()
        ]
        return Spent(*map(sum, zip(*parts, strict=True)))._replace(steps=longest)

    def _own_cost(self, node: Node, problem: int, seed: int, k: int | None) -> Spent:
        """Returns `k` answers' cost at the pool's mean, with the pass that they share paid once."""
        answers = self._answers(node, problem, seed)
        costs = [answer.cost for answer in answers if answer.cost]
        if not costs or len(costs) < len(answers):
            unknown = math.nan if answers else 0
            return Spent(unknown, unknown, unknown, unknown, solver_tokens=0)
        scale, steps = (k or len(costs)) / len(costs), [cost.steps for cost in costs]
        shared_flops = sum(cost.prompt_flops for cost in costs)

        def scaled(total: float, shared: float = 0) -> float:
            return shared + (total - shared) * scale

        return Spent(
            steps=sum(steps) / len(steps) if k == 1 else max(steps[:k]),
            passes=scaled(sum(cost.passes for cost in costs), shared=bool(shared_flops)),
            flops=scaled(sum(cost.flops for cost in costs), shared_flops),
            seconds=scaled(sum(cost.seconds for cost in costs)),
            solver_tokens=scaled(sum(answer.solver_tokens or 0 for answer in answers)),
        )
