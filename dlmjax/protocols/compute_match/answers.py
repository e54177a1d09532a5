"""One stage's graded answers, as arrays over seeds, problems and samples."""

from collections.abc import Sequence

import numpy as np

from dlmjax import stats
from dlmjax.runs.folder import Run


class Answers:
    """Scores come as [2, seeds, problems]: by the verdict, then by the strict reading."""

    def __init__(
        self, run: Run, stage: str, seeds: Sequence[int], problems: int, pool: int
    ) -> None:
        self.pool = pool
        self._seeds = seeds
        shape = (len(seeds), problems, pool)
        self._correct = np.zeros((2, *shape), bool)
        self._answers = np.full(shape, None, object)
        unanswered = cut_off = flops = 0
        for record in run.stage("grades"):
            if record["stage"] == stage and record["sample"] < pool:
                at = seeds.index(record["seed"]), record["problem"], record["sample"]
                self._correct[:, *at] = record["verdict"] == "correct", record["strict"]
                self._answers[at] = record["answer"]
                unanswered += record["verdict"] == "no_answer"
        prompt_costs = {}
        for record in run.stage(stage):
            if "cost" in record and record["sample"] < pool:
                cost = record["cost"]
                cut_off += record["finish"] == "length"
                flops += cost["flops"] - cost["prompt_flops"]
                if cost["prompt_flops"]:  # An extended pool has read its prompt twice.
                    prompt_costs[record["problem"]] = cost["prompt_flops"]
        self.no_answer = unanswered / self._answers.size
        self.cut_off = cut_off / self._answers.size
        self.sample_flops = flops / self._answers.size
        self.prompt_flops = sum(prompt_costs.values()) / problems
        self.pass_at_k = stats.pass_at_k(self._correct)

    def flops(self, k: int) -> float:
        """The mean for k samples of one problem."""
        return self.prompt_flops + k * self.sample_flops

    def lone(self) -> list[str | None]:
        """Each problem's answer, where it has only one."""
        return [each.item() if each.size == 1 else None for each in self._answers.swapaxes(0, 1)]

    def best_of(self, k: int) -> np.ndarray:
        return self.pass_at_k[..., min(k, self.pool) - 1]

    def vote(self, k: int) -> np.ndarray:
        """Whether the majority answer of the first k samples is right."""
        scores = np.zeros(self._correct.shape[:-1])
        for row, problem in np.ndindex(scores.shape[1:]):
            answers = self._answers[row, problem, :k]
            winner = stats.majority(answers, f"{self._seeds[row]}/{problem}")
            if winner is not None:
                scores[:, row, problem] = self._correct[
                    :, row, problem, answers.tolist().index(winner)
                ]
        return scores
