"""Schedules autoregressive samples: slots come in groups that share one prompt's cache."""

from collections import deque
from collections.abc import Sequence

import jax
import numpy as np

from dlmjax.decoding import autoregressive
from dlmjax.decoding.autoregressive import Prompt, Sample
from dlmjax.decoding.parcels import pack
from dlmjax.decoding.samplers import Autoregressive
from dlmjax.runtime import devices, ledger, planning
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.planning import ceil_div
from dlmjax.runtime.slots import Engine, Job, Slots, padded_rows

# A group waits for its slowest sample. Several samples a slot, in turn, even that out.
_SAMPLES_PER_SLOT = 4


class AutoregressiveSlots(Slots):
    def __init__(
        self,
        engine: Engine,
        endings: Endings,
        sampler: Autoregressive,
        requests: Sequence[Sequence[Job]],
        capacity: int,
        batch_size: int | None,
    ) -> None:
        config = engine.config
        self._sampler = sampler
        self._capacity = capacity
        self._requests = deque(requests)
        self._saturating = devices.saturating_positions(config.width)
        groups, self._group_size = self._layout(engine, batch_size)
        count = groups * self._group_size
        super().__init__(engine, endings, count, sampler.stop.early)
        self._waiting: list[deque[Job]] = [deque() for _ in range(groups)]
        self.state = self.idle_state(Sample, tokens=(sampler.length,), written=())
        self._cache = engine.empty_cache(groups, self._group_size, config.kv_heads, sampler.length)
        self._prompts: Prompt | None = None

    def refill(self) -> None:
        live = self.state.live.reshape(-1, self._group_size)
        opened = []
        for group, waiting in enumerate(self._waiting):
            if self._requests and not waiting and not live[group].any():
                waiting.extend(self._requests.popleft())
                opened.append((group, waiting[0].prompt))
            if waiting:
                for free in np.flatnonzero(~live[group])[: len(waiting)].tolist():
                    slot = group * self._group_size + free
                    self.occupy(slot, waiting.popleft())
                    self.state.written[slot] = 0
        size = min(len(self._waiting), max(1, self._saturating // self._capacity))
        for start in range(0, len(opened), size):
            self._read_prompts(opened[start : start + size], size)

    def advance(self) -> None:
        served = np.flatnonzero(self.state.live)
        (parcel, self._cache), seconds = self.engine.programs.run(
            autoregressive.run_chunk,
            self.engine.weights,
            self.endings.roles,
            pack(self.state),
            self._cache,
            self._prompts,
            config=self.engine.config,
            draw=self._sampler.draw,
        )
        self.state, passes = jax.device_get(parcel).unpack()
        self.charge(served, seconds, int(passes) * len(self.jobs))

    def settled_ids(self, slot: int) -> list[int]:
        return self.state.tokens[slot, : self.state.written[slot]].tolist()

    def history(self, slot: int, job: Job, kept: int) -> tuple[list[int], ledger.Cost]:
        cost = ledger.autoregressive_cost(
            self.engine.config, len(job.prompt), kept, job.sample == 0
        )
        return list(range(kept)), cost

    def _read_prompts(self, opened: list[tuple[int, np.ndarray]], size: int) -> None:
        engine, groups = self.engine, len(self._waiting)
        ids, lengths = planning.padded_batch([prompt for _, prompt in opened], size, self._capacity)
        fresh, seconds = engine.programs.run(
            autoregressive.read_prompts, engine.weights, ids, lengths, config=engine.config
        )
        rows = np.array([group for group, _ in opened])
        if len(rows) == groups:
            self._prompts = fresh
        else:
            self._prompts, storing = engine.programs.run(
                autoregressive.store_prompts,
                self._prompts or self._empty_prompts(),
                padded_rows(rows, size, groups),
                fresh,
            )
            seconds += storing
        self.charge(rows * self._group_size, seconds, ids.size)

    def _empty_prompts(self) -> Prompt:
        config, groups = self.engine.config, len(self._waiting)
        cache = self.engine.empty_cache(groups, config.kv_heads, self._capacity)
        lengths, logits = (
            np.ones(groups, np.int32),
            np.zeros((groups, config.vocab_size), np.float32),
        )
        return Prompt(cache, *jax.device_put((lengths, logits)))

    def _layout(self, engine: Engine, batch_size: int | None) -> tuple[int, int]:
        """The number of groups, and of slots in each."""
        config, dtype, length = engine.config, engine.dtype, self._sampler.length
        slots, prompts = batch_size or self._saturating, len(self._requests)
        samples = max(map(len, self._requests))
        size = min(samples, slots, max(ceil_div(samples, _SAMPLES_PER_SLOT), slots // prompts))

        scores = 3 * 4 * config.heads * (self._capacity + length)
        slot_bytes = planning.cache_bytes(config, dtype, length) + scores
        slot_bytes += planning.pass_bytes(config, dtype, positions=1, predicted=1)
        prompt_bytes = planning.cache_bytes(config, dtype, self._capacity)
        read_at_once = max(self._capacity, min(self._saturating, prompts * self._capacity))
        reading = planning.pass_bytes(config, dtype, read_at_once, predicted=1)
        reading += planning.cache_bytes(config, dtype, read_at_once)

        least = size if batch_size else 1
        size = planning.fitting(size, slot_bytes, least=least, reserved=reading + prompt_bytes)
        groups = min(prompts, slots // size)
        group_bytes = prompt_bytes + size * slot_bytes
        return planning.fitting(groups, group_bytes, least=1, reserved=reading), size
