"""Schedules diffusion rollouts: each chunk is one kind of pass, for the slots that need it."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import jax
import numpy as np

from dlmjax.decoding import diffusion
from dlmjax.decoding.diffusion import GIVEN, UNFILLED, Pass, Rollout
from dlmjax.decoding.parcels import pack
from dlmjax.decoding.samplers import Diffusion, Stop
from dlmjax.runtime import ledger
from dlmjax.runtime.diffusion_passes import Choice, Passes
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.programs import Call, Program
from dlmjax.runtime.slots import Job, Slot, Slots, in_parts, padded_rows, roomiest, take_rows

_CHUNK = Program(diffusion.run_chunk, shared=2, updates=True, is_wide=True)


class DiffusionSlots(Slots):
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
        self._passes = passes = Passes(engine, sampler, requests, batch_size)
        self._waiting = deque(in_parts(requests, passes.copies))
        self._unstarted: list[deque[list[int]]] = [deque() for _ in range(engine.device_count)]
        super().__init__(engine, endings, (passes.slots,))
        self.state = self.idle_state(
            Rollout,
            canvas=(passes.capacity,),
            prompt_length=(),
            filled_at=(sampler.span,),
            passes=(),
            block_passes=(),
        )
        shapes = engine.cache_shapes(passes.slots, passes.capacity, engine.config.kv_heads)
        self._cache = [] if sampler.cache == "none" else engine.allocate(shapes)

    def refill(self) -> None:
        while self._waiting and (room := roomiest(~self.state.live, len(self._waiting[0]))):
            device, rows = room
            for row, job in zip(rows, self._waiting.popleft(), strict=True):
                self._start((device, row), job)
            if self._passes.copies > 1:
                self._unstarted[device].append(rows)

    def advance(self) -> None:
        if any(self._unstarted):
            starting = [waiting.popleft() if waiting else [] for waiting in self._unstarted]
            choice = self._passes.first(self.state, starting)
        else:
            choice = self._passes.best(self.state)
        call, rows, served = self._call(choice)
        (parcel, self._cache), seconds = self.engine.programs.run(call, lambda: self._kin(choice))
        rollouts, passes = jax.device_get(parcel).unpack()
        ran = take_rows(served, rows) & (rows < self._passes.slots)
        for field, advanced in zip(self.state, rollouts, strict=True):
            field[np.nonzero(ran)[0], rows[ran]] = advanced[ran]
        canvases = 1 if choice.shape.kind == "first" else choice.size
        canvases *= 2 if self._sampler.guidance else 1
        self.charge(served, seconds, passes * canvases * choice.shape.width)

    def settled_ids(self, slot: Slot) -> list[int]:
        start = self.state.prompt_length[slot]
        settled = np.logical_and.accumulate(self._fill_order(slot) != UNFILLED).sum()
        return self.state.canvas[slot][start : start + settled].tolist()

    def history(self, slot: Slot, kept: int, is_cut: bool) -> tuple[list[int], ledger.Cost]:
        job, order, steps = (
            self.jobs[slot],
            self._fill_order(slot)[:kept],
            self.state.filled_at[slot],
        )
        needed = np.where(steps <= order.max(), steps, UNFILLED) if is_cut else steps
        config, prompt = self.engine.config, len(job.prompt)
        cost = ledger.diffusion_cost(config, self._sampler, prompt, needed, job.bears_prompt)
        return order.tolist(), cost

    def _fill_order(self, slot: Slot) -> np.ndarray:
        prompt = self.state.prompt_length[slot]
        return self.state.filled_at[slot][prompt - self._sampler.origin(prompt) :][
            : self._sampler.length
        ]

    def _start(self, slot: Slot, job: Job) -> None:
        state, sampler, prompt = self.state, self._sampler, len(job.prompt)
        self.occupy(slot, job)
        state.canvas[slot] = self.engine.config.mask_id
        state.canvas[slot][:prompt] = job.prompt
        state.prompt_length[slot] = prompt
        positions = sampler.origin(prompt) + np.arange(sampler.span)
        is_open = (prompt <= positions) & (positions < sampler.end(prompt))
        state.filled_at[slot] = np.where(is_open, UNFILLED, GIVEN)
        state.passes[slot] = state.block_passes[slot] = 0

    def _call(self, choice: Choice) -> tuple[Call, np.ndarray, np.ndarray]:
        """The call, the slots in each of its rows, and which slots it serves."""
        count, served = self._passes.slots, np.zeros_like(self.state.live)
        for device, own in enumerate(choice.rows):
            served[device, own] = True
        in_place = choice.size == count and self._may_run_in_place(choice.shape, served)
        rows = padded_rows(
            [range(count)] * len(served) if in_place else choice.rows, choice.size, count
        )
        rollouts = jax.tree.map(lambda field: take_rows(field, rows), self.state)
        rollouts = rollouts._replace(live=take_rows(served, rows) & (rows < count))
        call = _CHUNK(
            self.engine.weights,
            self.endings.roles,
            self._cache,
            pack((rollouts, None if in_place else rows)),
            config=self.engine.config,
            sampler=self._sampler,
            shape=choice.shape,
        )
        return call, rows, served

    def _may_run_in_place(self, shape: Pass, served: np.ndarray) -> bool:
        """In place, a full pass rewrites every slot's cache, so the slots must be in step."""
        if shape.kind == "full" and self._cache:
            return self._passes.keeps_step and bool(np.all(served == self.state.live))
        return shape.kind != "first"

    def _kin(self, choice: Choice) -> Iterator[Call]:
        rows = [np.flatnonzero(live) for live in self.state.live]
        for shape, size in self._passes.kin(choice):
            yield self._call(Choice(shape, size, [own[:size] for own in rows]))[0]
