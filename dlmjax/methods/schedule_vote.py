"""A vote over block lengths, as in HEX: each is another order in which to fill the canvas."""

import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Self

from dlmjax.decoding.fill_rules import FillRule, LeftmostThen, Quota
from dlmjax.decoding.samplers import Diffusion, Sampler
from dlmjax.errors import require, require_count
from dlmjax.methods.attempt import Attempt
from dlmjax.methods.method import Method, ModelName
from dlmjax.methods.sample import Sample
from dlmjax.methods.search import require_diffusion
from dlmjax.methods.setup import Setup
from dlmjax.methods.vote import Vote
from dlmjax.runs.records import Answer, Move
from dlmjax.tasks.wording import Template

BLOCK_LENGTHS = (8, 16, 32, 64, 128)
_TOKENS_PER_PASS = 2


@dataclass(frozen=True)
class Schedules(Sample):
    """One rollout for each of the `samples` shortest block lengths that divide the canvas."""

    def prepared(self, setup: Setup) -> Self:
        require_diffusion(setup, self.model)
        one = Sample(self.model, self.sampler, prompt=self.prompt).prepared(setup)
        assert one.sampler
        length = one.sampler.length
        dividing = sum(length % block == 0 for block in BLOCK_LENGTHS)
        require(dividing, f"length must be a multiple of {BLOCK_LENGTHS[0]}, not {length}")
        samples = min(self.samples, dividing)
        return replace(self, sampler=one.sampler, prompt=one.prompt, samples=samples)

    async def answer(self, attempt: Attempt) -> Answer:
        assert isinstance(self.sampler, Diffusion)
        block = BLOCK_LENGTHS[attempt.sample]
        fill: FillRule = Quota(block // _TOKENS_PER_PASS)
        if isinstance(self.sampler.fill, LeftmostThen):  # Dream needs it with a cache.
            fill = LeftmostThen(fill)
        sampler = replace(self.sampler, block_length=block, fill=fill)
        [answer] = await attempt.generate(self.model, self.prompt, sampler)
        return replace(answer, moves=[Move(0, answer.text, "finished", by=f"blocks of {block}")])

    @property
    def pool_name(self) -> str:
        return f"{self.samples} block length{'s' * (self.samples > 1)}"


@dataclass(frozen=True)
class ScheduleVote(Vote):
    """Picks the commonest answer of one rollout for each block length, at two tokens a pass."""

    rollouts: Method = field(init=False, repr=False)
    k: None = field(default=None, init=False, repr=False)
    weighted: bool = field(default=False, init=False, repr=False)

    model: ModelName = field()
    _: KW_ONLY
    sampler: Sampler | None = None
    """By default the family's own, greedy. Its block length and fill rule are replaced."""
    schedules: int = len(BLOCK_LENGTHS)
    """The most block lengths, from the shortest up."""
    prompt: str | Template = "alone"

    size_field = "schedules"

    def __post_init__(self) -> None:
        require_count("schedules", self.schedules)
        pool = Schedules(self.model, self.sampler, self.schedules, self.prompt)
        object.__setattr__(self, "rollouts", pool)

    def prepared(self, setup: Setup) -> Self:
        assert isinstance(self.rollouts, Schedules)
        method = copy.copy(super().prepared(setup))  # `replace` would make an unprepared pool.
        object.__setattr__(method, "schedules", self.rollouts.samples)
        return method
