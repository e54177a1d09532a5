"""Reward-guided speculative decoding: the solver writes only the steps that a draft gets wrong."""

from dataclasses import dataclass, replace
from typing import Self

from dlmjax.decoding.samplers import Autoregressive, Stop
from dlmjax.errors import require
from dlmjax.methods.attempt import Attempt, TooLongError
from dlmjax.methods.method import Method, ModelName
from dlmjax.methods.sampling import REASONING_LENGTH
from dlmjax.methods.setup import Setup
from dlmjax.runs.records import Answer, Step
from dlmjax.tasks.wording import Template

_MAX_STEPS = 100
_SMALL_STEP_LENGTH = 32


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
        require(setup.checkpoint(self.prm).config.scores_steps, f"{self.prm} is not a reward model")
        return self

    async def answer(self, attempt: Attempt) -> Answer:
        solver = attempt.setup.prompter(self.solver)
        # A base model has no end token for its answer, only the task's stop rule.
        stop = solver.stop(solver.template(self.prompt), Stop())
        steps: list[Step] = []
        text, finish, tokens, solver_tokens = "", "length", 0, 0
        while len(steps) < _MAX_STEPS and finish == "length":
            if not (written := await self._write(attempt, self.draft, text, tokens)):
                break
            cleaned = [*(step.cleaned for step in steps), written.text]
            scores = await attempt.score(self.prm, cleaned, self.score_prompt, keep=True)
            # Whether an empty step may end the solution is for the solver to say.
            score, by = scores[-1] if scores and written.text.strip() else None, "draft"
            if score is None or score < self.threshold:
                if not (written := await self._write(attempt, self.solver, text, tokens)):
                    break
                by, solver_tokens = "solver", solver_tokens + len(written.ids or ())
            whole = text + written.text + self._break(attempt) * (written.finish == "stop_string")
            if (end := stop.position_in(whole)) is not None or written.finish == "end_token":
                finish = "end_token" if end is None else "stop_string"
            steps.append(Step(whole[len(text) : end], written.text, score=score, by=by))
            text, tokens = text + steps[-1].text, tokens + len(written.ids or ())
        answer = Answer(text, steps=steps, solver_tokens=solver_tokens)
        return replace(answer, finish=finish)  # type: ignore[arg-type]

    def describe(self) -> str:
        return "a draft, with the solver on doubted steps"

    draws_randomly = False

    def _break(self, attempt: Attempt) -> str:
        """Returns what ends a step."""
        return "\n" if attempt.setup.prompter(self.solver).is_small else "\n\n"

    async def _write(self, attempt: Attempt, model: str, text: str, tokens: int) -> Answer | None:
        """Returns the model's next step after `text`, or None if there is no room for one."""
        prompter = attempt.setup.prompter(model)
        ids = prompter.ids(attempt.problem, prompter.template(self.prompt), "", text)
        least, most = (_SMALL_STEP_LENGTH,) * 2 if prompter.is_small else (1, self.length)
        room = prompter.checkpoint.config.context - len(ids)
        if room < least and not text:
            raise TooLongError(f"the question exceeds the context of {model}")
        if room < least or tokens >= self.length:
            return None
        stop = Stop(self._break(attempt), in_leading_space=False)
        sampler = Autoregressive(length=most, stop=stop)
        [step] = await attempt.generate(model, ids, sampler, length=self.length - tokens, keep=True)
        return step
