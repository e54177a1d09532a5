"""Schedules diffusion rollouts: each chunk is one kind of pass, for the slots that need it."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from dlmjax.cost import Cost
from dlmjax.decoding import chunks, diffusion, filling, tracing
from dlmjax.decoding.diffusion import ChunkInput, ChunkOutput, Pass, Resident
from dlmjax.decoding.packed_state import PackedState, pack
from dlmjax.decoding.rollout import GIVEN, Rollout
from dlmjax.decoding.samplers import Diffusion, Stop
from dlmjax.runtime import canvases, diffusion_rollouts, kept_caches, ledger
from dlmjax.runtime.block_caches import BlockCaches
from dlmjax.runtime.diffusion_layout import lay_out
from dlmjax.runtime.diffusion_passes import PassPlanner, PlannedPass
from dlmjax.runtime.diffusion_rollouts import History, Saved
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Edit, Finished, Generation, Job, Progress
from dlmjax.runtime.programs import Call, Program
from dlmjax.runtime.slots import (
    Slot,
    Slots,
    device_with_room,
    only_row,
    padded_rows,
    split_requests,
)

_CHUNK = Program(diffusion.run_chunk, shared=2, donates=True, prefers_cublas=True)
_TAKE = Program(chunks.take)
_STORE = Program(chunks.store, donates=True)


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
        [first, *_], asked = requests[0], sampler
        if first.infill is not None:
            sampler = canvases.padded_sampler(sampler, first.length)
        self._sampler, self._mask_id = sampler, int(engine.config.mask_id or 0)
        # Stops reach the device as token roles, so they need not cause a compilation.
        self._template, self._numbers = tracing.split(replace(sampler, stop=Stop()))
        is_open_ended = any(job.pause or job.progress for job, *_ in requests)
        if keeps_caches := sampler.cache == "blocks" and is_open_ended:
            kept_caches.open_pool(engine)
        layout = lay_out(engine, sampler, requests, batch_size, (self._template, not first.infill))
        pool = kept_caches.pool_of(engine) if keeps_caches else None  # The layout may release it.
        self._kept = pool and BlockCaches(engine, sampler, pool)
        self._planner = planner = PassPlanner(engine, sampler, requests, layout)
        self._waiting = deque(split_requests(requests, planner.copies))
        self._unstarted: list[deque[list[int]]] = [deque() for _ in range(engine.device_count)]
        super().__init__(engine, endings, asked, (planner.slots,))
        self.state = jax.tree.map(
            lambda field: np.zeros(self.jobs.shape + field.shape, field.dtype),
            self._padded(diffusion_rollouts.begin(first, sampler, self._mask_id)),
        )
        self._has_cache = np.zeros_like(self.state.live)
        self._passes: dict[Slot, list[np.ndarray]] = {}
        self._resident = self._allocate()
        self._last: Any = engine.programs.shard_rows(
            pack((self.state, np.zeros(len(self.jobs), np.int32)))
        )
        self._in_flight: deque[_QueuedChunk] = deque()

    def run(self) -> Iterator[list[Finished]]:
        yield from super().run()
        # A chunk that was queued in vain would run into the next call's time and memory.
        wait([chunk.seconds for chunk in self._in_flight])

    def refill(self) -> None:
        while self._waiting and (room := self._room_for(self._waiting[0])):
            device, rows = room
            for row, job in zip(rows, self._waiting.popleft(), strict=True):
                self._start((device, row), job)
            if self._planner.copies > 1 and not self._has_cache[device, rows[0]]:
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
        rollout = Rollout._make(None if each is None else each[slot].copy() for each in self.state)
        rollout = rollout._replace(canvas=rollout.canvas[: rollout.end])
        if self._kept:
            self._kept.keep(self.jobs[slot], rollout, self._resident.cache, slot)
        if jax.tree.leaves(self._resident.rule_states):
            programs, rows = self.engine.programs, only_row(slot, *self.jobs.shape)
            taken, _ = programs.start(_TAKE(self._resident.rule_states, rows))
            own = jax.tree.map(lambda field: field[slot[0], 0].copy(), programs.fetch(taken))
            rollout = rollout._replace(rule_state=own)
        return progress._replace(loop=Saved(rollout, tuple(self._passes[slot])))

    def go_on(self, slot: Slot) -> None:
        super().go_on(slot)
        self._forget_queued(slot)

    def history(self, slot: Slot, kept: int, is_cut: bool) -> tuple[list[int], Cost]:
        job, ((order, block_passes, steps), _) = self.jobs[slot], self._history(slot, kept, is_cut)
        config, prompt, end = self.engine.config, len(job.prompt), int(self.state.end[slot])
        return order, ledger.diffusion_cost(
            config, self._sampler, prompt, end, block_passes, steps, job.pays_for_prompt
        )

    def complete(self, slot: Slot, generation: Generation, is_cut: bool) -> Generation:
        if self.state.recent is not None:
            _, edits = self._history(slot, len(generation.ids), is_cut)
            generation = replace(generation, edits=edits)
        if (infill := self.jobs[slot].infill) is None or generation.text is None:
            return generation
        blanks = canvases.texts(infill, generation.ids, generation.text, self.endings)
        return replace(generation, text="".join(blanks), blanks=blanks)

    def _history(self, slot: Slot, kept: int, is_cut: bool) -> tuple[History, list[Edit]]:
        given = self._sampler, self._offsets(slot)[:kept], is_cut
        if self.state.recent is None:
            return diffusion_rollouts.history(self.state.filled_at[slot], *given), []
        return diffusion_rollouts.revised_history(self._passes[slot], *given, self._mask_id)

    def _allocate(self) -> Resident:
        engine, (capacity, slots) = self.engine, (self._planner.capacity, self._planner.slots)
        cache = engine.cache_shapes(slots, capacity, engine.config.kv_heads)
        rule_states = jax.tree.map(
            lambda each: jax.ShapeDtypeStruct((slots, *each.shape), each.dtype),
            filling.rule_state_shapes(self._sampler, engine.config.vocab_size),
        )
        shapes = Resident([] if self._sampler.cache == "none" else cache, rule_states)
        return engine.allocate(shapes) if jax.tree.leaves(shapes) else shapes

    def _offsets(self, slot: Slot) -> np.ndarray:
        """Returns where a slot's new tokens lie, counted from its first block."""
        return np.flatnonzero(self.state.filled_at[slot] != GIVEN)[: self.jobs[slot].length]

    def _room_for(self, jobs: Sequence[Job]) -> tuple[int, list[int]] | None:
        """Returns free slots for a prompt's jobs, if it can on the device with their cache."""
        is_free = ~self.state.live
        if kept := self._kept and self._kept.find(jobs[0]):
            is_near = np.arange(len(is_free))[:, None] == kept.device
            if room := device_with_room(is_free & is_near, len(jobs)):
                return room
        return device_with_room(is_free, len(jobs))

    def _start(self, slot: Slot, job: Job) -> None:
        """Gives a slot a job's prompt and masks, or else its paused rollout."""
        self._forget_queued(slot)
        if job.progress:
            rollout, passes = job.progress.loop
            self._restore_rule_state(slot, rollout.rule_state)
        else:
            rollout, passes = diffusion_rollouts.begin(job, self._sampler, self._mask_id), ()
        for field, value in zip(self.state, self._padded(rollout), strict=True):
            if field is not None:
                field[slot] = value
        self.state.pause_at[slot] = diffusion_rollouts.pause_at(rollout, self._sampler, job.pause)
        self._has_cache[slot], self._passes[slot] = False, list(passes)
        if self._kept and (kept := self._kept.find(job, slot[0])):
            cache = self._kept.load(kept, self._resident.cache, slot)
            self._resident, self._has_cache[slot] = self._resident._replace(cache=cache), True
        self.occupy(slot, job)

    def _forget_queued(self, slot: Slot) -> None:
        """Makes the host's state of a slot hold, whatever a queued chunk brings back for it."""
        for chunk in self._in_flight:
            chunk.served[slot] = False

    def _padded(self, rollout: Rollout) -> Rollout:
        canvas: Any = np.full(self._planner.capacity, self._mask_id, np.int32)
        canvas[: len(rollout.canvas)] = rollout.canvas
        return rollout._replace(canvas=canvas)

    def _restore_rule_state(self, slot: Slot, saved: Any) -> None:
        if jax.tree.leaves(saved):
            count = self.engine.device_count
            copies = jax.tree.map(lambda one: np.broadcast_to(one, (count, 1, *one.shape)), saved)
            call = _STORE(self._resident.rule_states, only_row(slot, *self.jobs.shape), copies)
            self._resident = self._resident._replace(
                rule_states=self.engine.programs.start(call)[0]
            )

    def _choose(self) -> PlannedPass | None:
        """Returns the next pass: a new prompt's first, or else the most efficient."""
        if any(self._unstarted):
            return self._planner.first(self.state, self._unstarted)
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
        result, seconds = self.engine.programs.start_timed(call, related_calls)
        self._last, self._resident = result
        self._in_flight.append(_QueuedChunk(plan, given.is_served, self._last, seconds))
        self._has_cache |= given.is_served

    def _receive(self) -> None:
        """Waits for the oldest chunk, and takes over the state of the slots that it served."""
        plan, served, result, seconds = self._in_flight.popleft()
        rollouts, passes = self.engine.programs.fetch(result).unpack()
        served = served & self.state.live
        if rollouts.recent is not None:
            for slot in map(tuple, np.argwhere(served).tolist()):
                log, ring = self._passes[slot], rollouts.recent[slot]
                log.extend(ring[np.arange(len(log), rollouts.passes[slot]) % len(ring)])
        for field, advanced in zip(self.state, rollouts, strict=True):
            if field is not None:
                field[served] = advanced[served]
        rows = plan.size // plan.shape.copies
        rows *= 2 if self._sampler.guidance else 1
        self.charge(served, seconds.result(), passes * rows * plan.shape.width)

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
        arrays = engine.weights, self.endings.roles, self._resident, self._last, given
        return _CHUNK(*arrays, config=engine.config, sampler=self._template, shape=shape)
