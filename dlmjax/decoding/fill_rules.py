"""Which of a block's masked positions a pass fills."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dlmjax.errors import require, require_count, require_type
from dlmjax.kernels.arrays import ceil_div, ranks

Choice = Bool[Array, "block"]

MAX_STEPS = 65_536


class Block(NamedTuple):
    """The active block of one rollout, as a fill rule sees it. Unread fields cost nothing."""

    masked: Choice
    confidence: Float[Array, "block"]
    """Of the token proposed at each position, masked or not."""
    passes: Int[Array, ""]
    """How many passes this block has had before this one."""
    key: Array
    """The same in every pass of this block; fold in `passes` for fresh numbers."""
    tokens: Any = None
    """The ids that the block holds before this pass."""
    proposed: Any = None
    """The id that this pass drew for each position."""
    given: Any = None
    """Marks the positions that never change: the prompt, a canvas's own text, and padding."""
    logits: Any = None
    """The model's own output, [block, vocabulary]."""
    next_logits: Any = None
    """The same for the next block, if the rule `looks_ahead`. The last block's are arbitrary."""
    blanks: Any = None
    """For a `Canvas`, how many positions a schedule spreads over its steps. None is all."""
    blocks: Any = None
    """For an `uneven` sampler, how many blocks the rollout has, those without masks included."""

    def best(self, count: Int[Array, ""] | int) -> Choice:
        """Marks the `count` most confident masked positions. Ties go to the left."""
        return self.masked & (ranks(self.confidence, among=self.masked) < count)

    def quota(self, steps: int) -> Int[Array, ""]:
        """Returns this pass's share if `steps` passes fill the block, the first taking the rest."""
        share, remainder = divmod(len(self.masked) if self.blanks is None else self.blanks, steps)
        return share + (self.passes < remainder)


class FillRule(Protocol):
    """Chooses the positions that a pass fills. It must be a frozen dataclass.

    If it chooses no masked position, the loop fills the best one. It cannot change a filled
    position; a `stateful_rules.RevisingRule` can.
    """

    def __call__(self, block: Block) -> Choice: ...


@dataclass(frozen=True)
class OneAtATime:
    """Fills the most confident position."""

    def __call__(self, block: Block) -> Choice:
        return block.best(1)


@dataclass(frozen=True)
class Threshold:
    """Fills every position at least this confident."""

    threshold: float

    traced = ("threshold",)

    def __post_init__(self) -> None:
        require_probability("threshold", self.threshold)

    def __call__(self, block: Block) -> Choice:
        return block.confidence >= self.threshold


@dataclass(frozen=True)
class ThresholdOrQuota(Threshold):
    """Fills every position over the threshold, and no fewer than finish a block in `steps`."""

    steps: int

    traced = ("threshold",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("steps", self.steps, MAX_STEPS)

    def __call__(self, block: Block) -> Choice:
        return (block.confidence > self.threshold) | block.best(block.quota(self.steps))


@dataclass(frozen=True)
class Factor:
    """Fills the best n while the nth's confidence is at least 1 - factor / (n + 1): Fast-dLLM's.

    As in its authors' code, the last mask is filled too if it alone fails.
    """

    factor: float

    traced = ("factor",)

    def __post_init__(self) -> None:
        require_type("factor", self.factor, Real)
        require(0 < self.factor < math.inf, f"factor must be above 0, not {self.factor}")

    def __call__(self, block: Block) -> Choice:
        place, masks = ranks(block.confidence, among=block.masked) + 1, block.masked.sum()
        fails = block.masked & (block.confidence < 1 - self.factor / (place + 1))
        is_tested = (place > 1) & (place < masks)
        return place < jnp.min(place, where=fails & is_tested, initial=len(place) + 1)


@dataclass(frozen=True)
class EntropyBounded:
    """Fills masks by rising entropy while their sum, less its largest term, is at most `bound`.

    The entropy is that of the model's own distribution, before temperature and filters.
    """

    bound: float = 0.1

    traced = ("bound",)

    def __post_init__(self) -> None:
        require(
            0 <= self.bound < math.inf, f"the entropy bound must be 0 or more, not {self.bound}"
        )

    def __call__(self, block: Block) -> Choice:
        log_probs = jax.nn.log_softmax(block.logits)
        entropy = -jnp.sum(jnp.exp(log_probs) * log_probs, axis=1)
        place = ranks(-entropy, among=block.masked)
        is_before = block.masked & (place < place[:, None])
        return jnp.sum(entropy * is_before, axis=1) <= self.bound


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
class RoundedShares:
    """Fills a block's masks over its steps left, rounded, as dllm's MDLM sampler does.

    The blocks share `steps` equally, rounded up. A step that fills nothing is not counted.
    """

    steps: int

    def __post_init__(self) -> None:
        require_count("steps", self.steps, MAX_STEPS)

    @staticmethod
    def counts(size: int, steps: int) -> np.ndarray:
        """Returns how many positions each pass fills, with a row for 0 to `size` masks."""
        masks, counts = np.arange(size + 1), np.zeros((size + 1, steps), np.int32)
        # The authors' own arithmetic, since float32 decides which way a half is rounded.
        times = 1 - (1 - np.arange(steps, -1, -1, dtype=np.float32) / np.float32(steps))
        for step, (now, then) in enumerate(pairwise(times)):
            counts[:, step] = np.round(masks * (1 - float(then / now)))
            masks -= counts[:, step]
        return np.take_along_axis(counts, np.argsort(counts == 0, axis=1, kind="stable"), axis=1)

    def __call__(self, block: Block) -> Choice:
        require(block.blocks is not None, "RoundedShares needs a sampler with uneven=True")
        size = len(block.masked)
        # From a step a position on, every pass fills one.
        steps = jnp.minimum(ceil_div(self.steps, block.blocks), size)
        possible = [block.blocks] if isinstance(block.blocks, int) else range(1, self.steps + 1)
        options = sorted({min(ceil_div(self.steps, blocks), size) for blocks in possible})
        table = np.zeros((len(options), size + 1, options[-1]), np.int32)
        for counts, option in zip(table, options, strict=True):
            counts[:, :option] = self.counts(size, option)
        place = jnp.sum(np.array(options) < steps), jnp.sum(~block.given), block.passes
        return block.best(jnp.asarray(table)[place])


@dataclass(frozen=True)
class Schedule(ABC):
    """Fills a block in a set number of steps. A step that fills nothing counts but runs no pass."""

    steps: int

    def __post_init__(self) -> None:
        require_count("steps", self.steps, MAX_STEPS)

    @abstractmethod
    def due_steps(self, size: int, key: Array) -> Any:
        """Returns the step of a block's first fill, of its second, and so on."""

    def due_steps_of(self, blanks: Int[Array, ""], size: int, key: Array) -> Int[Array, "block"]:
        """Does the same for a block with only this many blanks, and pads with `steps`."""
        table = np.full((size + 1, size), self.steps, np.int32)
        for count in range(1, size + 1):
            table[count, :count] = self.due_steps(count, key)
        return jnp.asarray(table)[blanks]

    def current_step(self, block: Block) -> Int[Array, ""]:
        """Returns the step that is due next, skipping those that fill nothing."""
        blanks = len(block.masked) if block.blanks is None else block.blanks
        return self._due(block)[blanks - block.masked.sum()]

    def __call__(self, block: Block) -> Choice:
        return block.best(jnp.sum(self._due(block) == self.current_step(block)))

    def _due(self, block: Block) -> Int[Array, "block"]:
        if block.blanks is None:
            return jnp.asarray(self.due_steps(len(block.masked), block.key))
        return self.due_steps_of(block.blanks, len(block.masked), block.key)


@dataclass(frozen=True)
class Quota(Schedule):
    """Fills equal shares, the remainder going to the first steps, as LLaDA does."""

    def due_steps(self, size: int, key: Array) -> Any:
        return np.sort(np.arange(size) % self.steps)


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

    def due_steps(self, size: int, key: Array) -> Any:
        return np.repeat(np.arange(self.steps), self.counts(size))

    def _times(self) -> np.ndarray:
        return np.linspace(1, self.eps, self.steps + 1)


@dataclass(frozen=True)
class RandomSchedule(LinearSchedule):
    """Fills each mask with the linear schedule's share as its chance: Dream's `origin`."""

    def due_steps(self, size: int, key: Array) -> Int[Array, "block"]:
        return self.due_steps_of(jnp.int32(size), size, key)

    def due_steps_of(self, blanks: Int[Array, ""], size: int, key: Array) -> Int[Array, "block"]:
        # A mask outlives step i with probability t(i + 1).
        fill_times = jax.random.uniform(key, (size, 1))
        steps = jnp.sum(fill_times < self._times()[1:-1], axis=1)
        return jnp.sort(jnp.where(jnp.arange(size) < blanks, steps, self.steps))


def require_probability(name: str, value: float) -> None:
    require(0 <= value <= 1, f"{name} must be from 0 to 1, not {value}")
