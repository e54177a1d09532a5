"""Schedules diffusion rollouts: each chunk is one kind of pass, for the slots that need it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from dlmjax.decoding import diffusion
from dlmjax.decoding.diffusion import UNFILLED, Rollout
from dlmjax.decoding.parcels import pack
from dlmjax.decoding.samplers import Diffusion, Stop
from dlmjax.runtime import devices, ledger, planning
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.planning import ceil_div
from dlmjax.runtime.slots import Engine, Job, Slots, padded_rows

# The prefix window shrinks with every block, and each width is one more compilation.
_PREFIX_WIDTHS = 8


class DiffusionSlots(Slots):
    def __init__(
        self,
        engine: Engine,
        endings: Endings,
        sampler: Diffusion,
        requests: Sequence[Sequence[Job]],
        capacity: int,
        batch_size: int | None,
    ) -> None:
        # Stops reach the device as token roles, so they need not cause a compilation.
        self._sampler = replace(sampler, stop=Stop())
        self._capacity = capacity
        self._waiting = deque(job for jobs in requests for job in jobs)
        self._saturating = devices.saturating_positions(engine.config.width)
        count = self._slot_count(engine, batch_size)
        super().__init__(engine, endings, count, sampler.stop.early)
        self.state = self.idle_state(
            Rollout,
            canvas=(capacity,),
            prompt_length=(),
            filled_at=(sampler.length,),
            passes=(),
            block_passes=(),
        )
        is_cached = sampler.cache != "none"
        self._cache = (
            engine.empty_cache(count, capacity, engine.config.kv_heads) if is_cached else []
        )

    def refill(self) -> None:
        state = self.state
        for slot in np.flatnonzero(~state.live)[: len(self._waiting)].tolist():
            job = self._waiting.popleft()
            self.occupy(slot, job)
            state.canvas[slot] = self.engine.config.mask_id
            state.canvas[slot, : len(job.prompt)] = job.prompt
            state.prompt_length[slot] = len(job.prompt)
            state.filled_at[slot] = UNFILLED
            state.passes[slot] = state.block_passes[slot] = 0

    def advance(self) -> None:
        window, slots, size = self._next_pass()
        count = len(self.jobs)
        # In place, a pass rewrites every slot's cache, so it must not leave out a live one.
        in_place = size == count and len(slots) == self.state.live.sum()
        rows = np.arange(count) if in_place else padded_rows(slots, size, count)
        rollouts = jax.tree.map(lambda field: field.take(rows, axis=0, mode="clip"), self.state)
        served = np.isin(rows, slots)
        rollouts.live[~served] = False
        (parcel, self._cache), seconds = self.engine.programs.run(
            diffusion.run_chunk,
            self.engine.weights,
            self.endings.roles,
            pack((rollouts, None if in_place else rows)),
            self._cache,
            config=self.engine.config,
            sampler=self._sampler,
            window=window,
        )
        rollouts, passes = jax.device_get(parcel).unpack()
        for field, advanced in zip(self.state, rollouts, strict=True):
            field[rows[served]] = advanced[served]
        width = (window or self._capacity) * (2 if self._sampler.guidance else 1)
        self.charge(slots, seconds, int(passes) * size * width)

    def settled_ids(self, slot: int) -> list[int]:
        start = self.state.prompt_length[slot]
        settled = np.logical_and.accumulate(self.state.filled_at[slot] != UNFILLED).sum()
        return self.state.canvas[slot, start : start + settled].tolist()

    def history(self, slot: int, job: Job, kept: int) -> tuple[list[int], ledger.Cost]:
        filled_at = self.state.filled_at[slot]
        config = self.engine.config
        cost = ledger.diffusion_cost(config, self._sampler, len(job.prompt), filled_at, kept)
        return filled_at[:kept].tolist(), cost

    def _next_pass(self) -> tuple[int | None, np.ndarray, int]:
        """The window (None for a full pass), the slots that it serves, and its padded size.

        The widest pass goes first, so that rollouts catch up and share the narrower ones. It
        takes all slots if all need it, else just enough to keep the device busy.
        """
        state, count = self.state, len(self.jobs)
        live = np.flatnonzero(state.live)
        if self._sampler.cache == "none":
            return None, live, count
        window = None
        slots = live[state.block_passes[live] == 0]
        needing = len(slots)
        if not needing:
            widths = self._window_widths(live)
            window = int(widths.max())
            slots = live[np.argsort(-widths, kind="stable")]
            needing = int(np.sum(widths == window))
        enough = ceil_div(self._saturating, window or self._capacity)
        size = count if needing == count else min(count, enough)
        return window, slots[:size], size

    def _window_widths(self, slots: np.ndarray) -> np.ndarray:
        sampler = self._sampler
        if sampler.cache == "dual":
            return np.full(len(slots), sampler.block)
        blocks = sampler.length // sampler.block
        done = np.sum(self.state.filled_at[slots] != UNFILLED, axis=1) // sampler.block
        grain = ceil_div(blocks, _PREFIX_WIDTHS)
        return (blocks - done // grain * grain) * sampler.block

    def _slot_count(self, engine: Engine, batch_size: int | None) -> int:
        sampler, capacity = self._sampler, self._capacity
        busy = devices.busy_sequences(engine.config.width, capacity)
        if sampler.cache == "dual":
            busy = max(busy, ceil_div(self._saturating, sampler.block))
        wanted = min(len(self._waiting), batch_size or busy)
        each = planning.pass_bytes(engine.config, engine.dtype, capacity, sampler.block)
        each *= 2 if sampler.guidance else 1
        if sampler.cache != "none":
            # A pass over some of the slots works on a copy of their caches.
            each += 2 * planning.cache_bytes(engine.config, engine.dtype, capacity)
        count = planning.fitting(wanted, each, least=wanted if batch_size else 1)
        return planning.balanced(len(self._waiting), count)
