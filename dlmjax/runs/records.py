"""The records of a run's stages."""

import bisect
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal, NamedTuple, get_args

from msgspec import Meta

from dlmjax.cost import Cost

Count = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Finish = Literal["end_token", "stop_string", "length", "too_long", "paused"]
Fate = Literal["kept", "dropped", "rewritten", "finished", "answer"]
Outcome = Literal["correct", "wrong", "no_answer", "cut_off", "timeout", "too_long"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
"""From the best to the worst."""

SampleKey = tuple[int, int, int]
"""A problem's number, a seed and a sample's number."""


@dataclass(frozen=True)
class ProblemRecord:
    """A problem as its run lists it."""

    problem: Count
    question: str
    gold: str | int | None = None
    # A puzzle has these in place of a gold.
    answer: str | None = None
    numbers: tuple[int, ...] | None = None
    target: int | None = None
    clues: tuple[int, ...] | None = None

    @property
    def key(self) -> int:
        return self.problem


@dataclass(frozen=True)
class Step:
    """One step of an answer."""

    text: str
    """Exactly as written: an answer's steps join back to its text."""
    cleaned: str
    """As reward models and solvers read it, without tags, fences or the line's end."""
    tokens: tuple[int, int] | None = None
    """The start and end of its span in the rollout's `ids`, if those are known."""
    score: Share | None = None
    by: str | None = None
    """Who wrote it, in a method with several writers."""


class Revision(NamedTuple):
    """A change to a token that had been filled."""

    step: int
    position: int
    old: str | None
    """The text that stood there before that step, or None for a mask."""


@dataclass(frozen=True)
class Move:
    """A piece of text that a search wrote, and what became of it."""

    round: Count
    text: str
    """Only what it added."""
    fate: Fate
    score: Share | None = None
    """What the search judged it by."""
    parent: Count | None = None
    """In a tree, the place among the answer's moves of the one that it extends."""
    by: str | None = None
    """Who wrote it, in a search with several writers."""


@dataclass(frozen=True)
class Answer:
    """One answer to one problem. The runner fills in where it belongs and what it cost."""

    text: str
    finish: Finish | None = None
    """Why the text ended; `too_long` if the problem did not fit the model."""
    _: KW_ONLY
    problem: Count = 0
    seed: int = 0
    sample: Count = 0
    ids: list[int] | None = None
    log_probs: list[float] | None = None
    """Of each of `ids`, before temperature and filters."""
    fill_order: list[int] | None = None
    """The diffusion step that first filled each of `ids`' positions."""
    revisions: list[Revision] | None = None
    token_lengths: list[int] | None = None
    """The characters of text that each of `ids` adds."""
    steps: list[Step] | None = None
    moves: list[Move] | None = None
    """All that a search wrote on its way to this answer, in order."""
    prompt: str | None = None
    evidence: list[tuple[int, int]] | None = None
    """The sample and step number of each step that the prompt shows."""
    dropped: list[tuple[int, int]] | None = None
    """Those that were selected too, and did not fit."""
    solver_tokens: Count | None = None
    details: dict[str, object] | None = None
    """Anything else that a method wants to keep, as JSON values."""
    cost: Cost | None = None
    """Of this stage alone, without its inputs. None if the text was made elsewhere."""
    device: str | None = None
    inputs: str | None = None
    """A digest of the answers that this one was made from."""
    state: Any = field(default=None, compare=False, repr=False)
    """What `Attempt.resume` goes on from. It is never stored."""

    @property
    def key(self) -> SampleKey:
        return self.problem, self.seed, self.sample

    @property
    def scores(self) -> list[float]:
        """The scores of its steps; none if it has not been scored."""
        return [step.score for step in self.steps or () if step.score is not None]

    def located(self, cleaned: Sequence[str]) -> list[Step]:
        """Finds these steps in the text. What lies between two goes with the later one."""
        ends, at = [], 0
        for step in cleaned[:-1]:
            for word in step.split():
                if (found := self.text.find(word, at)) >= 0:
                    at = found + len(word)
            # A step keeps its line's end, but not the next line's indentation.
            rest = self.text[at : at + 200]
            gap = rest[: len(rest) - len(rest.lstrip())]
            ends.append(at := at + (gap.rfind("\n") + 1 or len(gap)))
        bounds = [0, *ends, len(self.text)] if cleaned else []
        token_ends = list(accumulate(self.token_lengths or ()))

        def span(start: int, end: int) -> tuple[int, int] | None:
            """The tokens that wrote any of these characters."""
            last = min(bisect.bisect_left(token_ends, end) + 1, len(token_ends))
            return (bisect.bisect(token_ends, start), last) if token_ends else None

        return [
            Step(self.text[start:end], step, span(start, end))
            for step, (start, end) in zip(cleaned, pairwise(bounds), strict=True)
        ]


@dataclass(frozen=True, kw_only=True)
class GradeRecord:
    """The verdict on one answer."""

    stage: str
    problem: Count
    seed: int
    sample: Count
    outcome: Outcome | None = None
    """The verdict, unless a failed answer was cut off or too long. None for a plan."""
    verdict: Literal["correct", "wrong", "no_answer", "timeout"]
    answer: str | None = None
    """What the grader read."""
    strict: bool | None = None
    base_verdict: str | None = None
    failure: str | None = None
    grader: str | None = None
    """A digest of the grader's code, limits and golds."""

    @property
    def key(self) -> tuple[str, int, int, int]:
        return self.stage, self.problem, self.seed, self.sample


@dataclass(frozen=True, kw_only=True)
class Timing:
    """The seconds that one problem took on its own."""

    problem: Count
    seconds: Annotated[float, Meta(gt=0)] | None = None
    """None for a problem or a batch that did not fit."""
    measure: str = "latency"
    k: Count = 1
    text: str | None = None
    device: str | None = None

    @property
    def key(self) -> tuple[str, int, int]:
        return self.measure, self.k, self.problem


Record = ProblemRecord | Answer | GradeRecord | Timing
