"""Fill rules that carry state from pass to pass, and those that also mask or rewrite tokens."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dlmjax.decoding.fill_rules import MAX_STEPS, Block, Choice, require_probability
from dlmjax.errors import require, require_count

# What KLASS's authors add to a probability before they take its logarithm.
_KL_EPSILON = 1e-12


class StatefulRule(ABC):
    """A fill rule with a state: a tree of arrays that lasts a whole rollout, pauses included.

    A subclass must be a frozen dataclass.
    """

    looks_ahead: ClassVar[bool] = False
    """Whether it reads `Block.next_logits`, which doubles the work of the model's head."""

    def start(self, block: Block) -> Any:
        """Returns the state before a rollout's first pass."""
        return None

    @abstractmethod
    def __call__(self, block: Block, state: Any) -> tuple[Any, Any]:
        """Returns the positions to fill, as any fill rule does, and the next state."""


class Revision(NamedTuple):
    """What a revising rule does in one pass. Given text never changes, whatever it says."""

    write: Choice
    """The positions that take their proposed token, whether or not they are masked."""
    mask: Choice | bool = False
    """The positions that are masked after this pass. It overrides `write`."""
    done: Bool[Array, ""] | bool = True
    """Whether the block may end with this pass. It ends only if it has no masks."""


class RevisingRule(StatefulRule):
    """A stateful rule that may mask or rewrite the active block's tokens, or write none."""

    def max_passes(self, size: int) -> int:
        """Returns the cap on a block's passes. The last one fills every mask that is left."""
        return 4 * size

    @abstractmethod
    def __call__(self, block: Block, state: Any) -> tuple[Revision, Any]:
        """Returns what to change, and the next state."""


class _Stability(NamedTuple):
    probabilities: Float[Array, "2 block vocab"]
    """The last pass's, for its block and for the next."""
    stable_passes: Int[Array, "block"]
    """For how many passes in a row each position's distribution has hardly moved."""


@dataclass(frozen=True)
class Klass(StatefulRule):
    """Fills the confident positions whose distribution has stopped moving, or else a quota: KLASS.

    It has stopped once its KL divergence from the pass before has been under `kl_threshold` for
    `history_length` passes of this block.
    """

    threshold: float
    kl_threshold: float
    history_length: int
    steps: int
    """The quota is what would fill a block in this many passes."""

    looks_ahead = True
    traced = ("threshold", "kl_threshold")

    def __post_init__(self) -> None:
        require_probability("threshold", self.threshold)
        require(
            0 <= self.kl_threshold < math.inf,
            f"kl_threshold must be 0 or more, not {self.kl_threshold}",
        )
        require_count("history_length", self.history_length, MAX_STEPS)
        require_count("steps", self.steps, MAX_STEPS)

    def start(self, block: Block) -> _Stability:
        return _Stability(jnp.zeros((2, *block.logits.shape)), jnp.zeros_like(block.tokens))

    def __call__(self, block: Block, state: _Stability) -> tuple[Choice, _Stability]:
        probabilities = jax.nn.softmax(jnp.stack([block.logits, block.next_logits]))
        is_opening = block.passes == 0
        now, before = probabilities[0], state.probabilities[is_opening.astype(int)]
        ratios = jnp.log(now + _KL_EPSILON) - jnp.log(before + _KL_EPSILON)
        is_stable = jnp.sum(now * ratios, axis=1) < self.kl_threshold
        stable_passes = is_stable * (jnp.where(is_opening, 0, state.stable_passes) + 1)
        is_confident = block.masked & (block.confidence > self.threshold)
        ready = is_confident & (stable_passes >= self.history_length)
        chosen = jnp.where(ready.any(), ready, block.best(block.quota(self.steps)))
        return chosen, _Stability(probabilities, stable_passes)


@dataclass(frozen=True)
class Editing(RevisingRule):
    """Fills masks over `threshold` and rewrites tokens over `editing_threshold`, as LLaDA 2.1 does.

    A full block gets up to `max_post_steps` more passes, and ends after one that edits nothing.
    """

    threshold: float
    editing_threshold: float
    max_post_steps: int = 16
    num_to_transfer: int = 1
    """The fewest masks that a pass fills."""

    traced = ("threshold", "editing_threshold")

    def __post_init__(self) -> None:
        require_probability("threshold", self.threshold)
        require_probability("editing_threshold", self.editing_threshold)
        require(
            isinstance(self.max_post_steps, Integral) and 0 <= self.max_post_steps <= MAX_STEPS,
            f"max_post_steps must be from 0 to {MAX_STEPS:,}, not {self.max_post_steps!r}",
        )
        require_count("num_to_transfer", self.num_to_transfer, MAX_STEPS)

    def max_passes(self, size: int) -> int:
        return size + self.max_post_steps

    def start(self, block: Block) -> Int[Array, ""]:
        return jnp.int32(0)

    def __call__(self, block: Block, state: Int[Array, ""]) -> tuple[Revision, Int[Array, ""]]:
        is_confident = block.masked & (block.confidence > self.threshold)
        fills = is_confident | block.best(self.num_to_transfer)
        differs = ~block.masked & ~block.given & (block.proposed != block.tokens)
        edits = differs & (block.confidence > self.editing_threshold)
        is_post_pass = ~block.masked.any()
        post_passes = jnp.where(is_post_pass, state + 1, 0)
        done = (is_post_pass & ~edits.any()) | (post_passes >= self.max_post_steps)
        return Revision(fills | edits, done=done), post_passes
