"""Schedules diffusion rollouts: each chunk is one kind of pass, for the slots that need it."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dlmjax.decoding import diffusion
from dlmjax.decoding.diffusion import GIVEN, UNFILLED, Order, Pass, Result, Rollout
from dlmjax.decoding.parcels import Parcel, pack
from dlmjax.decoding.samplers import Diffusion, Stop
from dlmjax.runtime import ledger
from dlmjax.runtime.diffusion_passes import Choice, Passes
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.programs import Call, Program
from dlmjax.runtime.slots import Finished, Job, Slot, Slots, in_parts, padded_rows, roomiest

_CHUNK = Program(diffusion.run_chunk, shared=2, updates=True, is_wide=True)


class _Flight(NamedTuple):
    choice: Choice
    served: np.ndarray
    result: Result
    seconds: Future[float]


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
        self._last: Any = engine.programs.deal(
            pack((self.state, np.zeros(len(self.jobs), np.int32)))
        )
        self._in_flight: deque[_Flight] = deque()

    def run(self) -> Iterator[list[Finished]]:
        yield from super().run()
        # A chunk that was queued in vain would run into the next call's time and memory.
        wait([flight.seconds for flight in self._in_flight])

    def refill(self) -> None:
        while self._waiting and (room := roomiest(~self.state.live, len(self._waiting[0]))):
            device, rows = room
            for row, job in zip(rows, self._waiting.popleft(), strict=True):
                self._start((device, row), job)
            if self._passes.copies > 1:
                self._unstarted[device].append(rows)

    def advance(self) -> None:
        """Keeps a chunk queued behind the running one, so that the devices need not wait."""
        while len(self._in_flight) < 2 and (choice := self._choose()):
            self._send(choice)
        self._receive()

    def settled_ids(self, slot: Slot) -> list[int]:
        start = self.state.prompt_length[slot]
        settled = np.logical_and.accumulate(self._fill_order(slot) != UNFILLED).sum()
        return self.state.canvas[slot][start : start + settled].tolist()

    def history(self, slot: Slot, kept: int, is_cut: bool) -> tuple[list[int], ledger.Cost]:
        job, steps = self.jobs[slot], self.state.filled_at[slot]
        order = self._fill_order(slot)[:kept]
        needed = np.where(steps <= order.max(), steps, UNFILLED) if is_cut else steps
        config, prompt = self.engine.config, len(job.prompt)
        cost = ledger.diffusion_cost(config, self._sampler, prompt, needed, job.bears_prompt)
        return order.tolist(), cost

    def _fill_order(self, slot: Slot) -> np.ndarray:
        prompt = self.state.prompt_length[slot]
        first = prompt - self._sampler.origin(prompt)
        return self.state.filled_at[slot][first : first + self._sampler.length]

    def _start(self, slot: Slot, job: Job) -> None:
        state, sampler, prompt = self.state, self._sampler, len(job.prompt)
        self.occupy(slot, job)
        for flight in self._in_flight:
            flight.served[slot] = False
        state.canvas[slot] = self.engine.config.mask_id
        state.canvas[slot][:prompt] = job.prompt
        state.prompt_length[slot] = prompt
        positions = sampler.origin(prompt) + np.arange(sampler.span)
        is_open = (prompt <= positions) & (positions < sampler.end(prompt))
        state.filled_at[slot] = np.where(is_open, UNFILLED, GIVEN)
        state.passes[slot] = state.block_passes[slot] = 0

    def _choose(self) -> Choice | None:
        if any(self._unstarted):
            starting = [waiting.popleft() if waiting else [] for waiting in self._unstarted]
            return self._passes.first(self.state, starting)
        running = self._in_flight[0].choice.shape if self._in_flight else None
        return self._passes.best(self.state, running, self._in_flight_slots())

    def _in_flight_slots(self) -> np.ndarray:
        """Those that a chunk is changing, and that have not been given another job since."""
        slots = np.zeros_like(self.state.live)
        for flight in self._in_flight:
            slots |= flight.served & self.state.live
        return slots

    def _send(self, choice: Choice) -> None:
        order = self._order(choice)

        def kin() -> Iterator[Call]:
            for shape, size in self._passes.kin(choice):
                in_place = size == self._passes.slots and self._passes.may_run_in_place(shape)
                rows = None if in_place else padded_rows([()] * self.engine.device_count, size, 0)
                yield self._call(shape, pack(order._replace(rows=rows)))

        call = self._call(choice.shape, pack(order))
        (self._last, self._cache), seconds = self.engine.programs.start_timed(call, kin)
        self._in_flight.append(_Flight(choice, order.is_served, self._last, seconds))

    def _receive(self) -> None:
        choice, served, result, seconds = self._in_flight.popleft()
        rollouts, passes = self.engine.programs.fetch(result).unpack()
        served = served & self.state.live
        for field, advanced in zip(self.state, rollouts, strict=True):
            field[served] = advanced[served]
        canvases = 1 if choice.shape.kind == "first" else choice.size
        canvases *= 2 if self._sampler.guidance else 1
        self.charge(served, seconds.result(), passes * canvases * choice.shape.width)

    def _order(self, choice: Choice) -> Order:
        count, served = self._passes.slots, np.zeros_like(self.state.live)
        for device, own in enumerate(choice.rows):
            served[device, own] = True
        in_place = choice.size == count and self._passes.may_run_in_place(choice.shape)
        if choice.shape.kind == "full" and self._sampler.cache != "none":
            in_place &= bool(np.all(served == self.state.live))  # It rewrites every slot's cache.
        rows = None if in_place else padded_rows(choice.rows, choice.size, count)
        return Order(self.state, ~self._in_flight_slots(), served, rows)

    def _call(self, shape: Pass, order: Parcel[Order]) -> Call:
        engine = self.engine
        arrays = engine.weights, self.endings.roles, self._cache, self._last, order
        return _CHUNK(*arrays, config=engine.config, sampler=self._sampler, shape=shape)
