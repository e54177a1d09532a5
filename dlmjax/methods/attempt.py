"""One try at one problem: all that a method can read, and ask of the models."""

import copy
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from dlmjax.checkpoints.tokenizer import Tokenizer
from dlmjax.decoding.samplers import Autoregressive, Diffusion, Pause, Sampler
from dlmjax.errors import DlmjaxError, require, require_count, require_type
from dlmjax.methods.method import Method
from dlmjax.methods.requests import GenerationRequest, Round, ScoreRequest
from dlmjax.methods.sampling import default_sampler
from dlmjax.methods.setup import Setup
from dlmjax.runs.records import Answer, GradeRecord, Revision
from dlmjax.runtime.batches import common_prefix
from dlmjax.runtime.generation import Generation
from dlmjax.runtime.scoring import ScoringState
from dlmjax.settings import MAX_SAMPLES
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.wording import Template

_SEED_BITS = 64
_CALL_BITS = 32
_LOG_PROB_DIGITS = 5


class TooLongError(DlmjaxError):
    """A prompt does not fit its model. Unless the method catches this, it is recorded as such."""


@dataclass(eq=False)
class _Paused:
    """Where a paused answer goes on from."""

    request: GenerationRequest
    generation: Generation
    opening: str
    forks: int = 0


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
    _read_texts: dict[str, list[np.ndarray]] = field(default_factory=dict)
    _scored_texts: dict[str, dict[bytes, ScoringState]] = field(default_factory=dict)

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
        pause: Pause | None = None,
        keep: bool = False,
        as_pool: bool = False,
    ) -> list[Answer]:
        """Returns `samples` new answers of a model, whose texts begin with `opening`.

        `prompt` is a template or its name, which gets the task's shots, chat format and stop
        rule, or ids, which get none. An autoregressive answer ends at `length` or at the context.
        With `keep`, its prompt is charged only from where it differs from the closest text kept
        before. `as_pool` draws the samples that `Sample` would, in place of fresh ones.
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
        numbers = range(self.sample * samples, (self.sample + 1) * samples)
        draws = [(self.seed, number) for number in numbers] if as_pool else self._new_draws(samples)
        name, ids = prompter.checkpoint.name, np.asarray(prompt)
        request = GenerationRequest(name, sampler, ids, draws, pause, length, is_pooled=as_pool)
        if keep:
            read = self._read_texts.setdefault(name, [ids[:0]])
            request.after = max(read, key=lambda earlier: common_prefix(earlier, ids))
        answers = await self._answers(request, opening)
        if keep:
            read += (np.concatenate([ids, each.ids]) for each in request.results.values())
        return answers

    async def resume(
        self, answer: Answer, *, samples: int = 1, pause: Pause | None = None
    ) -> list[Answer]:
        """Returns `samples` forks of a paused answer, which are charged only for what they add.

        Its first fork is the unbroken run, and all later ones draw afresh. An answer that has
        ended is its own every fork.
        """
        require(isinstance(answer, Answer), "resume takes one answer; for several, use together")
        require_count("samples", samples, MAX_SAMPLES)
        if not isinstance(paused := answer.state, _Paused):
            return [answer] * samples
        require(
            answer.text == paused.opening + str(paused.generation.text)
            and answer.ids == paused.generation.ids,
            "resume cannot take an edited answer; give generate the new text as its opening",
        )
        draws = [(self.seed, paused.forks + number) for number in range(samples)]
        paused.forks += samples
        began = paused.request
        request = GenerationRequest(began.model, began.sampler, paused.generation, draws, pause)
        forks = await self._answers(request, paused.opening)
        return [replace(fork, details=copy.deepcopy(answer.details)) for fork in forks]

    async def score(
        self,
        model: str,
        steps: Sequence[str],
        prompt: str | Template = "score",
        keep: bool = False,
        as_step: bool = False,
    ) -> list[float] | None:
        """Returns a reward model's score for each step, or None if they exceed its context.

        With `keep`, it is charged only from where it differs from the closest trace kept before.
        With `as_step`, its pass counts as a step in sequence.
        """
        is_texts = not isinstance(steps, str) and all(isinstance(step, str) for step in steps)
        require(is_texts, "steps must be a list of texts")
        prompter = self.setup.prompter(model)
        question = prompter.text(self.problem, prompter.template(prompt))
        request = ScoreRequest(name := prompter.checkpoint.name, question, steps, keep, as_step)
        scored = self._scored_texts.setdefault(name, {})
        text = "\0".join([question, *steps]).encode(errors="replace")
        if keep and scored:
            wanted = np.frombuffer(text, np.uint8)
            closest = max(
                scored, key=lambda old: common_prefix(np.frombuffer(old, np.uint8), wanted)
            )
            request.after = scored[closest]
        await Round([request])
        assert request.result
        if keep and request.result.state:
            scored[text] = request.result.state
        return request.result.scores

    def steps(self, answer: Answer) -> list[str]:
        """Returns an answer's steps, cleaned as a reward model reads them."""
        return self.setup.task.steps(answer.text)

    async def together[Result](self, *calls: Coroutine[Any, Any, Result]) -> list[Result]:
        """Awaits several calls side by side, so that they take the steps of the slowest."""
        require(
            all(isinstance(call, Coroutine) for call in calls),
            "together takes calls that have not been awaited, as in together(*calls)",
        )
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

    async def _answers(self, request: GenerationRequest, opening: str) -> list[Answer]:
        if request.pause is not None:
            require_type("pause", request.pause, Pause)
        await Round([request])
        tokenizer, answers = self.setup.prompter(request.model).tokenizer, []
        for _, generation in sorted(request.results.items()):
            answer = _as_answer(
                generation, tokenizer, opening, isinstance(request.sampler, Diffusion)
            )
            paused = generation.state and _Paused(request, generation, opening)
            answers.append(replace(answer, state=paused) if paused else answer)
        return answers

    def _new_draws(self, samples: int) -> list[tuple[int, int]]:
        """Returns draws that no input of this method, and no earlier call of it, has had."""
        self._calls += 1
        call = ((self._depth << _CALL_BITS | self.sample) << _CALL_BITS) | self._calls
        return [(self.seed + (call << _SEED_BITS), number) for number in range(samples)]


def least_room(sampler: Sampler) -> int:
    """Returns the positions that a prompt must leave: a whole canvas, or else one token."""
    return sampler.length if isinstance(sampler, Diffusion) else 1


def _as_answer(generation: Generation, tokenizer: Tokenizer, opening: str, fills: bool) -> Answer:
    lengths = tokenizer.text_lengths(generation.ids)
    revisions = [
        Revision(step, position, None if old is None else tokenizer.decode([old]))
        for step, position, old, _ in generation.edits
    ]
    return Answer(
        opening + str(generation.text),
        generation.finish,
        ids=generation.ids,
        log_probs=[round(each, _LOG_PROB_DIGITS) for each in generation.log_probs],
        token_lengths=[len(opening) + length for length in lengths[:1]] + lengths[1:],
        fill_order=generation.fill_order if fills else None,
        revisions=revisions or None,
        cost=generation.cost,
    )
