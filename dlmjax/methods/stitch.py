"""Stitching: a solver answers from the best steps of several rollouts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from dlmjax.decoding.samplers import Autoregressive, Stop
from dlmjax.errors import require
from dlmjax.grading.final_answers import first_box_end
from dlmjax.methods.attempt import Attempt, TooLongError
from dlmjax.methods.method import Method, ModelName
from dlmjax.methods.sampling import SHORT_LENGTH
from dlmjax.methods.selectors import (
    Confident,
    ScoredStep,
    Selector,
    Trace,
    scored_pool,
    within_limits,
    write_evidence,
)
from dlmjax.methods.setup import Setup
from dlmjax.methods.steps import require_steps
from dlmjax.runs.records import Answer
from dlmjax.tasks.wording import Template

_ANSWER_LENGTH = 256
_PROGRAM_LENGTH = 512


@dataclass(frozen=True)
class _FirstBox:
    """Ends a text at its first balanced box, which the opening may have begun."""

    opening: str
    last_characters: str = "}"

    def __call__(self, text: str) -> int | None:
        end = first_box_end(self.opening + text)
        return None if end is None else max(0, end - len(self.opening))


@dataclass(frozen=True, kw_only=True)
class _Solve(Method):
    """A solver whose turn is opened, so that it answers at once from the evidence."""

    if TYPE_CHECKING:  # The field is the subclasses', so that each can give it its place.

        @property
        def solver(self) -> str: ...

    prompt: str | Template = "solve"
    sampler: Autoregressive | None = None
    """By default greedy, up to the first box or the end of the program."""

    def prepared(self, setup: Setup) -> Self:
        require_steps(setup.task)
        prompter = setup.prompter(self.solver)
        template = prompter.template(self.prompt)
        if setup.task.is_code:
            stop = Stop(["\n```"] * (template.opening.count("```") % 2))
            sampler = Autoregressive(length=_PROGRAM_LENGTH, stop=stop)
        else:
            length = SHORT_LENGTH if prompter.is_small else _ANSWER_LENGTH
            sampler = Autoregressive(length=length, stop=Stop(closer=_FirstBox(template.opening)))
        sampler = self.sampler or sampler
        sampler.fit(prompter.checkpoint.config, self.solver)
        sampler = replace(sampler, stop=prompter.stop(template, sampler.stop))
        return replace(self, prompt=template, sampler=sampler)

    async def solve(
        self, attempt: Attempt, pool: Sequence[Trace], selected: Sequence[ScoredStep]
    ) -> Answer:
        assert self.sampler and isinstance(self.prompt, Template)
        prompter, template = attempt.setup.prompter(self.solver), self.prompt
        room = prompter.checkpoint.config.context - self.sampler.length

        def fits(steps: Sequence[ScoredStep]) -> bool:
            return len(prompter.ids(attempt.problem, template, write_evidence(steps))) <= room

        kept, dropped = within_limits(selected, pool, fits)
        if not fits(kept):
            raise TooLongError(f"the question exceeds the context of {self.solver}")
        ids = prompter.ids(attempt.problem, template, write_evidence(kept))
        [answer] = await attempt.generate(self.solver, ids, self.sampler, opening=template.opening)
        return replace(
            answer,
            prompt=prompter.tokenizer.decode(ids.tolist()),
            evidence=[(step.trace, step.number) for step in kept],
            dropped=[(step.trace, step.number) for step in dropped],
            solver_tokens=len(answer.ids or ()),
        )

    @property
    def draws_randomly(self) -> bool:
        return bool(self.sampler and self.sampler.draw.temperature)


@dataclass(frozen=True)
class Stitch(_Solve):
    """The solver's answer, from the steps that `selector` picks out of the `scored` answers."""

    scored: Method
    solver: ModelName
    selector: Selector = field(default_factory=Confident)

    size_field = "scored"

    async def answer(self, attempt: Attempt) -> Answer:
        pool = scored_pool(attempt.answers(self.scored))
        selected = self.selector(pool)
        is_valid = isinstance(selected, Sequence) and all(type(s) is ScoredStep for s in selected)
        require(is_valid, "a selector must return a list of the pool's steps")
        return await self.solve(attempt, pool, selected)

    def prepared(self, setup: Setup) -> Self:
        is_valid = callable(self.selector) and not isinstance(self.selector, type)
        require(is_valid, f"a selector must be a function or an instance, not {self.selector!r}")
        return super().prepared(setup)

    def describe(self) -> str:
        name = getattr(self.selector, "__name__", type(self.selector).__name__)
        return f"solver on {getattr(self.selector, 'description', f'the steps of {name}')}"


@dataclass(frozen=True)
class NoEvidence(_Solve):
    """The solver's answer to stitching's prompt with no steps in it: a control."""

    solver: ModelName

    async def answer(self, attempt: Attempt) -> Answer:
        return await self.solve(attempt, [], [])

    def describe(self) -> str:
        return "solver with no steps, answering at once"
