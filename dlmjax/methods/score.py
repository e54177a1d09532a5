"""Splits answers into steps, and scores each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

from dlmjax.errors import quoted, require, require_type
from dlmjax.methods.attempt import Attempt
from dlmjax.methods.method import Method, ModelName, UnsuitableError
from dlmjax.methods.setup import Setup
from dlmjax.runs.records import Answer, Step
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.wording import Template


class Scorer(Protocol):
    def __call__(self, problem: Problem, rollout: Answer, steps: Sequence[Step]) -> Sequence[float]:
        """Returns a score from 0 to 1 for each step."""


@dataclass(frozen=True)
class Score(Method):
    """The answers of `rollouts`, with steps that a reward model or a function has scored."""

    is_elementwise: ClassVar[bool] = True

    rollouts: Method
    scorer: ModelName | Scorer
    prompt: str | Template = "score"

    def prepared(self, setup: Setup) -> Self:
        require_type("rollouts", self.rollouts, Method)
        if not setup.task.has_steps:
            raise UnsuitableError(f"the answers of {setup.task.name} have no steps")
        if callable(self.scorer):
            return self
        prompter = setup.prompter(self.scorer)
        require(prompter.checkpoint.config.scores_steps, f"{self.scorer} is not a reward model")
        return replace(self, prompt=prompter.template(self.prompt))

    def answer_count(self, attempt: Attempt) -> int:
        return len(attempt.answers(self.rollouts))

    async def answer(self, attempt: Attempt) -> Answer:
        rollout = attempt.answers(self.rollouts)[attempt.sample]
        cleaned = attempt.setup.task.steps(rollout.text, is_plan=self.writes_plans)
        steps = rollout.located(cleaned)
        if callable(self.scorer):
            scores = _checked(self.scorer(attempt.problem, rollout, steps), len(steps))
        elif (found := await attempt.score(self.scorer, cleaned, self.prompt)) is None:
            return Answer(rollout.text, "too_long", steps=steps)
        else:
            scores = found
        scored = [replace(step, score=score) for step, score in zip(steps, scores, strict=True)]
        return Answer(rollout.text, rollout.finish, steps=scored)

    def describe(self) -> str:
        return f"{self.rollouts.describe()}, scored"

    draws_randomly = False

    @property
    def writes_plans(self) -> bool:
        return self.rollouts.writes_plans

    @property
    def pool_name(self) -> str:
        return self.rollouts.pool_name


def _checked(scores: Sequence[float], count: int) -> list[float]:
    try:
        values = [float(score) for score in scores]
    except (TypeError, ValueError):
        values = [-1.0]
    is_valid = len(values) == count and all(0 <= value <= 1 for value in values)
    require(
        is_valid,
        f"a scorer must give each of the {count} steps one score from 0 to 1, not {quoted(scores)}",
    )
    return values
