"""Splits answers into steps, and scores each."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from dlmjax.errors import require_type
from dlmjax.methods.attempt import Attempt
from dlmjax.methods.method import Method, ModelName
from dlmjax.methods.setup import Setup
from dlmjax.methods.steps import Scorer, require_steps, scored_steps, scoring_prompt
from dlmjax.runs.records import Answer
from dlmjax.tasks.wording import Template


@dataclass(frozen=True)
class Score(Method):
    """The answers of `rollouts`, with steps that a reward model or a function has scored."""

    is_elementwise: ClassVar[bool] = True

    rollouts: Method
    scorer: ModelName | Scorer
    prompt: str | Template = "score"

    def prepared(self, setup: Setup) -> Self:
        require_type("rollouts", self.rollouts, Method)
        require_steps(setup.task)
        return replace(self, prompt=scoring_prompt(setup, self.scorer, self.prompt))

    def answer_count(self, attempt: Attempt) -> int:
        return len(attempt.answers(self.rollouts))

    async def answer(self, attempt: Attempt) -> Answer:
        rollout = attempt.answers(self.rollouts)[attempt.sample]
        cleaned = attempt.setup.task.steps(rollout.text, is_plan=self.writes_plans)
        steps = rollout.located(cleaned)
        scored = await scored_steps(attempt, self.scorer, self.prompt, rollout, steps)
        if scored is None:
            return Answer(rollout.text, "too_long", steps=steps)
        return Answer(rollout.text, rollout.finish, steps=scored)

    def describe(self) -> str:
        return f"{self.rollouts.describe()}, scored"

    draws_randomly = False
    size_field = "rollouts"

    @property
    def writes_plans(self) -> bool:
        return self.rollouts.writes_plans

    @property
    def pool_name(self) -> str:
        return self.rollouts.pool_name
