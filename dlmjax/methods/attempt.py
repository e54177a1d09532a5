"""One try at one problem: all that a method can read, and ask of the models."""

from collections.abc import Coroutine, Generator, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from dlmjax.cost import Cost
from dlmjax.decoding.samplers import Autoregressive, Diffusion, Sampler
from dlmjax.errors import DlmjaxError, require, require_count, require_type
from dlmjax.methods.method import Method
from dlmjax.methods.sampling import default_sampler
from dlmjax.methods.setup import Setup
from dlmjax.runs.records import Answer, GradeRecord
from dlmjax.settings import MAX_SAMPLES
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.wording import Template

Result = TypeVar("Result")

_SEED_BITS = 64
_CALL_BITS = 32


class TooLongError(DlmjaxError):
    """A prompt does not fit its model. Unless the method catches this, it is recorded as such."""


@dataclass(eq=False)
class GenerationRequest:
    model: str
    sampler: Sampler
    prompt: np.ndarray
    length: int | None
    """An autoregressive answer's most tokens, where that is under the sampler's length."""
    draws: list[tuple[int, int]]
    pool: Hashable = None
    """Requests of one pool have the same prompt, which the model reads once."""
    answers: dict[int, Answer] = field(default_factory=dict)

    @property
    def costs(self) -> list[Cost]:
        return [answer.cost or Cost() for answer in self.answers.values()]


@dataclass(eq=False)
class ScoreRequest:
    model: str
    question: str
    steps: Sequence[str]
    scores: list[float] | None = None
    costs: list[Cost] = field(default_factory=list)


Request = GenerationRequest | ScoreRequest


@dataclass
class Round:
    """Requests that run side by side. Awaiting it hands them to the runner, which fills them in."""

    requests: list[Request]

    def __await__(self) -> Generator["Round", None, None]:
        yield self


class Inputs(Protocol):
    """The finished work that an attempt can read, for a method, a problem's number and a seed."""

    def answers(self, method: Method, problem: int, seed: int) -> list[Answer]: ...
    def grades(self, method: Method, problem: int, seed: int) -> list[GradeRecord]: ...
    def votes(self, method: Method, problem: int, seed: int) -> list[str | None]: ...
    def mean_flops(self, method: Method, problem: int) -> float: ...


@dataclass
class Attempt:
    """What a method's `answer` is given."""

    setup: Setup
    _inputs: Inputs
    number: int
    """The problem's place in the run, from 0."""
    seed: int
    sample: int = 0
    """Which of the method's answers this is, for a method that gives several."""
    _depth: int = 0
    _calls: int = 0

    @property
    def problem(self) -> Problem:
        return self.setup.problems[self.number]

    def answers(self, method: Method) -> list[Answer]:
        """Returns the answers of one of this method's inputs, to this problem and seed."""
        return self._inputs.answers(method, self.number, self.seed)

    def votes(self, method: Method) -> list[str | None]:
        """Returns what each of an input's answers votes for. Equal answers get the same text."""
        return self._inputs.votes(method, self.number, self.seed)

    def grades(self, method: Method) -> list[GradeRecord]:
        """Returns the verdicts on an input's answers. A method that reads them needs a verifier."""
        return self._inputs.grades(method, self.number, self.seed)

    def mean_flops(self, method: Method) -> float:
        """Returns an input's FLOPs on this problem, with its own inputs', as a mean over seeds."""
        return self._inputs.mean_flops(method, self.number)

    async def generate(
        self,
        model: str,
        prompt: str | Template | Sequence[int] | np.ndarray = "alone",
        sampler: Sampler | None = None,
        *,
        samples: int = 1,
        evidence: str = "",
        opening: str = "",
        length: int | None = None,
        as_pool: bool = False,
    ) -> list[Answer]:
        """Returns `samples` new answers of a model, whose texts begin with `opening`.

        `prompt` is a template or its name, which gets the task's shots, chat format and stop
        rule, or ids, which get none. An autoregressive answer ends at `length` or at the context.
        `as_pool` draws sample `self.sample` of the prompt, as `Model.generate` numbers them.
        """
        require_count("samples", samples, MAX_SAMPLES)
        prompter = self.setup.prompter(model)
        sampler = sampler or default_sampler(prompter, samples)
        require_type("sampler", sampler, Autoregressive, Diffusion)
        if isinstance(prompt, str | Template):
            template = prompter.template(prompt)
            prompt = prompter.ids(self.problem, template, evidence, opening)
            sampler = replace(sampler, stop=prompter.stop(template, sampler.stop))
        room = prompter.checkpoint.config.context - len(prompt)
        if room < least_room(sampler):
            raise TooLongError(f"a prompt of {len(prompt)} tokens leaves {model} too little room")
        if isinstance(sampler, Autoregressive):
            length = min(length or room, room, sampler.length)
        draws = [(self.seed, self.sample)] if as_pool else self._new_draws(samples)
        name, ids = prompter.checkpoint.name, np.asarray(prompt)
        request = GenerationRequest(name, sampler, ids, length, draws, as_pool or None)
        await Round([request])
        return [_opened(opening, request.answers[number]) for number in range(len(draws))]

    async def score(
        self, model: str, steps: Sequence[str], prompt: str | Template = "score"
    ) -> list[float] | None:
        """Returns a reward model's score for each step, or None if they exceed its context."""
        is_texts = not isinstance(steps, str) and all(isinstance(step, str) for step in steps)
        require(is_texts, "steps must be a list of texts")
        prompter = self.setup.prompter(model)
        question = prompter.text(self.problem, prompter.template(prompt))
        await Round([request := ScoreRequest(prompter.checkpoint.name, question, steps)])
        return request.scores

    def steps(self, answer: Answer) -> list[str]:
        """Returns an answer's steps, cleaned as a reward model reads them."""
        return self.setup.task.steps(answer.text)

    async def together(self, *calls: Coroutine[Any, Any, Result]) -> list[Result]:
        """Awaits several calls side by side, so that they take the steps of the slowest."""
        results: dict[int, Result] = {}
        while True:
            requests = []
            for number in (number for number in range(len(calls)) if number not in results):
                try:
                    requests += calls[number].send(None).requests
                except StopIteration as finished:
                    results[number] = finished.value
            if not requests:
                return [results[number] for number in range(len(calls))]
            await Round(requests)

    def _new_draws(self, samples: int) -> list[tuple[int, int]]:
        """Returns draws that no input of this method, and no earlier call of it, has had."""
        self._calls += 1
        call = ((self._depth << _CALL_BITS | self.sample) << _CALL_BITS) | self._calls
        return [(self.seed + (call << _SEED_BITS), number) for number in range(samples)]


def least_room(sampler: Sampler) -> int:
    """Returns the positions that a prompt must leave: a whole canvas, or else one token."""
    return sampler.length if isinstance(sampler, Diffusion) else 1


def _opened(opening: str, answer: Answer) -> Answer:
    if not opening or not answer.token_lengths:
        return answer
    first, *rest = answer.token_lengths
    return replace(answer, text=opening + answer.text, token_lengths=[len(opening) + first, *rest])
