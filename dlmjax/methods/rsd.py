"""Reward-guided speculative decoding: the solver writes only the steps that a draft gets wrong."""

from dataclasses import dataclass, replace
from typing import Self

from dlmjax.decoding.samplers import Autoregressive
from dlmjax.methods.attempt import Attempt
from dlmjax.methods.method import Method, ModelName
from dlmjax.methods.sampling import REASONING_LENGTH
from dlmjax.methods.setup import Setup
from dlmjax.methods.steps import StepWriter, scoring_prompt, separator
from dlmjax.runs.records import Answer, Step
from dlmjax.tasks.wording import Template

_MAX_STEPS = 100


@dataclass(frozen=True)
class Speculate(Method):
    """The draft writes each step; one that scores under `threshold` is the solver's to write."""

    draft: ModelName
    prm: ModelName
    solver: ModelName
    threshold: float = 0.7
    length: int = REASONING_LENGTH
    """The most tokens in the answer."""
    prompt: str | Template = "alone"
    score_prompt: str | Template = "score"

    def prepared(self, setup: Setup) -> Self:
        for model in (self.draft, self.solver):
            Autoregressive().fit(setup.checkpoint(model).config, model)
        return replace(self, score_prompt=scoring_prompt(setup, self.prm, self.score_prompt))

    async def answer(self, attempt: Attempt) -> Answer:
        step_end = separator(attempt.setup.prompter(self.solver))
        writer = StepWriter(attempt, self.solver, self.prompt, step_end, self.length)
        steps: list[Step] = []
        text, finish, tokens, solver_tokens = "", None, 0, 0
        while len(steps) < _MAX_STEPS and not finish:
            if not (written := await writer.write(self.draft, text, tokens)):
                break
            cleaned = [*(step.cleaned for step in steps), written.step]
            scores = await attempt.score(self.prm, cleaned, self.score_prompt, keep=True)
            # Whether an empty step may end the solution is for the solver to say.
            score, by = scores[-1] if scores and written.step.strip() else None, "draft"
            if score is None or score < self.threshold:
                if not (written := await writer.write(self.solver, text, tokens)):
                    break
                by, solver_tokens = "solver", solver_tokens + written.tokens
            steps.append(Step(written.text[len(text) :], written.step, score=score, by=by))
            text, finish, tokens = text + steps[-1].text, written.finish, tokens + written.tokens
        return Answer(text, finish or "length", steps=steps, solver_tokens=solver_tokens)

    def describe(self) -> str:
        return "a draft, with the solver on doubted steps"

    draws_randomly = False
