"""What methods do with steps: find the whole ones, score them, and have a model write one more."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from dlmjax.decoding.samplers import Autoregressive, Stop
from dlmjax.errors import quoted, require
from dlmjax.methods.attempt import Attempt, TooLongError
from dlmjax.methods.method import UnsuitableError
from dlmjax.methods.prompts import Prompter
from dlmjax.methods.setup import Setup
from dlmjax.runs.records import Answer, Finish, Step
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.task import Task
from dlmjax.tasks.wording import Template

_SMALL_STEP_LENGTH = 32
# Stands for whatever is written next. It can begin a sentence, and a line of Python.
_NEXT_WORD = "Unwritten0"


class Scorer(Protocol):
    def __call__(self, problem: Problem, rollout: Answer, steps: Sequence[Step]) -> Sequence[float]:
        """Returns a score from 0 to 1 for each step."""


class Written(NamedTuple):
    """A text after a model has added a step to it."""

    text: str
    step: str
    """What the model wrote, without the separator."""
    tokens: int
    finish: Finish | None
    """None if the text goes on."""


def require_steps(task: Task) -> None:
    if not task.has_steps:
        raise UnsuitableError(f"the answers of {task.name} have no steps")


def scoring_prompt(setup: Setup, scorer: str | Scorer, prompt: str | Template) -> str | Template:
    """Returns the template that a scorer reads, or refuses a model that gives no rewards."""
    if callable(scorer):
        return prompt
    prompter = setup.prompter(scorer)
    require(prompter.checkpoint.config.scores_steps, f"{scorer} is not a reward model")
    return prompter.template(prompt)


def separator(prompter: Prompter) -> str:
    """Returns what ends a step of a model's reasoning."""
    return "\n" if prompter.is_small else "\n\n"


def whole_steps(task: Task, answer: Answer) -> list[Step]:
    """Returns an answer's steps, less any that a paused text has only begun."""
    if answer.finish != "paused":
        return answer.located(task.steps(answer.text))
    # Only the task's splitter knows where a step ends: it is whole if more text would not join it.
    whole = [step for step in task.steps(answer.text + _NEXT_WORD) if _NEXT_WORD not in step]
    return answer.located([*whole, ""])[:-1]


async def scored_steps(
    attempt: Attempt,
    scorer: str | Scorer,
    prompt: str | Template,
    rollout: Answer,
    steps: Sequence[Step],
    *,
    in_search: bool = False,
) -> list[Step] | None:
    """Returns the steps with their scores, or None if they exceed the reward model's context.

    A search keeps the reward model's cache, and waits a step for each of its passes.
    """
    scores: list[float] | None
    if callable(scorer):
        scores = _checked(scorer(attempt.problem, rollout, steps), len(steps))
    else:
        cleaned = [step.cleaned for step in steps]
        scores = await attempt.score(scorer, cleaned, prompt, keep=in_search, as_step=in_search)
    if scores is None:
        return None
    return [replace(step, score=score) for step, score in zip(steps, scores, strict=True)]


class StepWriter:
    """Has autoregressive models add to an answer a step at a time, keeping their caches."""

    def __init__(
        self, attempt: Attempt, solver: str, prompt: str | Template, separator: str, length: int
    ) -> None:
        """The answer ends by the `solver`'s stop rule, or at `length` tokens."""
        self._attempt, self._prompt = attempt, prompt
        self._separator, self._length = separator, length
        prompter = attempt.setup.prompter(solver)
        # A base model has no end token for its answer, only the task's stop rule.
        self._stop = prompter.stop(prompter.template(prompt), Stop())

    async def write(self, model: str, text: str, tokens: int) -> Written | None:
        """Adds a step to a text of so many tokens, or returns None if there is no room for one."""
        attempt, prompter = self._attempt, self._attempt.setup.prompter(model)
        ids = prompter.ids(attempt.problem, prompter.template(self._prompt), "", text)
        least, most = (_SMALL_STEP_LENGTH,) * 2 if prompter.is_small else (1, self._length)
        room, left = prompter.checkpoint.config.context - len(ids), self._length - tokens
        if room < least and not text:
            raise TooLongError(f"the question exceeds the context of {model}")
        if room < least or left <= 0:
            return None
        sampler = Autoregressive(length=most, stop=Stop(self._separator, in_leading_space=False))
        [step] = await attempt.generate(model, ids, sampler, length=left, keep=True)
        text += step.text + self._separator * (step.finish == "stop_string")
        finish: Finish | None = "end_token" if step.finish == "end_token" else None
        if (end := self._stop.position_in(text)) is not None:
            finish = "stop_string"
        return Written(text[:end], step.text, len(step.ids or ()), finish)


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
