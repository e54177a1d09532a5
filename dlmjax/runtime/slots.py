"""The host's side of decoding: between chunks it collects finished slots and refills them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dlmjax.errors import DlmjaxError
from dlmjax.models.attention import Cache, KeysValues
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights
from dlmjax.runtime.endings import Endings, Finish
from dlmjax.runtime.ledger import Cost
from dlmjax.runtime.programs import Programs


@dataclass(frozen=True)
class Generation:
    text: str | None
    """Up to the first end token or stop string, without it. None for a model with no tokenizer."""
    ids: list[int]
    """Up to and including the token that ends the text, or all of them without early stopping."""
    fill_order: list[int]
    """The step, counted from 0, that wrote each of `ids`."""
    finish: Finish
    cost: Cost


class Job(NamedTuple):
    """One sample of one prompt."""

    request: int
    sample: int
    prompt: np.ndarray
    key: np.ndarray


class Engine(NamedTuple):
    """What slots need of a loaded model."""

    name: str
    config: ModelConfig
    dtype: str
    weights: Weights
    programs: Programs

    def empty_cache(self, *shape: int) -> Cache:
        shape = (*shape, self.config.head_width)
        return _empty_cache(self.config.layers, shape, self.dtype)


class Slots(ABC):
    """A fixed set of slots, through which any number of jobs flow."""

    state: Any
    """The loop's state, a NumPy row a slot."""

    def __init__(self, engine: Engine, endings: Endings, count: int, stops_early: bool) -> None:
        self.engine = engine
        self.endings = endings
        self.jobs: list[Job | None] = [None] * count
        self._stops_early = stops_early
        self._seconds = np.zeros(count)
        self._computed = np.zeros(count)

    def run(self) -> Iterator[tuple[Job, Generation]]:
        self.refill()
        while self.state.live.any():
            self.advance()
            if self.state.non_finite.any():
                raise DlmjaxError(
                    f"{self.engine.name} gave non-finite logits or confidences in "
                    f"{self.engine.dtype}; its weights may be damaged"
                )
            yield from self._collect()
            self.refill()

    @abstractmethod
    def refill(self) -> None:
        """Gives waiting jobs to free slots."""

    @abstractmethod
    def advance(self) -> None:
        """Runs one chunk on the device."""

    @abstractmethod
    def settled_ids(self, slot: int) -> list[int]:
        """The new tokens that have no gap before them."""

    @abstractmethod
    def history(self, slot: int, job: Job, kept: int) -> tuple[list[int], Cost]:
        """The fill order and the cost of the first `kept` tokens."""

    def idle_state(self, kind: Callable[..., Any], **integer_shapes: tuple[int, ...]) -> Any:
        count = len(self.jobs)
        return kind(
            **{name: np.zeros((count, *shape), np.int32) for name, shape in integer_shapes.items()},
            **{name: np.zeros(count, bool) for name in ("live", "needs_check", "non_finite")},
            key=np.zeros((count, 2), np.uint32),
        )

    def occupy(self, slot: int, job: Job) -> None:
        self.jobs[slot] = job
        self.state.key[slot] = job.key
        self.state.live[slot] = True

    def charge(self, slots: np.ndarray, seconds: float, positions: int) -> None:
        self._seconds[slots] += seconds / len(slots)
        self._computed[slots] += positions / len(slots)

    def _collect(self) -> Iterator[tuple[Job, Generation]]:
        for slot in np.flatnonzero(~self.state.live | self.state.needs_check).tolist():
            self.state.needs_check[slot] = False
            job = self.jobs[slot]
            if job is None:
                continue
            ids = self.settled_ids(slot)
            ending = self.endings.find(ids)
            if self.state.live[slot] and ending.finish == "length":
                continue
            kept = ending.tokens if self._stops_early else len(ids)
            fill_order, cost = self.history(slot, job, kept)
            cost = replace(
                cost,
                computed_positions=float(self._computed[slot]),
                seconds=float(self._seconds[slot]),
            )
            self.jobs[slot], self.state.live[slot] = None, False
            self._seconds[slot] = self._computed[slot] = 0
            yield job, Generation(ending.text, ids[:kept], fill_order, ending.finish, cost)


def padded_rows(rows: np.ndarray, size: int, slots: int) -> np.ndarray:
    """Pads a list of slots to `size` with distinct numbers past the last slot."""
    return np.concatenate([rows, slots + np.arange(size - len(rows))]).astype(np.int32)


@jax.jit(static_argnums=(0, 1, 2))
def _empty_cache(layers: int, shape: tuple[int, ...], dtype: str) -> Cache:
    return [KeysValues(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype)) for _ in range(layers)]
