"""Schedules diffusion rollouts: each chunk is one kind of pass, for the slots that need it."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dlmjax.cost import Cost
from dlmjax.decoding import diffusion
from dlmjax.decoding.diffusion import GIVEN, UNFILLED, ChunkInput, ChunkOutput, Pass, Rollout
from dlmjax.decoding.packed_state import PackedState, pack
from dlmjax.decoding.samplers import Diffusion, Stop
from dlmjax.runtime import ledger
from dlmjax.runtime.diffusion_passes import PassPlanner, PlannedPass
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.programs import Call, Program
from dlmjax.runtime.slots import (
    Finished,
    Job,
    Slot,
    Slots,
    device_with_room,
    padded_rows,
    split_requests,
)

_CHUNK = Program(diffusion.run_chunk, shared=2, donates=True, prefers_cublas=True)


class _QueuedChunk(NamedTuple):
    """A chunk that has been sent to the devices, and whose result has not been fetched."""

    plan: PlannedPass
    served: np.ndarray
    result: ChunkOutput
    seconds: Future[float]


class DiffusionSlots(Slots):
    """Runs rollouts that are each at their own block, in the passes that `PassPlanner` chooses."""

    def __init__(
        self,
        engine: Engine,
        endings: Endings,
        sampler: Diffusion,
        requests: Sequence[Sequence[Job]],
        batch_size: int | None,
    ) -> None:
        # Stops reach the device as token roles, so they need not cause a compilation.
        self._sampler = replace(sampler, stop=Stop())
        self._planner = planner = PassPlanner(engine, sampler, requests, batch_size)
        self._waiting = deque(split_requests(requests, planner.copies))
        self._unstarted: list[deque[list[int]]] = [deque() for _ in range(engine.device_count)]
        super().__init__(engine, endings, (planner.slots,))
        self.state = self.idle_state(
            Rollout,
            canvas=(planner.capacity,),
            prompt_length=(),
            filled_at=(sampler.span,),
            passes=(),
            block_passes=(),
        )
        shapes = engine.cache_shapes(planner.slots, planner.capacity, engine.config.kv_heads)
        self._cache = [] if sampler.cache == "none" else engine.allocate(shapes)
        self._last: Any = engine.programs.shard_rows(
            pack((self.state, np.zeros(len(self.jobs), np.int32)))
        )
        self._in_flight: deque[_QueuedChunk] = deque()

    def run(self) -> Iterator[list[Finished]]:
        yield from super().run()
        # A chunk that was queued in vain would run into the next call's time and memory.
        wait([chunk.seconds for chunk in self._in_flight])

    def refill(self) -> None:
        while self._waiting and (room := device_with_room(~self.state.live, len(self._waiting[0]))):
            device, rows = room
            for row, job in zip(rows, self._waiting.popleft(), strict=True):
                self._start((device, row), job)
            if self._planner.copies > 1:
                self._unstarted[device].append(rows)

    def advance(self) -> None:
        """Keeps a chunk queued behind the running one, so that the devices need not wait."""
        while len(self._in_flight) < 2 and (plan := self._choose()):
            self._send(plan)
        self._receive()

    def settled_ids(self, slot: Slot) -> list[int]:
        start = self.state.prompt_length[slot]
        settled = np.logical_and.accumulate(self._fill_order(slot) != UNFILLED).sum()
        return self.state.canvas[slot][start : start + settled].tolist()

    def history(self, slot: Slot, kept: int, is_cut: bool) -> tuple[list[int], Cost]:
        job, steps = self.jobs[slot], self.state.filled_at[slot]
        order = self._fill_order(slot)[:kept]
        needed = np.where(steps <= order.max(), steps, UNFILLED) if is_cut else steps
        config, prompt = self.engine.config, len(job.prompt)
        cost = ledger.diffusion_cost(config, self._sampler, prompt, needed, job.pays_for_prompt)
        return order.tolist(), cost

    def _fill_order(self, slot: Slot) -> np.ndarray:
        """Returns the step that filled each of a slot's new positions, or UNFILLED."""
        prompt = self.state.prompt_length[slot]
        first = prompt - self._sampler.origin(prompt)
        return self.state.filled_at[slot][first : first + self._sampler.length]

    def _start(self, slot: Slot, job: Job) -> None:
        """Gives a slot a job's prompt and a canvas of masks."""
        state, sampler, prompt = self.state, self._sampler, len(job.prompt)
        self.occupy(slot, job)
        for chunk in self._in_flight:
            chunk.served[slot] = False
        state.canvas[slot] = self.engine.config.mask_id
        state.canvas[slot][:prompt] = job.prompt
        state.prompt_length[slot] = prompt
        positions = sampler.origin(prompt) + np.arange(sampler.span)
        is_open = (prompt <= positions) & (positions < sampler.end(prompt))
        state.filled_at[slot] = np.where(is_open, UNFILLED, GIVEN)
        state.passes[slot] = state.block_passes[slot] = 0

    def _choose(self) -> PlannedPass | None:
        """Returns the next pass: a new prompt's first, or else the most efficient."""
        if any(self._unstarted):
            starting = [waiting.popleft() if waiting else [] for waiting in self._unstarted]
            return self._planner.first(self.state, starting)
        running = self._in_flight[0].plan.shape if self._in_flight else None
        return self._planner.best(self.state, running, self._in_flight_slots())

    def _in_flight_slots(self) -> np.ndarray:
        """Returns the slots that a queued chunk is changing, and that still have the same job."""
        slots = np.zeros_like(self.state.live)
        for chunk in self._in_flight:
            slots |= chunk.served & self.state.live
        return slots

    def _send(self, plan: PlannedPass) -> None:
        """Queues a chunk on the devices, without waiting for it."""
        given = self._chunk_input(plan)

        def related_calls() -> Iterator[Call]:
            for shape, size in self._planner.related_passes(plan):
                in_place = size == self._planner.slots and self._planner.may_run_in_place(shape)
                rows = None if in_place else padded_rows([()] * self.engine.device_count, size, 0)
                yield self._call(shape, pack(given._replace(rows=rows)))

        call = self._call(plan.shape, pack(given))
        (self._last, self._cache), seconds = self.engine.programs.start_timed(call, related_calls)
        self._in_flight.append(_QueuedChunk(plan, given.is_served, self._last, seconds))

    def _receive(self) -> None:
        """Waits for the oldest chunk, and takes over the state of the slots that it served."""
        plan, served, result, seconds = self._in_flight.popleft()
        rollouts, passes = self.engine.programs.fetch(result).unpack()
        served = served & self.state.live
        for field, advanced in zip(self.state, rollouts, strict=True):
            field[served] = advanced[served]
        canvases = 1 if plan.shape.kind == "first" else plan.size
        canvases *= 2 if self._sampler.guidance else 1
        self.charge(served, seconds.result(), passes * canvases * plan.shape.width)

    def _chunk_input(self, plan: PlannedPass) -> ChunkInput:
        count, served = self._planner.slots, np.zeros_like(self.state.live)
        for device, own in enumerate(plan.rows):
            served[device, own] = True
        in_place = plan.size == count and self._planner.may_run_in_place(plan.shape)
        if plan.shape.kind == "full" and self._sampler.cache != "none":
            in_place &= bool(np.all(served == self.state.live))  # It rewrites every slot's cache.
        rows = None if in_place else padded_rows(plan.rows, plan.size, count)
        return ChunkInput(self.state, ~self._in_flight_slots(), served, rows)

    def _call(self, shape: Pass, given: PackedState[ChunkInput]) -> Call:
        engine = self.engine
        arrays = engine.weights, self.endings.roles, self._cache, self._last, given
        return _CHUNK(*arrays, config=engine.config, sampler=self._sampler, shape=shape)
