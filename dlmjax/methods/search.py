"""What the reward-guided searches share: their settings, and a tree that grows a move a round."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

from dlmjax.decoding.samplers import Diffusion, Pause, Sampler
from dlmjax.errors import require_choice, require_count
from dlmjax.methods.attempt import Attempt
from dlmjax.methods.method import Method, ModelName, UnsuitableError
from dlmjax.methods.prompts import Prompter
from dlmjax.methods.sample import Sample
from dlmjax.methods.sampling import Sampling, has_no_blocks
from dlmjax.methods.setup import Setup
from dlmjax.methods.steps import (
    Scorer,
    require_steps,
    scored_steps,
    scoring_prompt,
    separator,
    whole_steps,
)
from dlmjax.runs.records import Answer, Fate, Move, Step
from dlmjax.settings import MAX_ROLLOUTS, SEARCH_TEMPERATURE
from dlmjax.tasks.wording import Template

_DREAM_THRESHOLD = 0.9
_AGGREGATES: dict[str, Callable[[Sequence[float]], float]] = {
    "last": lambda scores: scores[-1],
    "min": min,
    "product": math.prod,
}


def sampler_in_blocks(sampling: Sampling, prompter: Prompter) -> Sampler:
    """Returns the family's sampler. One that has no blocks gives way to Fast-dLLM's."""
    if (
        has_no_blocks(prompter.checkpoint.config)
        and not sampling.rule
        and sampling.threshold is None
    ):
        sampling = replace(sampling, threshold=_DREAM_THRESHOLD)
    return sampling.sampler(prompter)


def require_diffusion(setup: Setup, model: str) -> None:
    config = setup.checkpoint(model).config
    if config.causal and not config.scores_steps:
        raise UnsuitableError(f"{model} is autoregressive, and this method needs a diffusion model")


@dataclass(frozen=True)
class Guided(Method):
    """A method in which a scorer judges a model's steps as they are written."""

    model: ModelName
    scorer: ModelName | Scorer
    _: KW_ONLY
    sampler: Sampler | None = None
    """By default the family's own for the task, in blocks."""
    prompt: str | Template = "alone"
    score_prompt: str | Template = "score"

    def prepared(self, setup: Setup) -> Self:
        require_steps(setup.task)
        prompter = setup.prompter(self.model)
        sampler = self.sampler or sampler_in_blocks(self.default_sampling(prompter), prompter)
        # A plan cannot be graded, so the search is over the program.
        prompt = "alone" if prompter.template(self.prompt).is_plan else self.prompt
        Sample(self.model, sampler, prompt=prompt).prepared(setup)
        score_prompt = scoring_prompt(setup, self.scorer, self.score_prompt)
        return replace(self, sampler=sampler, prompt=prompt, score_prompt=score_prompt)

    def default_sampling(self, prompter: Prompter) -> Sampling:
        return Sampling(temperature=SEARCH_TEMPERATURE)

    async def scored(self, attempt: Attempt, answer: Answer, steps: list[Step]) -> list[Step]:
        """Returns the steps with their scores, or as they are if the scorer cannot read them."""
        scoring = attempt, self.scorer, self.score_prompt, answer, steps
        return (steps and await scored_steps(*scoring, in_search=True)) or steps


@dataclass(frozen=True, kw_only=True)
class Search(Guided):
    """A method that grows a `Tree`."""

    candidates: int = 4
    """N, the moves drawn in a round."""
    rounds: int = 40
    """The most rounds. The last writes to the end."""
    aggregate: str = "last"
    """What makes a text's score of its steps': the `last`, the `min` or their `product`."""

    size_field = "candidates"

    def prepared(self, setup: Setup) -> Self:
        require_count("candidates", self.candidates, MAX_ROLLOUTS)
        require_count("rounds", self.rounds)
        require_choice("aggregate", self.aggregate, _AGGREGATES)
        return super().prepared(setup)


@dataclass(frozen=True, kw_only=True)
class Branching(Search):
    """A search that draws `branches` moves from each text that it keeps."""

    branches: int = 4
    """M. More than `candidates` count as that many."""

    def prepared(self, setup: Setup) -> Self:
        require_count("branches", self.branches)
        return super().prepared(setup)

    @property
    def width(self) -> int:
        """N/M, rounded down: how many texts a round keeps."""
        return max(1, self.candidates // self.branches)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A text in a search, with its whole steps scored."""

    answer: Answer
    score: float
    """0 for a text that has no scored step."""
    move: int
    """The place of its last move in the search's record."""

    @property
    def is_finished(self) -> bool:
        return self.answer.finish != "paused"


class Tree:
    """The texts of one search on one problem. It makes and scores moves, and records them."""

    def __init__(self, search: Search, attempt: Attempt) -> None:
        self._search, self._attempt = search, attempt
        self._round = 0
        self._moves: list[Move] = []

    async def start(self) -> list[Candidate]:
        """Returns the first moves, which are those of `Sample`'s first samples."""
        search, count = self._search, self._search.candidates
        answers = await self._attempt.generate(
            search.model,
            search.prompt,
            search.sampler,
            samples=count,
            pause=self._pause(),
            as_pool=True,
        )
        return await self._add([(None, answer) for answer in answers])

    async def extend(self, parents: Sequence[Candidate]) -> list[Candidate]:
        """Returns each text after a move of its own. One that has finished stays as it is."""
        attempt, pause = self._attempt, self._pause()
        copies = Counter(parent for parent in parents if not parent.is_finished)
        forks = await attempt.together(
            *(attempt.resume(each.answer, samples=n, pause=pause) for each, n in copies.items())
        )
        unused = dict(zip(copies, map(iter, forks), strict=True))
        children = iter(await self._add([(p, next(unused[p])) for p in parents if p in unused]))
        return [next(children) if parent in unused else parent for parent in parents]

    def answer(self, finished: Sequence[Candidate]) -> Answer:
        """Returns the best of these, with the record of the search. Cut-off texts rank last."""
        best = max(finished, key=lambda each: (each.answer.finish != "length", each.score))
        for each in finished:
            fate: Fate = "answer" if each is best else "finished"
            self._moves[each.move] = replace(self._moves[each.move], fate=fate)
        return replace(best.answer, moves=self._moves)

    def _pause(self) -> Pause | None:
        """Returns where this round's moves end."""
        search, setup = self._search, self._attempt.setup
        if self._round == search.rounds - 1:
            return None
        if isinstance(search.sampler, Diffusion):
            return Pause(blocks=1)
        return Pause(
            strings="\n" if setup.task.is_code else separator(setup.prompter(search.model))
        )

    async def _add(self, moves: Sequence[tuple[Candidate | None, Answer]]) -> list[Candidate]:
        """Scores and records a round's texts, each of which comes with its parent."""
        scored = await self._scored(moves)
        candidates = []
        for (parent, _), answer in zip(moves, scored, strict=True):
            score = _AGGREGATES[self._search.aggregate](answer.scores) if answer.scores else None
            candidates.append(Candidate(answer, score or 0.0, len(self._moves)))
            # A paused text may end in part of a character, which its next move completes.
            added = answer.text[len(parent.answer.text.rstrip("\ufffd")) if parent else 0 :]
            origin = parent.move if parent else None
            self._moves.append(Move(self._round, added, "dropped", score, origin))
            if parent:
                self._moves[parent.move] = replace(self._moves[parent.move], fate="kept")
        self._round += 1
        return candidates

    async def _scored(self, moves: Sequence[tuple[Candidate | None, Answer]]) -> list[Answer]:
        """Scores only the texts whose whole steps are neither a parent's nor another text's."""
        attempt, answers = self._attempt, [answer for _, answer in moves]
        steps = [whole_steps(attempt.setup.task, answer) for answer in answers]
        inherited = (parent.answer.steps or [] for parent, _ in moves if parent)
        known = {_texts(each): each for each in inherited}
        new = {_texts(own): (answer, own) for answer, own in zip(answers, steps, strict=True)}
        new = {texts: each for texts, each in new.items() if texts not in known}
        calls = (self._search.scored(attempt, *each) for each in new.values())
        known |= zip(new, await attempt.together(*calls), strict=True)

        def with_scores(own: list[Step]) -> list[Step]:
            pairs = zip(own, known[_texts(own)], strict=True)
            return [replace(step, score=same.score) for step, same in pairs]

        return [replace(a, steps=with_scores(own)) for a, own in zip(answers, steps, strict=True)]


def _texts(steps: Iterable[Step]) -> tuple[str, ...]:
    return tuple(step.cleaned for step in steps)
