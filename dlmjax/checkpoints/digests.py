"""Digests of every byte of a model's weights, remembered for as long as their files are unchanged.

A digest is of the weights as dlmjax holds them, so a hub-layout folder and its conversion agree.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from dlmjax.errors import DlmjaxError, require
from dlmjax.files import digest, read_json, write_json
from dlmjax.machine import cache_folder

# Weights under this many bytes are hashed every time, which takes no longer than a clock's tick.
_LEAST_REMEMBERED_BYTES = 2**26
# In seconds, the longest tick of a file system's clock: a few of the kernel's 10 ms, or FAT's 2 s.
_FINE_TICK, _COARSE_TICK = 0.05, 2.0


class _FileState(NamedTuple):
    """What changes when a file is written or replaced. A program can reset all but the ctime."""

    path: str
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


def hash_pieces(dtype: str, pieces: Iterable[bytes | memoryview]) -> str:
    """Returns the 128-bit hash of one weight, from its NumPy dtype's name and its bytes."""
    hashed = xxhash.xxh3_128(dtype.encode())
    for piece in pieces:
        hashed.update(piece)
    return hashed.hexdigest()


def hash_array(weight: np.ndarray) -> str:
    """Returns what `hash_pieces` does, for a weight that is in memory."""
    return hash_pieces(weight.dtype.name, [np.ascontiguousarray(weight).view(np.uint8).data])


def remembered(files: Sequence[Path], layout: object, compute: Callable[[], str]) -> str:
    """Returns `compute()`, from the user's cache if it has it for these files as they are now.

    `layout` is all else that the result depends on.
    """
    states = _states(files)
    is_small = sum(state.size for state in states) < _LEAST_REMEMBERED_BYTES
    if is_small or os.name == "nt":  # Windows gives a file's creation as its ctime.
        return compute()
    key = digest([states, layout])
    with contextlib.suppress(DlmjaxError, RuntimeError):  # The latter: there is no home folder.
        entry = read_json(_entry(key))
        if entry.get("check") == digest([key, entry.get("digest")]):
            return entry["digest"]
    # A write in the same tick as the last one would leave the ctime as it is, so let that pass.
    is_coarse = all(state.ctime_ns % 10**9 == 0 for state in states)
    time.sleep(_COARSE_TICK if is_coarse else _FINE_TICK)
    result = compute()
    # If a file changed meanwhile, the result may be of neither its old content nor its new.
    require(
        _states(files) == states,
        f"the weights in {os.path.commonpath(files)} changed while they were read; try again",
    )
    with contextlib.suppress(OSError, RuntimeError):
        write_json(_entry(key), {"digest": result, "check": digest([key, result])})
    return result


def _states(files: Sequence[Path]) -> list[_FileState]:
    stats = {str(path.resolve()): path.stat() for path in files}
    return [
        _FileState(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        for path, stat in sorted(stats.items())
    ]


def _entry(key: str) -> Path:
    return cache_folder() / "digests" / f"{key}.json"
