"""Schedules autoregressive samples: slots come in groups that share one copy of a prompt."""

import math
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
from dlmjax.models.attention import Cache
from dlmjax.runtime import devices, ledger, planning
from dlmjax.runtime.autoregressive_layout import Layout, lay_out
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Job
from dlmjax.runtime.programs import Call, Program
from dlmjax.runtime.slots import (
    Slot,
    Slots,
    device_with_room,
    padded_rows,
    split_requests,
    take_rows,
)

_PREFILL = Program(autoregressive.prefill, shared=1, prefers_cublas=True)
_STORE = Program(autoregressive.store_prompts, donates=True)
_CHUNK = Program(autoregressive.run_chunk, shared=2, donates=True)
_TAKE = Program(chunks.take)

# Fewer slots mean another compilation, which only a tail of this many passes or more repays.
_PASSES_BEFORE_SHRINKING = 64
# With more slots than this, a token pass has enough rows for cuBLAS.
_CUBLAS_SLOTS = 64


class _Admitted(NamedTuple):
    """A prompt that has been given its groups, and awaits its prefill."""

    prompt: np.ndarray
    groups: list[int]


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
        self._saturating = devices.saturating_positions(engine.config)
        self._requests = deque(requests)
        self._layout = layout = lay_out(engine, sampler.length, requests, batch_size)
        super().__init__(engine, endings, sampler, (layout.groups, layout.group_size))
        counts = dict.fromkeys(("written", "earlier", "max_tokens", "pause_at"), ())
        self.state = self.idle_state(Sample, sampler.length, tokens=(sampler.length,), **counts)
        self._waiting = np.frompyfunc(lambda _: deque(), 1, 1)(np.empty(self.jobs.shape[:2]))
        self._groups = engine.allocate(self._group_shapes(layout))
        self._widths = {self._width(jobs[0].context) for jobs in requests}
        prompts_at_once = max(1, layout.groups // layout.copies)
        # Groups that take many samples in turn fall free a few at a time.
        takes_turns = len(requests[0]) > layout.copies * layout.group_size
        frees_gradually = takes_turns and len(requests) > prompts_at_once * engine.device_count
        share = chunks.WAITING_SHARE if frees_gradually else 1
        self._most_prefilled = math.ceil(prompts_at_once * share)
        self._passes_since_prefill = 0
        self._prefills: deque[_Prefill] = deque()

    def refill(self) -> None:
        """Prefills waiting prompts into free groups, and gives free slots their next sample."""
        is_free = ~self._busy_groups()
        admitted: list[list[_Admitted]] = [[] for _ in is_free]
        while self._requests:
            jobs = self._requests[0]
            if (room := device_with_room(is_free, min(len(jobs), self._layout.copies))) is None:
                break
            device, groups = room
            if self._should_wait(device, len(admitted[device]), int(is_free[device].sum())):
                break
            for number, group in enumerate(groups):
                self._waiting[device, group].extend(jobs[number :: len(groups)])
            is_free[device, groups] = False
            admitted[device].append(_Admitted(self._requests.popleft()[0].context, groups))
        for device, group, place in np.argwhere(~self.state.live).tolist():
            if waiting := self._waiting[device, group]:
                self._start((device, group, place), waiting.popleft())
        while any(admitted):
            self._prefill(admitted)
        if not self._requests and self._passes_since_prefill >= _PASSES_BEFORE_SHRINKING:
            self._shrink()

    def advance(self) -> None:
        served, call = self.state.live, self._chunk_call(self._groups, self.state)
        programs = self.engine.programs
        (packed, self._groups), seconds = programs.start_timed(call, self._smaller_chunks)
        self._charge_prefills(0)
        self.state, passes = programs.fetch(packed).unpack()
        self.charge(served, seconds.result(), passes * served[0].size)
        self._passes_since_prefill += passes.max()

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
        cost = ledger.autoregressive_cost(config, len(job.prompt), kept, job.pays_for_prompt)
        return list(range(kept)), cost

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
        size = self._prefill_size(self._width(self._requests[0][0].context))
        wanted = min(size, ceil_div(len(self._requests), self.engine.device_count))
        is_short = admitted > 0 and admitted % size == 0 and free < wanted * self._layout.copies
        return is_short and self.state.live[device].any()

    def _prefill(self, admitted: list[list[_Admitted]]) -> None:
        """Prefills one batch from each device's list, and removes it. Lists come longest first."""
        width = max(self._width(own[0].prompt) for own in admitted if own)
        size, layout, programs = self._prefill_size(width), self._layout, self.engine.programs
        batches = [own[:size] for own in admitted]
        admitted[:] = [own[size:] for own in admitted]
        rows = padded_rows([()] * len(admitted), size * layout.copies, layout.groups)
        rows = rows.reshape(-1, size, layout.copies)
        served = np.zeros_like(self.state.live)
        for device, batch in enumerate(batches):
            for number, (_, groups) in enumerate(batch):
                rows[device, number, : len(groups)] = groups
                served[device, groups[0], 0] = True
        prompts = [[prompt for prompt, _ in batch] for batch in batches]
        self._charge_prefills(1)  # One keeps the device busy, and each holds memory.
        call = self._prefill_call(width, prompts)
        prefilled, seconds = programs.start_timed(call, self._first_calls)
        # The next call queues behind this short one, and is charged for the wait.
        self._groups, _ = programs.start(_STORE(self._groups, rows, prefilled), self._first_calls)
        self._prefills.append(_Prefill(served, seconds, size * width))
        self._passes_since_prefill = 0

    def _charge_prefills(self, most_left: int) -> None:
        """Waits for the oldest prefills, and charges them, until only `most_left` are queued."""
        while len(self._prefills) > most_left:
            served, seconds, positions = self._prefills.popleft()
            self.charge(served, seconds.result(), positions)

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

    def _width(self, prompt: np.ndarray) -> int:
        return planning.prefill_width(len(prompt), self._layout.longest_prompt, self._saturating)

    def _prefill_size(self, width: int) -> int:
        """Returns how many prompts of this width a device prefills at once."""
        return min(self._most_prefilled, ceil_div(self._saturating, width))

    def _prefill_call(self, width: int, prompts: Sequence[Sequence[np.ndarray]]) -> Call:
        ids, lengths = planning.padded_batch(prompts, self._prefill_size(width), width)
        return _PREFILL(self.engine.weights, ids, lengths, config=self.engine.config)

    def _chunk_call(self, groups: Group, state: Sample) -> Call:
        engine, packed = self.engine, pack((state, self.on_each_device(self._numbers)))
        shared = engine.weights, self.endings.roles
        program = replace(_CHUNK, prefers_cublas=state.live[0].size > _CUBLAS_SLOTS)
        return program(*shared, groups, packed, config=engine.config, draw=self._draw)

    def _first_calls(self) -> Iterator[Call]:
        """Yields the calls that every run needs, so that they compile side by side."""
        engine, count = self.engine, self.engine.device_count
        yield self._chunk_call(self._groups, self.state)
        for width in self._widths:
            size = self._prefill_size(width)
            yield self._prefill_call(width, [()] * count)
            cache = engine.cache_shapes(count, size, width, engine.config.kv_heads)
            prefilled = self._with_prompts(cache, [], count, size)
            rows = np.zeros((count, size, self._layout.copies), np.int32)
            yield _STORE(self._groups, rows, prefilled)

    def _smaller_chunks(self) -> Iterator[Call]:
        """Yields a chunk for every number of groups to shrink to, once shrinking has begun."""
        device_count, groups = self._waiting.shape
        if groups == self._layout.groups:
            return
        for count in sorted(set(map(self._fewer_groups, range(1, groups)))):
            rows = np.zeros((device_count, count), int)
            state = jax.tree.map(lambda field, rows=rows: take_rows(field, rows), self.state)
            yield self._chunk_call(
                self._group_shapes(self._layout._replace(groups=count), device_count), state
            )

    def _group_shapes(self, layout: Layout, *leading: int) -> Group:
        """Returns the shapes of a device's groups, with `leading` axes before them."""
        shapes, heads = self.engine.cache_shapes, self.engine.config.kv_heads
        rows = (*leading, layout.groups)
        own = shapes(*rows, layout.group_size, heads, layout.own_capacity)
        cache = shapes(*rows, heads, layout.capacity)
        return self._with_prompts(cache, own if layout.own_capacity else [], *rows)

    def _with_prompts(self, cache: Cache, own: Cache, *rows: int) -> Group:
        length = jax.ShapeDtypeStruct(rows, np.int32)
        logits = jax.ShapeDtypeStruct((*rows, self.engine.config.vocab_size), np.float32)
        return Group(cache, own, length, logits)  # type: ignore[arg-type]


def _next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
