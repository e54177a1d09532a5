"""Tells whether this process runs dlmjax's source as it is on disk, and no code of a user's.

Only then can a digest of that source name a compiled program (see `runtime/program_cache.py`).
"""

import hashlib
from pathlib import Path
from typing import NamedTuple


class _Snapshot(NamedTuple):
    digest: str
    change_times: dict[Path, tuple[int, int]]


_snapshot: _Snapshot | None = None
_has_run_user_code = False


def take_snapshot() -> None:
    """Digests all of dlmjax's source. Only dlmjax's own entry points may call it, as they start."""
    global _snapshot
    times, hashed = _change_times(), hashlib.sha256()
    for path in sorted(times):
        name = path.relative_to(Path(__file__).parent).as_posix()
        hashed.update(b"%s\0%s\0" % (name.encode(), path.read_bytes()))
    _snapshot = _Snapshot(hashed.hexdigest(), times) if times else None


def note_user_code() -> None:
    """Makes `digest` None for the rest of the process: a user's code can replace any function."""
    global _has_run_user_code
    _has_run_user_code = True


def digest() -> str | None:
    """Returns the snapshot's digest, or None if it may not describe the code that runs.

    A file that was touched since the snapshot may have been imported before that or after.
    """
    if _snapshot is None or _has_run_user_code or _snapshot.change_times != _change_times():
        return None
    return _snapshot.digest


def _change_times() -> dict[Path, tuple[int, int]]:
    stats = {path: path.stat() for path in Path(__file__).parent.rglob("*.py") if path.is_file()}
    return {path: (stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items()}
