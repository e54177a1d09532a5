"""Schedules autoregressive samples: slots come in groups that share one copy of a prompt."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from dlmjax.cost import Cost
from dlmjax.decoding import autoregressive, chunks, tracing
from dlmjax.decoding.autoregressive import FEW_SLOTS, Group, Sample
from dlmjax.decoding.packed_state import pack
from dlmjax.decoding.samplers import Autoregressive
from dlmjax.kernels.arrays import ceil_div
from dlmjax.runtime import devices, kept_caches, ledger, planning
from dlmjax.runtime.autoregressive_keeping import Keeper, keeps_cache, settled_prompt
from dlmjax.runtime.autoregressive_layout import lay_out
from dlmjax.runtime.autoregressive_prefills import PrefillBatch, PrefillPlanner, Prompt
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Finished, Job
from dlmjax.runtime.programs import Call, Program
from dlmjax.runtime.slots import (
    Slot,
    Slots,
    device_with_room,
    split_requests,
    take_rows,
)

_CHUNK = Program(autoregressive.run_chunk, shared=2, donates=True)
_TAKE = Program(chunks.take)

# Fewer slots mean another compilation, which only a tail of this many passes or more repays.
_PASSES_BEFORE_SHRINKING = 64
# A CPU's passes may be so cheap that it also waits until idle slots have wasted this many FLOPs.
_WASTE_BEFORE_SHRINKING_ON_CPU = 1e11
# With this many slots or more, a token pass has enough rows for cuBLAS.
_CUBLAS_SLOTS = 64


class _Prefill(NamedTuple):
    """A prefill that has been sent to the devices, and not yet charged to the slots it serves."""

    served: np.ndarray
    seconds: Future[float]
    positions: int


class AutoregressiveSlots(Slots):
    """Continuous batching: it prefills prompts into free groups while the others decode.

    A resumed sample's prompt is its whole text so far, `Job.context`.
    """

    def __init__(
        self,
        engine: Engine,
        endings: Endings,
        sampler: Autoregressive,
        requests: Sequence[Sequence[Job]],
        batch_size: int | None,
    ) -> None:
        # With fewer prompts than devices, a prompt's samples are spread over several.
        devices_each = ceil_div(engine.device_count, len(requests))
        requests = split_requests(requests, ceil_div(max(map(len, requests)), devices_each))
        self._draw, self._numbers = tracing.split(sampler.draw)
        if keeps := any(keeps_cache(jobs[0]) for jobs in requests):
            kept_caches.open_pool(engine)
        self._layout = layout = lay_out(engine, sampler.length, requests, batch_size, self._draw)
        super().__init__(engine, endings, sampler, (layout.groups, layout.group_size))
        counts = dict.fromkeys(("written", "earlier", "max_tokens", "pause_at"), ())
        self.state = self.idle_state(Sample, sampler.length, tokens=(sampler.length,), **counts)
        self._waiting = np.frompyfunc(lambda _: deque(), 1, 1)(np.empty(self.jobs.shape[:2]))
        self._groups = engine.allocate(layout.shapes(engine))
        pool = kept_caches.pool_of(engine) if keeps else None  # The layout may have released it.
        self._keeper = pool and Keeper(engine, pool)
        self._planner = PrefillPlanner(engine, layout, requests, pool)
        self._passes_since_prefill = self._idle_positions = 0
        self._prefills: deque[_Prefill] = deque()

    def run(self) -> Iterator[list[Finished]]:
        yield from super().run()
        if self._keeper:
            self._keeper.wait()

    def refill(self) -> None:
        """Prefills waiting prompts into free groups, and gives free slots their next sample."""
        if self._keeper:
            self._keeper.keep(self._groups)
        admitted = self._admit()
        for device, group, place in np.argwhere(~self.state.live).tolist():
            if waiting := self._waiting[device, group]:
                self._start((device, group, place), waiting.popleft())
        for batch in self._planner.batches(admitted):
            self._prefill(batch)
        if not self._planner.waiting and self._is_worth_shrinking():
            self._shrink()

    def advance(self) -> None:
        served, call = self.state.live, self._chunk_call(self._groups, self.state)
        programs = self.engine.programs
        (packed, self._groups), seconds = programs.start_timed(call, self._smaller_chunks)
        self._charge_prefills(0)
        self.state, passes = programs.fetch(packed).unpack()
        self.charge(served, seconds.result(), passes * served[0].size)
        self._passes_since_prefill += passes.max()
        self._idle_positions += int(passes.max() * np.sum(~served))

    def settled(self, slot: Slot) -> tuple[np.ndarray, np.ndarray]:
        state, progress = self.state, self.jobs[slot].progress
        ids, log_probs = (
            own[slot][: state.written[slot]] for own in (state.tokens, state.log_probs)
        )
        if progress is None:
            return ids.copy(), log_probs.copy()
        return np.concatenate([progress.ids, ids]), np.concatenate([progress.log_probs, log_probs])

    def has_reached_count(self, slot: Slot) -> bool:
        return self.state.written[slot] >= self.state.pause_at[slot]

    def history(self, slot: Slot, kept: int, is_cut: bool) -> tuple[list[int], Cost]:
        job, config = self.jobs[slot], self.engine.config
        cost = ledger.autoregressive_cost(
            config, len(job.prompt), kept, job.pays_for_prompt, settled_prompt(job)
        )
        return list(range(kept)), cost

    def retire(self, slot: Slot, ids: np.ndarray) -> None:
        job = self.jobs[slot]
        if self._keeper and (self.state.paused[slot] or job.after is not None):
            self._keeper.note(slot, job, ids[job.written :])

    def _admit(self) -> list[list[Prompt]]:
        """Gives waiting prompts free groups, and returns those that each device must prefill."""
        is_free, prompts = ~self._busy_groups(), self._planner.waiting
        admitted: list[list[Prompt]] = [[] for _ in is_free]
        while prompts and (room := self._room_for(prompts[0], is_free)):
            device, groups = room
            if self._should_wait(device, len(admitted[device]), int(is_free[device].sum())):
                break
            prompt = prompts.popleft()
            for number, group in enumerate(groups):
                self._waiting[device, group].extend(prompt.jobs[number :: len(groups)])
            is_free[device, groups] = False
            admitted[device].append(prompt.placed(device, groups))
        return admitted

    def _room_for(self, prompt: Prompt, is_free: np.ndarray) -> tuple[int, list[int]] | None:
        """Finds free groups for a prompt, on the device that has its prefix if it can."""
        wanted = min(len(prompt.jobs), self._layout.copies)
        if prompt.prefix:
            has_prefix = np.arange(len(is_free)) == prompt.prefix.kept.device
            if room := device_with_room(is_free & has_prefix[:, None], wanted):
                return room
        return device_with_room(is_free, wanted)

    def _start(self, slot: Slot, job: Job) -> None:
        state = self.state
        self.occupy(slot, job)
        state.written[slot], state.earlier[slot] = 0, job.written
        state.max_tokens[slot], state.pause_at[slot] = job.length - job.written, job.room

    def _busy_groups(self) -> np.ndarray:
        return self.state.live.any(axis=2) | self._waiting.astype(bool)

    def _should_wait(self, device: int, admitted: int, free: int) -> bool:
        """Says whether to put off a prefill until there is room for a whole batch of prompts.

        A prefill costs the same however few prompts it has. But with no sample running, none may
        end soon, and the idle slots could cost a whole round.
        """
        prompts = self._planner.waiting
        size = self._planner.batch_size(prompts[0])
        wanted = min(size, ceil_div(len(prompts), self.engine.device_count))
        is_short = admitted > 0 and admitted % size == 0 and free < wanted * self._layout.copies
        return is_short and self.state.live[device].any()

    def _prefill(self, batch: PrefillBatch) -> None:
        """Starts a batch's pass, and the copying of its caches into the prompts' groups."""
        planner, programs = self._planner, self.engine.programs

        def related_calls() -> Iterator[Call]:
            yield self._chunk_call(self._groups, self.state)
            yield from planner.related_calls(batch, self._groups)
            if self._keeper:
                yield self._keeper.idle_call(self._groups)

        served = np.zeros_like(self.state.live)
        for device, own in enumerate(batch.prompts):
            served[device, [prompt.groups[0] for prompt in own], 0] = True
        self._charge_prefills(1)  # One keeps the device busy, and each holds memory.
        prefilled, seconds = programs.start_timed(planner.call(batch), related_calls)
        # The next call queues behind this short one, and is charged for the wait.
        store = planner.store_call(batch, self._groups, prefilled)
        self._groups, _ = programs.start(store, related_calls)
        self._prefills.append(_Prefill(served, seconds, batch.shape.size * batch.shape.width))
        self._passes_since_prefill = 0

    def _charge_prefills(self, most_left: int) -> None:
        """Waits for the oldest prefills, and charges them, until only `most_left` are queued."""
        while len(self._prefills) > most_left:
            served, seconds, positions = self._prefills.popleft()
            self.charge(served, seconds.result(), positions)

    def _is_worth_shrinking(self) -> bool:
        wasted = 2 * ledger.active_weights(self.engine.config) * self._idle_positions
        has_wasted = devices.has_accelerator() or wasted >= _WASTE_BEFORE_SHRINKING_ON_CPU
        return has_wasted and self._passes_since_prefill >= _PASSES_BEFORE_SHRINKING

    def _shrink(self) -> None:
        """Moves the busy groups to fewer slots, if enough of the others have fallen idle."""
        is_busy = self._busy_groups()
        count = self._fewer_groups(max(1, int(is_busy.sum(axis=1).max())))
        if count >= is_busy.shape[1] or not is_busy.any():
            return
        rows = np.argsort(~is_busy, axis=1, kind="stable")[:, :count].astype(np.int32)
        self.keep(rows)
        self._waiting = take_rows(self._waiting, rows)
        fields, structure = jax.tree.flatten(self._groups)
        del self._groups  # One array at a time, so that two whole caches never coexist.
        sent = self.engine.programs.shard_rows(rows)
        for number in range(len(fields)):
            fields[number], _ = self.engine.programs.start(_TAKE(fields[number], sent))
        self._groups = jax.tree.unflatten(structure, fields)

    def _fewer_groups(self, busy: int) -> int:
        """Rounds `busy` up to a number of groups to shrink to.

        Those go down in steps of about an eighth of the first number, then in halvings.
        """
        step = min(_next_power_of_two(self._layout.groups) // 8, _next_power_of_two(busy))
        return planning.bucket_size(busy, per_doubling=4, least_step=max(FEW_SLOTS, step))

    def _chunk_call(self, groups: Group, state: Sample) -> Call:
        engine, packed = self.engine, pack((state, self.on_each_device(self._numbers)))
        shared = engine.weights, self.endings.roles
        program = replace(_CHUNK, prefers_cublas=state.live[0].size >= _CUBLAS_SLOTS)
        return program(*shared, groups, packed, config=engine.config, draw=self._draw)

    def _smaller_chunks(self) -> Iterator[Call]:
        """Yields a chunk for every number of groups to shrink to, once shrinking has begun."""
        device_count, groups = self._waiting.shape
        if groups == self._layout.groups:
            return
        for count in sorted(set(map(self._fewer_groups, range(1, groups)))):
            rows = np.zeros((device_count, count), int)
            state = jax.tree.map(lambda field, rows=rows: take_rows(field, rows), self.state)
            shapes = self._layout._replace(groups=count).shapes(self.engine, device_count)
            yield self._chunk_call(shapes, state)
            if self._keeper:
                yield self._keeper.idle_call(shapes)


def _next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
