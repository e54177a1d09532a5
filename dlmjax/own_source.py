"""Whether this process runs dlmjax's source as it is on disk, and no code of a user's."""

import hashlib
from pathlib import Path

_vouched: str | None = None


def vouch() -> None:
    """Only for dlmjax's own entry points: a user's script could replace any function."""
    global _vouched
    _vouched = _read()


def fingerprint() -> str | None:
    """None once a file has changed, since a module may have been imported before or after."""
    return _vouched if _vouched and _vouched == _read() else None


def _read() -> str:
    paths = sorted(filter(Path.is_file, Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()
