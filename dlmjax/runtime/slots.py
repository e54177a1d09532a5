"""The host's side of decoding: between chunks it collects finished slots and refills them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from dlmjax.cost import Cost
from dlmjax.decoding.samplers import Sampler
from dlmjax.errors import DlmjaxError
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Finished, Generation, Job, Progress, RolloutState

Slot = tuple[int, ...]
"""A device, then a place on it."""


class Slots(ABC):
    """A set of slots on each device, through which any number of jobs flow."""

    state: Any
    """The loop's state in NumPy arrays, indexed by slot."""

    def __init__(
        self, engine: Engine, endings: Endings, sampler: Sampler, shape: tuple[int, ...]
    ) -> None:
        self.engine = engine
        self.sampler = sampler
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
    def settled(self, slot: Slot) -> tuple[np.ndarray, np.ndarray]:
        """Returns the final tokens with no gap before them, and their log-probabilities."""

    @abstractmethod
    def has_reached_count(self, slot: Slot) -> bool:
        """Says whether a slot has written the tokens or blocks that its pause allows."""

    @abstractmethod
    def history(self, slot: Slot, kept: int, is_cut: bool) -> tuple[list[int], Cost]:
        """Returns the fill order and cost of `kept` tokens. Work past a cut was not needed."""

    def save(self, slot: Slot, progress: Progress) -> Progress:
        """Adds to a paused rollout's progress what else its loop needs in order to go on."""
        return progress

    def complete(self, slot: Slot, generation: Generation, is_cut: bool) -> Generation:
        """Adds what only this loop knows to a slot's generation."""
        return generation

    def retire(self, slot: Slot, ids: np.ndarray) -> None:  # noqa: B027
        """Notes that a slot has ended or paused with these new tokens, before it is refilled."""

    def go_on(self, slot: Slot) -> None:
        """Lets a slot run again that waited at a token which completed no pause string."""
        self.state.live[slot], self.state.paused[slot] = True, False

    def idle_state(
        self, kind: Callable[..., Any], new_tokens: int, **integer_shapes: tuple[int, ...]
    ) -> Any:
        """Builds the state of empty slots, given the shapes of one slot's integer fields."""
        slots, flags = self.jobs.shape, ("live", "needs_check", "paused", "non_finite")
        return kind(
            **{name: np.zeros(slots + shape, np.int32) for name, shape in integer_shapes.items()},
            **{name: np.zeros(slots, bool) for name in flags},
            log_probs=np.zeros((*slots, new_tokens), np.float32),
            key=np.zeros((*slots, 2), np.uint32),
        )

    def on_each_device(self, numbers: list[np.float32]) -> list[np.ndarray]:
        """Repeats traced numbers, so that they can travel in one array with the state."""
        return [np.full(self.engine.device_count, number) for number in numbers]

    def occupy(self, slot: Slot, job: Job) -> None:
        self.jobs[slot] = job
        self.state.key[slot] = job.key
        self.state.live[slot], self.state.paused[slot] = True, False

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
        """Yields the jobs that have paused or ended, by a string too, and frees their slots."""
        is_due = (~self.state.live | self.state.needs_check) & self.jobs.astype(bool)
        self.state.needs_check[:] = False
        for slot in map(tuple, np.argwhere(is_due).tolist()):
            if generation := self._generation(slot):
                job, self.jobs[slot], self.state.live[slot] = self.jobs[slot], None, False
                self._seconds[slot] = self._computed[slot] = 0
                yield Finished(job.request, job.sample, generation)

    def _generation(self, slot: Slot) -> Generation | None:
        """Returns a slot's result, or None if it goes on."""
        job, (tokens, log_probs) = self.jobs[slot], self.settled(slot)
        ids = tokens.tolist()
        ending = self.endings.find(ids, job.infill.inner_blanks if job.infill else 0)
        is_cut = self.endings.stop.early and ending.finish == "stop_string"
        is_paused = self.state.paused[slot] and not is_cut
        if is_paused and not (
            self.has_reached_count(slot) or self.endings.has_pause_string(ids, job.written)
        ):
            self.go_on(slot)
        if self.state.live[slot] and not is_cut:
            return None
        kept = ending.tokens if self.endings.stop.early else len(ids)
        self.retire(slot, tokens[:kept])
        fill_order, cost = self.history(slot, kept, is_cut)
        earlier = job.progress.cost if job.progress else Cost()
        cost = replace(
            cost,
            computed_positions=earlier.computed_positions + float(self._computed[slot]),
            seconds=earlier.seconds + float(self._seconds[slot]),
        )
        generation = Generation(
            ending.text, ids[:kept], fill_order, ending.finish, cost, log_probs[:kept].tolist()
        )
        generation = self.complete(slot, generation, is_cut)
        if not is_paused:
            return generation
        job = job._replace(progress=self.save(slot, Progress(tokens, log_probs, cost)))
        state = RolloutState(self.engine.name, self.engine.config, self.sampler, job)
        return replace(generation, finish="paused", state=state)


def take_rows(field: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Takes each device's own rows. Those past the last are padding, and repeat it."""
    return field[np.arange(len(field))[:, None], np.minimum(rows, field.shape[1] - 1)]


def padded_rows(rows: Sequence[Sequence[int] | np.ndarray], size: int, slots: int) -> np.ndarray:
    """Pads each device's list to `size` with distinct numbers past the last slot."""
    padded = np.tile(slots + np.arange(size, dtype=np.int32), (len(rows), 1))
    for device, own in enumerate(rows):
        padded[device, : len(own)] = own
    return padded


def only_row(slot: Slot, devices: int, slots: int) -> np.ndarray:
    """Returns one row for each device: the slot's on its own, and padding on the others."""
    return padded_rows([slot[1:] if at == slot[0] else () for at in range(devices)], 1, slots)


def device_with_room(is_free: np.ndarray, wanted: int) -> tuple[int, list[int]] | None:
    """Returns the device with the most free rows, and `wanted` of them, if it has that many."""
    device = int(is_free.sum(axis=1).argmax())
    rows = np.flatnonzero(is_free[device])[:wanted].tolist()
    return (device, rows) if len(rows) == wanted else None


def split_requests(requests: Sequence[Sequence[Job]], size: int) -> list[Sequence[Job]]:
    """Splits each request's jobs into parts of at most `size`."""
    return [jobs[at : at + size] for jobs in requests for at in range(0, len(jobs), size)]
