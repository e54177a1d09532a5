"""Keeps exact KV caches on the devices between calls, within a bound on their memory.

A model's pool has a row for each kept position. A sequence is a list of rows, so a fork shares its
parent's and copies nothing. Sequences are found by their ids, and any may be gone when it is
wanted: callers then recompute it. docs/kept-caches.md has the bounds.
"""

import weakref
from collections import OrderedDict
from concurrent.futures import Future
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Array, Int

from dlmjax.decoding import chunks
from dlmjax.models.attention import Cache
from dlmjax.runtime import devices
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.programs import Program, Programs

# A pool's share of the memory that weights leave free. Each model gets as much, whichever is first.
_SHARE = 1 / 8
# A further model's pool replaces the one that has gone unused longest.
_MOST_POOLS = 3
# A pool is allocated whole, so that its programs have one shape. These keep a small model's small.
_MOST_ROWS, _MOST_BYTES_ON_CPU = 2**18, 2**28
# A full pool frees this share beyond what is asked for, so that it is not searched for every fork.
_SPARE_SHARE = 1 / 64

NO_ROWS = np.zeros(0, np.int32)


@dataclass(frozen=True, eq=False)
class Kept:
    """Where a sequence's keys and values are. Its rows are not reused while anything holds this."""

    device: int
    rows: Int[np.ndarray, "positions"]


class Pool:
    """One model's kept caches. Each device has its own rows, and a sequence lies on one."""

    def __init__(self, engine: Engine, size: int) -> None:
        self.size = size
        """The rows on each device."""
        self.bytes = size * _row_bytes(engine)
        self.arrays: Cache = engine.allocate(engine.cache_shapes(size, engine.config.kv_heads))
        self._users = np.zeros((engine.device_count, size), np.int32)
        self._free = [NO_ROWS] * engine.device_count
        """Rows known to have no users. Others are looked for only once these run out."""
        self._sequences: list[OrderedDict[bytes, Kept]] = [OrderedDict() for _ in self._users]

    def find(self, ids: np.ndarray, device: int | None = None) -> Kept | None:
        """Returns the cache of exactly these ids, if that device, or by default any, has it."""
        key = _key(ids)
        for sequences in self._sequences if device is None else [self._sequences[device]]:
            if key in sequences:
                sequences.move_to_end(key)
                return sequences[key]
        return None

    def reserve(self, device: int, shared: np.ndarray, count: int) -> Kept | None:
        """Finds rows for `count` positions after the `shared` rows, which the caller holds.

        The least recently used sequences make way. It returns None if that is not enough.
        """
        if len(shared) + count > self.size:
            return None
        if len(self._free[device]) < count:
            self._make_way(device, count)
        users, free = self._users[device], self._free[device]
        if len(free) < count:
            return None
        kept, self._free[device] = (
            Kept(device, np.concatenate([shared, free[:count]])),
            free[count:],
        )
        users[kept.rows] += 1
        weakref.finalize(kept, _let_go, users, kept.rows)
        return kept

    def add(self, ids: np.ndarray, kept: Kept) -> None:
        """Lets `find` return a sequence, once the call that writes its rows has been started."""
        self._sequences[kept.device][_key(ids)] = kept

    def no_rows(self, *shape: int) -> np.ndarray:
        """Returns each device's distinct numbers past the last row, to which writes are dropped."""
        past = self.size + np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        return np.stack([past] * len(self._users))

    def write(
        self, engine: Engine, rows: Int[np.ndarray, "devices size width"], fresh: Cache
    ) -> Future[float]:
        """Starts to write a pass's keys and values to `rows`, and returns a future of its time."""
        (_, self.arrays), seconds = engine.programs.start_timed(_WRITE(self.arrays, rows, fresh))
        return seconds

    def _make_way(self, device: int, count: int) -> None:
        """Finds the free rows, after dropping sequences if they are fewer than `count`."""
        users, sequences = self._users[device], self._sequences[device]
        if self.size - np.count_nonzero(users) < count:
            wanted = count + int(_SPARE_SHARE * self.size)
            while sequences and self.size - np.count_nonzero(users) < wanted:
                sequences.popitem(last=False)
        self._free[device] = np.flatnonzero(users == 0).astype(np.int32)


_pools: weakref.WeakKeyDictionary[Programs, Pool] = weakref.WeakKeyDictionary()
"""By the model's programs, so that a pool goes with its model. The last was used last."""


def open_pool(engine: Engine) -> None:
    """Gives a model a pool, unless it has one or there is no room.

    Call it before sizing batches, which then leave it its room, or release it if they must.
    """
    pool = _pools.pop(engine.programs, None)
    # A write that was interrupted has taken the arrays with it.
    if pool is None or pool.arrays[0].keys.is_deleted():
        for programs in list(_pools)[: 1 - _MOST_POOLS]:
            del _pools[programs]
        if (size := _pool_size(engine)) == 0:
            return
        pool = Pool(engine, size)
    _pools[engine.programs] = pool


def pool_of(engine: Engine) -> Pool | None:
    return _pools.get(engine.programs)


def held_bytes() -> int:
    """Returns what all models' pools take on one device."""
    return sum(pool.bytes for pool in _pools.values())


def release_all() -> bool:
    """Frees every model's pool, for work that needs the memory. It says whether there was any."""
    had_any = bool(_pools)
    _pools.clear()
    return had_any


def read(arrays: Cache, rows: Int[Array, "size capacity"]) -> Cache:
    """Gathers sequences' caches, inside a program. Padding may name any row: it is hidden."""
    return chunks.take(arrays, rows)


def _pool_size(engine: Engine) -> int:
    """Returns a new pool's rows: one of a few sizes, so that other runs find its programs."""
    allowed = int(_SHARE * (devices.free_bytes(engine.programs.devices) + held_bytes()))
    if not devices.has_accelerator():
        allowed = min(allowed, _MOST_BYTES_ON_CPU)
    rows = min(allowed // _row_bytes(engine), _MOST_ROWS)
    step = 1 << max(0, rows.bit_length() - 3)
    return rows - rows % step


def _row_bytes(engine: Engine) -> int:
    shapes = jax.tree.leaves(engine.cache_shapes(engine.config.kv_heads))
    return sum(each.size * each.dtype.itemsize for each in shapes)


def _key(ids: np.ndarray) -> bytes:
    return np.asarray(ids, np.int32).tobytes()


def _let_go(users: np.ndarray, rows: np.ndarray) -> None:
    users[rows] -= 1


def _write(arrays: Cache, rows: Int[Array, "size width"], fresh: Cache) -> tuple[Array, Cache]:
    """Returns the pool, after a result to time: the next write may take the pool's memory."""
    flat = jax.tree.map(lambda each: jax.lax.collapse(each, 0, 2), fresh)
    return rows[0, 0], chunks.store(arrays, rows.ravel(), flat)


_WRITE = Program(_write, donates=True)
