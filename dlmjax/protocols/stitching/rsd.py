"""Reward-guided speculative decoding: the solver writes only the steps that a draft gets wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dlmjax.decoding.samplers import Autoregressive, Stop
from dlmjax.files import Json
from dlmjax.protocols.sampling import SINGLE, spent
from dlmjax.protocols.stitching.roles import RewardModel, Writer
from dlmjax.runtime.ledger import Cost
from dlmjax.runtime.model import Request
from dlmjax.runtime.slots import Generation
from dlmjax.tasks.questions import Question

_MAX_STEPS = 100
_STEP_LENGTH = 256
_SMALL_STEP_LENGTH = 32


@dataclass
class _Solution:
    question: Question
    text: str = ""
    steps: list[Json] = field(default_factory=list)
    finish: str | None = None
    cost: Cost = field(default_factory=Cost)
    solver_tokens: int = 0
    draft_score: float | None = None
    """That of the latest step which the draft proposed."""

    def record(self) -> Json:
        return {
            "text": self.text,
            "finish": self.finish,
            "steps": self.steps,
            "solver_tokens": self.solver_tokens,
        } | spent(self.cost)


@dataclass(frozen=True)
class Speculation:
    draft: Writer
    prm: RewardModel
    solver: Writer
    threshold: float
    batch_size: int | None = None

    def solve(self, questions: Mapping[int, Question]) -> Iterator[tuple[int, Json]]:
        """Writes a step of every solution in each round, and yields those that have ended."""
        solutions = {problem: _Solution(question) for problem, question in questions.items()}
        while solutions:
            self._add_steps(list(solutions.values()))
            for problem in [problem for problem, each in solutions.items() if each.finish]:
                yield problem, solutions.pop(problem).record()

    @property
    def _break(self) -> str:
        """What ends a step."""
        return "\n" if self.solver.is_small else "\n\n"

    def _add_steps(self, solutions: Sequence[_Solution]) -> None:
        drafted = self._write(self.draft, solutions)
        traces = [
            (each.question, [*(step["text"] for step in each.steps), str(step.text)])
            for each, step in drafted
        ]
        rejected = []
        for (each, step), scored in zip(drafted, self.prm.score(traces), strict=True):
            each.cost += scored.cost
            # Whether an empty step may end the solution is for the solver to say.
            score = scored.scores[-1] if scored.scores and str(step.text).strip() else None
            each.draft_score = score
            if score is not None and score >= self.threshold:
                self._append(each, step, "draft")
            else:
                rejected.append(each)
        for each, step in self._write(self.solver, rejected):
            each.solver_tokens += step.cost.steps
            self._append(each, step, "solver")

    def _write(
        self, writer: Writer, solutions: Sequence[_Solution]
    ) -> list[tuple[_Solution, Generation]]:
        """The next step of each solution that has room for one."""
        length = _SMALL_STEP_LENGTH if writer.is_small else _STEP_LENGTH
        sampler = Autoregressive(length=length, stop=Stop(self._break, in_leading_space=False))
        going_on, requests = [], []
        for each in solutions:
            prompt = writer.prompter.alone(each.question, opening=each.text)
            if len(prompt) + length > writer.reasoning_context or len(each.steps) >= _MAX_STEPS:
                each.finish = "length"
            else:
                going_on.append(each)
                requests.append(Request(prompt, SINGLE))
        if not requests:
            return []
        written = dict(writer.model().stream(requests, sampler, batch_size=self.batch_size))
        for number, each in enumerate(going_on):
            each.cost += replace(written[number][0].cost, prompt_flops=0)
        return [(each, written[number][0]) for number, each in enumerate(going_on)]

    def _append(self, solution: _Solution, step: Generation, writer: str) -> None:
        solution.text += str(step.text) + (self._break if step.finish == "stop_string" else "")
        solution.steps.append(
            {"text": step.text, "by": writer, "draft_score": solution.draft_score}
        )
        if step.finish == "end_token":
            solution.finish = step.finish
