"""Schedules diffusion rollouts: each chunk is one kind of pass, for the slots that need it."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from dlmjax.cost import Cost
from dlmjax.decoding import diffusion, tracing
from dlmjax.decoding.diffusion import GIVEN, UNFILLED, ChunkInput, ChunkOutput, Pass, Rollout
from dlmjax.decoding.packed_state import PackedState, pack
from dlmjax.decoding.samplers import Diffusion, Stop
from dlmjax.runtime import ledger
from dlmjax.runtime.diffusion_layout import lay_out
from dlmjax.runtime.diffusion_passes import PassPlanner, PlannedPass
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Finished, Job, Progress
from dlmjax.runtime.programs import Call, Program
from dlmjax.runtime.slots import (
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
        self._sampler = sampler
        self._template, self._numbers = tracing.split(replace(sampler, stop=Stop()))
        layout = lay_out(engine, sampler, requests, batch_size, self._template)
        self._planner = planner = PassPlanner(engine, sampler, requests, layout)
        self._waiting = deque(split_requests(requests, planner.copies))
        self._unstarted: list[deque[list[int]]] = [deque() for _ in range(engine.device_count)]
        super().__init__(engine, endings, sampler, (planner.slots,))
        counts = dict.fromkeys(
            ("prompt_length", "settled", "pause_at", "passes", "block_passes"), ()
        )
        shapes_by_field = {"canvas": (planner.capacity,), "filled_at": (sampler.span,), **counts}
        state = self.idle_state(Rollout, sampler.span, opening_key=(2,), **shapes_by_field)
        self.state = state._replace(opening_key=state.key.copy())
        self._has_cache = np.zeros_like(state.live)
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

    def settled(self, slot: Slot) -> tuple[np.ndarray, np.ndarray]:
        offsets = self._offsets(slot)
        offsets = offsets[offsets < self.state.settled[slot]]
        origin = self._sampler.origin(self.state.prompt_length[slot])
        return self.state.canvas[slot][origin + offsets], self.state.log_probs[slot][offsets]

    def has_reached_count(self, slot: Slot) -> bool:
        return self.state.settled[slot] >= self.state.pause_at[slot]

    def save(self, slot: Slot, progress: Progress) -> Progress:
        rollout = jax.tree.map(lambda field: field[slot].copy(), self.state)
        end = self._sampler.end(rollout.prompt_length)
        return progress._replace(loop=rollout._replace(canvas=rollout.canvas[:end]))

    def go_on(self, slot: Slot) -> None:
        super().go_on(slot)
        for chunk in self._in_flight:
            # A pass that was queued to open its next block rewrites its cache.
            if chunk.served[slot] and chunk.plan.shape.kind != "window":
                self._has_cache[slot] = False
            chunk.served[slot] = False

    def history(self, slot: Slot, kept: int, is_cut: bool) -> tuple[list[int], Cost]:
        job, steps = self.jobs[slot], self.state.filled_at[slot]
        order = steps[self._offsets(slot)[:kept]]
        needed = np.where(steps <= order.max(), steps, UNFILLED) if is_cut else steps
        config, prompt = self.engine.config, len(job.prompt)
        cost = ledger.diffusion_cost(config, self._sampler, prompt, needed, job.pays_for_prompt)
        return order.tolist(), cost

    def _offsets(self, slot: Slot) -> np.ndarray:
        """Returns where a slot's new tokens lie, counted from its first block."""
        return np.flatnonzero(self.state.filled_at[slot] != GIVEN)[: self.jobs[slot].length]

    def _start(self, slot: Slot, job: Job) -> None:
        """Gives a slot a job's prompt and a canvas of masks, or else its paused rollout."""
        state, sampler, prompt = self.state, self._sampler, len(job.prompt)
        for chunk in self._in_flight:
            chunk.served[slot] = False
        self._has_cache[slot] = False
        state.canvas[slot] = self.engine.config.mask_id
        if job.progress:
            saved = job.progress.loop
            state.canvas[slot][: len(saved.canvas)] = saved.canvas
            for field, value in zip(state[1:], saved[1:], strict=True):
                field[slot] = value
        else:
            state.canvas[slot][:prompt] = job.prompt
            state.prompt_length[slot] = prompt
            positions = sampler.origin(prompt) + np.arange(sampler.span)
            is_open = (prompt <= positions) & (positions < sampler.end(prompt))
            state.filled_at[slot] = np.where(is_open, UNFILLED, GIVEN)
            state.settled[slot] = is_open.argmax()
            state.passes[slot] = state.block_passes[slot] = 0
        self.occupy(slot, job)
        state.pause_at[slot] = self._pause_at(slot)

    def _pause_at(self, slot: Slot) -> int:
        """Returns how many positions must be settled for a slot's pause in tokens or blocks."""
        pause, block = self.jobs[slot].pause, self._sampler.block
        left = np.flatnonzero(self.state.filled_at[slot] != GIVEN)
        left = left[left >= self.state.settled[slot]]
        ends = [self._sampler.span]
        if pause and pause.tokens and pause.tokens <= len(left):
            ends.append(left[pause.tokens - 1] + 1)
        if pause and pause.blocks and pause.blocks <= len(blocks := np.unique(left // block)):
            ends.append((blocks[pause.blocks - 1] + 1) * block)
        return min(ends)

    def _choose(self) -> PlannedPass | None:
        """Returns the next pass: a new prompt's first, or else the most efficient."""
        if any(self._unstarted):
            starting = [waiting.popleft() if waiting else [] for waiting in self._unstarted]
            return self._planner.first(self.state, starting)
        running = self._in_flight[0].plan.shape if self._in_flight else None
        return self._planner.best(self.state, self._has_cache, running, self._in_flight_slots())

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
        self._has_cache |= given.is_served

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
        numbers = self.on_each_device(self._numbers)
        return ChunkInput(self.state, ~self._in_flight_slots(), served, rows, numbers)

    def _call(self, shape: Pass, given: PackedState[ChunkInput]) -> Call:
        engine = self.engine
        arrays = engine.weights, self.endings.roles, self._cache, self._last, given
        return _CHUNK(*arrays, config=engine.config, sampler=self._template, shape=shape)
