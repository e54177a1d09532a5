"""What goes into the schedulers, and what comes out."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dlmjax.cost import Cost
from dlmjax.decoding.samplers import Pause, Sampler
from dlmjax.models.config import ModelConfig
from dlmjax.runtime.endings import Finish


class Progress(NamedTuple):
    """How far a paused rollout has come."""

    ids: np.ndarray
    """The new tokens that are final and have no gap before them."""
    log_probs: np.ndarray
    cost: Cost
    loop: Any = None
    """All else that its loop needs in order to go on."""


class Infill(NamedTuple):
    """A `Canvas` from its first blank on."""

    ids: np.ndarray
    is_blank: np.ndarray

    @property
    def inner_blanks(self) -> int:
        """How many blank tokens have given text after them. The text cannot end among those."""
        return int(self.is_blank[: np.flatnonzero(~self.is_blank).max(initial=0)].sum())


class Job(NamedTuple):
    """One sample of one prompt, from its start or from a pause."""

    request: int
    sample: int
    prompt: np.ndarray
    length: int
    """The most new tokens of the whole rollout, or else the length of its `infill`."""
    key: np.ndarray
    pays_for_prompt: bool
    """Whether its cost includes the pass that the prompt's samples share."""
    pause: Pause | None = None
    progress: Progress | None = None
    """None for a rollout that has not begun."""
    infill: Infill | None = None
    after: np.ndarray | None = None
    """Its request's `after`."""

    @property
    def written(self) -> int:
        """How many tokens it had at its last pause."""
        return len(self.progress.ids) if self.progress else 0

    @property
    def context(self) -> np.ndarray:
        """The prompt and those tokens."""
        return np.concatenate([self.prompt, self.progress.ids]) if self.progress else self.prompt

    @property
    def room(self) -> int:
        """The most tokens that an autoregressive sample writes before it ends or pauses."""
        left = self.length - self.written
        return min(left, self.pause.tokens or left) if self.pause else left


@dataclass(frozen=True, eq=False)
class RolloutState:
    """All that a paused rollout needs in order to go on. Resuming does not change it."""

    model: str
    config: ModelConfig
    sampler: Sampler
    job: Job


class Edit(NamedTuple):
    """A change to a position after it was first filled. None stands for the mask."""

    step: int
    position: int
    """Its index in `Generation.ids`."""
    old: int | None
    new: int | None


@dataclass(frozen=True)
class Generation:
    """One sample's text, tokens and cost, from the start of its rollout."""

    text: str | None
    """Up to the first end token or stop string, without it. None for a model with no tokenizer."""
    ids: list[int]
    """Up to and including the token that ends the text, or all of them without early stopping."""
    fill_order: list[int]
    """The step, counted from 0, that first filled each of `ids`' positions."""
    finish: Finish
    cost: Cost
    log_probs: list[float] = field(default_factory=list, compare=False)
    """Of each of `ids`, before temperature and filters, at the pass that wrote it."""
    edits: list[Edit] = field(default_factory=list)
    """What a revising rule changed after that, in order."""
    blanks: list[str] | None = None
    """For a `Canvas`, the text in each run of blanks. Together they are `text`."""
    state: RolloutState | None = field(default=None, compare=False, repr=False)
    """What `Model.resume` goes on from. Only a paused generation has it."""


class Finished(NamedTuple):
    """A generation, with the index of its request and of its draw in that request."""

    request: int
    sample: int
    generation: Generation
