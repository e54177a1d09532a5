"""Keeps a paused rollout's exact `blocks` cache in the model's pool, for its forks to load."""

import jax
import numpy as np
from jaxtyping import Array, Int

from dlmjax.decoding import chunks
from dlmjax.decoding.rollout import Rollout
from dlmjax.decoding.samplers import Diffusion
from dlmjax.models.attention import Cache
from dlmjax.runtime import kept_caches
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Job
from dlmjax.runtime.kept_caches import NO_ROWS, Kept, Pool
from dlmjax.runtime.programs import Program
from dlmjax.runtime.slots import Slot, only_row


class BlockCaches:
    """Copies between the pool and one set of slots."""

    def __init__(self, engine: Engine, sampler: Diffusion, pool: Pool) -> None:
        self._engine, self._sampler, self._pool = engine, sampler, pool

    def find(self, job: Job, device: int | None = None) -> Kept | None:
        """Returns what the pool still has of a job's last pause, on that device or on any."""
        if job.progress is None:
            return None
        return self._pool.find(self._name(self._cached_ids(job.progress.loop.rollout)), device)

    def keep(self, job: Job, rollout: Rollout, cache: Cache, slot: Slot) -> None:
        """Copies a paused slot's new positions to the pool, if there is room."""
        (device, _), ids, pool = slot, self._cached_ids(rollout), self._pool
        if not len(ids) or pool.find(self._name(ids), device):
            return
        parent = self.find(job, device)
        shared = parent.rows if parent else NO_ROWS
        if kept := pool.reserve(device, shared, len(ids) - len(shared)):
            slots, capacity = cache[0].keys.shape[1:3]
            rows = pool.no_rows(capacity)
            rows[device, len(shared) : len(ids)] = kept.rows[len(shared) :]
            call = _KEEP(pool.arrays, rows, cache, only_row(slot, len(rows), slots))
            pool.arrays, _ = self._engine.programs.start(call)
            pool.add(self._name(ids), kept)

    def load(self, kept: Kept, cache: Cache, slot: Slot) -> Cache:
        """Returns the slots' cache, with a kept one at the start of this slot's."""
        devices, slots, capacity = cache[0].keys.shape[:3]
        rows = np.zeros((devices, 1, capacity), np.int32)
        rows[kept.device, 0, : len(kept.rows)] = kept.rows
        call = _LOAD(cache, only_row(slot, devices, slots), self._pool.arrays, rows)
        return self._engine.programs.start(call)[0]

    def _cached_ids(self, rollout: Rollout) -> Array:
        """Returns the ids with final keys and values. A block gets those as the next one opens."""
        size = self._sampler.block
        blocks = int(rollout.settled) // size - int(rollout.block_passes == 0)
        return rollout.canvas[: max(0, self._sampler.origin(rollout.prompt_length) + blocks * size)]

    def _name(self, ids: Array) -> np.ndarray:
        """Adds the block length to the ids, since the same ids attend otherwise under another."""
        return np.concatenate([ids, [-self._sampler.block]])


def _keep(pool: Cache, rows: Int[Array, "capacity"], cache: Cache, slot: Int[Array, "1"]) -> Cache:
    return chunks.store(pool, rows, jax.tree.map(lambda each: each[slot[0]], cache))


def _load(
    cache: Cache, slot: Int[Array, "1"], pool: Cache, rows: Int[Array, "1 capacity"]
) -> Cache:
    return chunks.store(cache, slot, kept_caches.read(pool, rows))


_KEEP = Program(_keep, donates=True)
_LOAD = Program(_load, donates=True)
