"""The host's side of decoding: between chunks it collects finished slots and refills them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from dlmjax.cost import Cost
from dlmjax.errors import DlmjaxError
from dlmjax.runtime.endings import Endings, Finish
from dlmjax.runtime.engine import Engine

Slot = tuple[int, ...]
"""A device, then a place on it."""


@dataclass(frozen=True)
class Generation:
    """One sample's text, tokens and cost."""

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
    length: int
    """The most new tokens."""
    key: np.ndarray
    pays_for_prompt: bool
    """Whether its cost includes the pass that the prompt's samples share."""


class Finished(NamedTuple):
    """A generation, with the index of its request and of its draw in that request."""

    request: int
    sample: int
    generation: Generation


class Slots(ABC):
    """A set of slots on each device, through which any number of jobs flow."""

    state: Any
    """The loop's state in NumPy arrays, indexed by slot."""

    def __init__(self, engine: Engine, endings: Endings, shape: tuple[int, ...]) -> None:
        self.engine = engine
        self.endings = endings
        self.jobs = np.full((engine.device_count, *shape), None, object)
        self._seconds = np.zeros(self.jobs.shape)
        self._computed = np.zeros(self.jobs.shape)

    def run(self) -> Iterator[list[Finished]]:
        """Runs all the jobs, and yields those that each chunk finishes."""
        self.refill()
        while self.state.live.any():
            self.advance()
            if self.state.non_finite.any():
                raise DlmjaxError(
                    f"{self.engine.name} gave non-finite logits or confidences in "
                    f"{self.engine.dtype}; its weights may be damaged"
                )
            if finished := list(self._collect()):
                yield finished
            self.refill()

    @abstractmethod
    def refill(self) -> None:
        """Gives waiting jobs to free slots."""

    @abstractmethod
    def advance(self) -> None:
        """Runs one chunk on the devices."""

    @abstractmethod
    def settled_ids(self, slot: Slot) -> list[int]:
        """Returns the new tokens that have no gap before them."""

    @abstractmethod
    def history(self, slot: Slot, kept: int, is_cut: bool) -> tuple[list[int], Cost]:
        """Returns the fill order and cost of `kept` tokens. Work past a cut was not needed."""

    def idle_state(self, kind: Callable[..., Any], **integer_shapes: tuple[int, ...]) -> Any:
        """Builds the state of empty slots, given the shapes of one slot's integer fields."""
        slots = self.jobs.shape
        return kind(
            **{name: np.zeros(slots + shape, np.int32) for name, shape in integer_shapes.items()},
            **{name: np.zeros(slots, bool) for name in ("live", "needs_check", "non_finite")},
            key=np.zeros((*slots, 2), np.uint32),
        )

    def occupy(self, slot: Slot, job: Job) -> None:
        self.jobs[slot] = job
        self.state.key[slot] = job.key
        self.state.live[slot] = True

    def charge(self, served: np.ndarray, seconds: float, positions: np.ndarray | int) -> None:
        """Shares each device's time and positions among the slots that it served."""
        places = tuple(range(1, served.ndim))
        shares = served / np.maximum(served.sum(axis=places, keepdims=True), 1)
        self._seconds += seconds * shares
        self._computed += (shares.T * positions).T

    def keep(self, rows: np.ndarray) -> None:
        """Drops all but these rows of each device's slots."""
        per_slot = self.state, self.jobs, self._seconds, self._computed
        kept = jax.tree.map(lambda field: take_rows(field, rows), per_slot)
        self.state, self.jobs, self._seconds, self._computed = kept

    def _collect(self) -> Iterator[Finished]:
        """Yields the jobs that have ended, by a stop string too, and frees their slots."""
        is_due = (~self.state.live | self.state.needs_check) & self.jobs.astype(bool)
        self.state.needs_check[:] = False
        for slot in map(tuple, np.argwhere(is_due).tolist()):
            ids = self.settled_ids(slot)
            ending = self.endings.find(ids)
            is_cut = self.endings.stop.early and ending.finish == "stop_string"
            if self.state.live[slot] and not is_cut:
                continue
            kept = ending.tokens if self.endings.stop.early else len(ids)
            fill_order, cost = self.history(slot, kept, is_cut)
            cost = replace(
                cost,
                computed_positions=float(self._computed[slot]),
                seconds=float(self._seconds[slot]),
            )
            job, self.jobs[slot], self.state.live[slot] = self.jobs[slot], None, False
            self._seconds[slot] = self._computed[slot] = 0
            generation = Generation(ending.text, ids[:kept], fill_order, ending.finish, cost)
            yield Finished(job.request, job.sample, generation)


def take_rows(field: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Takes each device's own rows. Those past the last are padding, and repeat it."""
    return field[np.arange(len(field))[:, None], np.minimum(rows, field.shape[1] - 1)]


def padded_rows(rows: Sequence[Sequence[int] | np.ndarray], size: int, slots: int) -> np.ndarray:
    """Pads each device's list to `size` with distinct numbers past the last slot."""
    padded = np.tile(slots + np.arange(size, dtype=np.int32), (len(rows), 1))
    for device, own in enumerate(rows):
        padded[device, : len(own)] = own
    return padded


def device_with_room(is_free: np.ndarray, wanted: int) -> tuple[int, list[int]] | None:
    """Returns the device with the most free rows, and `wanted` of them, if it has that many."""
    device = int(is_free.sum(axis=1).argmax())
    rows = np.flatnonzero(is_free[device])[:wanted].tolist()
    return (device, rows) if len(rows) == wanted else None


def split_requests(requests: Sequence[Sequence[Job]], size: int) -> list[Sequence[Job]]:
    """Splits each request's jobs into parts of at most `size`."""
    return [jobs[at : at + size] for jobs in requests for at in range(0, len(jobs), size)]
