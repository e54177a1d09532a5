"""Which of a block's masked positions a pass fills."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dlmjax.errors import require, require_count
from dlmjax.kernels.arrays import ranks

Choice = Bool[Array, "block"]

_MAX_STEPS = 65_536


class Block(NamedTuple):
    """The active block of one rollout, as a fill rule sees it."""

    masked: Choice
    confidence: Float[Array, "block"]
    passes: Int[Array, ""]
    """How many passes this block has had before this one."""
    key: Array
    """The same in every pass of this block; fold in `passes` for fresh numbers."""

    def best(self, count: Int[Array, ""] | int) -> Choice:
        """Marks the `count` most confident masked positions. Ties go to the left."""
        return self.masked & (ranks(self.confidence, among=self.masked) < count)


class FillRule(Protocol):
    """Chooses the positions that a pass fills. It must be a frozen dataclass.

    If it chooses no masked position, the loop fills the best one.
    """

    def __call__(self, block: Block) -> Choice: ...


@dataclass(frozen=True)
class Threshold:
    """Fills every position at least this confident."""

    threshold: float

    traced = ("threshold",)

    def __post_init__(self) -> None:
        require(0 <= self.threshold <= 1, f"threshold must be from 0 to 1, not {self.threshold}")

    def __call__(self, block: Block) -> Choice:
        return block.confidence >= self.threshold


@dataclass(frozen=True)
class ThresholdOrQuota(Threshold):
    """Fills every position over the threshold, and no fewer than finish a block in `steps`."""

    steps: int

    traced = ("threshold",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("steps", self.steps, _MAX_STEPS)

    def __call__(self, block: Block) -> Choice:
        share, remainder = divmod(len(block.masked), self.steps)
        return (block.confidence > self.threshold) | block.best(share + (block.passes < remainder))


@dataclass(frozen=True)
class LeftmostThen:
    """Fills a block's first position alone in its first pass, then follows `rule`.

    Dream needs it with a cache: that position is predicted from outside every window.
    """

    rule: FillRule

    traced = ("rule",)

    def __call__(self, block: Block) -> Choice:
        return jnp.where(block.passes == 0, jnp.arange(len(block.masked)) == 0, self.rule(block))


@dataclass(frozen=True)
class Schedule(ABC):
    """Fills a block in a set number of steps. A step that fills nothing counts but runs no pass."""

    steps: int

    def __post_init__(self) -> None:
        require_count("steps", self.steps, _MAX_STEPS)

    @abstractmethod
    def due_steps(self, size: int, key: Array) -> Int[Array, "block"]:
        """Returns the step of a block's first fill, of its second, and so on."""

    def current_step(self, block: Block) -> Int[Array, ""]:
        """Returns the step that is due next, skipping those that fill nothing."""
        return self.due_steps(len(block.masked), block.key)[jnp.sum(~block.masked)]

    def __call__(self, block: Block) -> Choice:
        due = self.due_steps(len(block.masked), block.key)
        return block.best(jnp.sum(due == self.current_step(block)))


@dataclass(frozen=True)
class Quota(Schedule):
    """Fills equal shares, the remainder going to the first steps, as LLaDA does."""

    def due_steps(self, size: int, key: Array) -> Int[Array, "block"]:
        return jnp.asarray(np.sort(np.arange(size) % self.steps))


@dataclass(frozen=True)
class LinearSchedule(Schedule):
    """Fills as Dream does: as time falls from 1 to `eps`, each step takes its share of the rest."""

    eps: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.eps < 1, f"eps must be at least 0 and below 1, not {self.eps}")

    def counts(self, size: int) -> list[int]:
        """Returns how many positions each step fills."""
        counts = []
        for now, then in pairwise(self._times()[:-1]):
            counts.append(int(size * (1 - then / now)))
            size -= counts[-1]
        return [*counts, size]

    def due_steps(self, size: int, key: Array) -> Int[Array, "block"]:
        return jnp.asarray(np.repeat(np.arange(self.steps), self.counts(size)))

    def _times(self) -> np.ndarray:
        return np.linspace(1, self.eps, self.steps + 1)


@dataclass(frozen=True)
class RandomSchedule(LinearSchedule):
    """Fills each mask with the linear schedule's share as its chance: Dream's `origin`."""

    def due_steps(self, size: int, key: Array) -> Int[Array, "block"]:
        # A mask outlives step i with probability t(i + 1).
        fill_times = jax.random.uniform(key, (size, 1))
        return jnp.sort(jnp.sum(fill_times < self._times()[1:-1], axis=1))
