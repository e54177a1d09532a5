"""Copies the caches of samples that may go on from their slots to the model's pool."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from dlmjax.decoding import chunks
from dlmjax.decoding.autoregressive import Group
from dlmjax.kernels.arrays import ceil_div
from dlmjax.models.attention import Cache
from dlmjax.runtime import devices
from dlmjax.runtime.batches import common_prefix
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Job
from dlmjax.runtime.kept_caches import NO_ROWS, Kept, Pool
from dlmjax.runtime.programs import Call, Program
from dlmjax.runtime.slots import Slot


class Prefix(NamedTuple):
    """The start of a job's context, in the pool."""

    kept: Kept
    length: int

    @property
    def rows(self) -> np.ndarray:
        return self.kept.rows[: self.length]


class _Run(NamedTuple):
    """Positions in a row of one cache in the slots, and the pool's rows that they go to."""

    device: int
    cache: int
    """Counted through the groups, or through all their slots."""
    start: int
    rows: np.ndarray


def keeps_cache(job: Job) -> bool:
    """Says whether a job may need a kept cache, or leave one."""
    return bool(job.pause or job.progress) or job.after is not None


def settled_prompt(job: Job) -> int:
    """Counts the positions of a job's prompt that the generation before it has paid for.

    That never computed its last token. The prompt's last is always computed, for its logits.
    """
    return 0 if job.after is None else common_prefix(job.after[:-1], job.prompt[:-1])


def find_prefix(pool: Pool | None, job: Job, device: int | None = None) -> Prefix | None:
    """Returns what the pool still has of the generation that a job goes on from."""
    if job.progress:
        earlier, length = job.context[:-1], len(job.context) - 1
    elif job.after is not None:
        earlier, length = job.after[:-1], settled_prompt(job)
    else:
        return None
    kept = pool.find(earlier, device) if pool and length else None
    return Prefix(kept, length) if kept else None


class Keeper:
    """Gathers the samples that a chunk has finished, and keeps their caches together."""

    def __init__(self, engine: Engine, pool: Pool) -> None:
        self._engine = engine
        self.pool = pool
        self._finished: list[tuple[Slot, Job, np.ndarray]] = []

    def note(self, slot: Slot, job: Job, ids: np.ndarray) -> None:
        """Marks a slot for the next `keep`, with the tokens that it has written since its start."""
        self._finished.append((slot, job, ids))

    def keep(self, groups: Group) -> None:
        """Starts to copy the noted slots' caches, as far as the pool has room."""
        from_groups: list[_Run] = []
        from_own: list[_Run] = []
        group_size = groups.own[0].keys.shape[2] if groups.own else 0
        # Held here until they are written, so that the pool cannot lend their rows again.
        contexts: dict[tuple[int, bytes], Kept | None] = {}
        reserved: list[tuple[np.ndarray, Kept]] = []

        def reserve(ids: np.ndarray, device: int, shared: np.ndarray) -> Kept | None:
            if kept := self.pool.reserve(device, shared, len(ids) - len(shared)):
                reserved.append((ids, kept))
            return kept

        for (device, group, place), job, ids in self._finished:
            context = job.context
            if (name := (device, context.tobytes())) not in contexts:  # Forks share its rows.
                prefix = find_prefix(self.pool, job, device)
                shared = prefix.rows if prefix else NO_ROWS
                if kept := contexts.setdefault(name, reserve(context, device, shared)):
                    from_groups.append(_Run(device, group, len(shared), kept.rows[len(shared) :]))
            parent = contexts[name]
            # The last token has been drawn, and not yet computed.
            if parent and (kept := reserve(np.append(context, ids[:-1]), device, parent.rows)):
                rows = kept.rows[len(context) :]
                if groups.own:
                    from_own.append(_Run(device, group * group_size + place, 0, rows))
                else:
                    from_groups.append(_Run(device, group, len(context), rows))
        self._finished.clear()
        for call in self._calls(groups, from_groups, from_own):
            self.pool.arrays, _ = self._engine.programs.start(call)
        for ids, kept in reserved:
            self.pool.add(ids, kept)

    def idle_call(self, groups: Group) -> Call:
        """Returns the call that `keep` makes for such groups, with nothing to copy."""
        nothing = self._moves([], self._positions_per_call(groups))
        return _COPY(self.pool.arrays, groups.cache, groups.own, nothing, nothing)

    def wait(self) -> None:
        """Waits for the copies, which would otherwise run into another model's time."""
        jax.block_until_ready(self.pool.arrays[0].keys)

    def _calls(self, groups: Group, *sources: list[_Run]) -> Iterator[Call]:
        """Yields calls of one shape, until they cover the runs from both kinds of cache."""
        size, counts = self._positions_per_call(groups), [0.0]
        for runs in sources:
            lengths = [len(run.rows) for run in runs]
            counts += np.bincount([run.device for run in runs], lengths).tolist() if runs else []
        total = ceil_div(int(max(counts)), size) * size
        moves = [self._moves(runs, total) for runs in sources]
        for start in range(0, total, size):
            parts = (each[..., start : start + size] for each in moves)
            yield _COPY(self.pool.arrays, groups.cache, groups.own, *parts)

    def _positions_per_call(self, groups: Group) -> int:
        """Returns those of a busy pass, or all that the groups' caches have if that is fewer."""
        _, count, _, capacity, _ = groups.cache[0].keys.shape
        return min(count * capacity, 2 * devices.busy_positions(self._engine.config))

    def _moves(self, runs: list[_Run], total: int) -> Int[np.ndarray, "devices 3 total"]:
        """Lists each position's cache, its place there and its row in the pool, with padding."""
        moves = np.zeros((self._engine.device_count, 3, total), np.int32)
        moves[:, 2], used = self.pool.no_rows(total), [0] * len(moves)
        for device, cache, start, rows in runs:
            at = moves[device, :, used[device] : used[device] + len(rows)]
            at[0], at[1], at[2] = cache, start + np.arange(len(rows)), rows
            used[device] += len(rows)
        return moves


def _copy(pool: Cache, shared: Cache, own: Cache, shared_moves: Any, own_moves: Any) -> Cache:
    for source, (caches, places, rows) in ((shared, shared_moves), (own, own_moves)):
        if source:
            fresh = jax.tree.map(jax.tree_util.Partial(_positions, caches, places), source)
            pool = chunks.store(pool, rows, fresh)
    return pool


@jax.jit  # Every layer's cache has one shape, which is then traced once.
def _positions(caches: Array, places: Array, field: Array) -> Array:
    """Gathers from caches that have heads first. Flat indices leave XLA nothing to transpose."""
    heads, capacity, width = field.shape[-3:]
    flat = (caches[:, None] * heads + jnp.arange(heads)) * capacity + places[:, None]
    return field.reshape(-1, width)[flat]


_COPY = Program(_copy, donates=True)
