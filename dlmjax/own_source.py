"""Whether this process runs dlmjax's source as it is on disk, and no code of a user's."""

import hashlib
from pathlib import Path

_COMPILED_PACKAGES = ("models", "decoding", "runtime")

_vouched: tuple[str, dict[Path, int]] | None = None


def vouch() -> None:
    """Only for dlmjax's own entry points: a user's script could replace any function."""
    global _vouched
    files = _change_times()
    content = b"\0".join(path.read_bytes() for path in sorted(files))
    _vouched = (hashlib.sha256(content).hexdigest(), files) if files else None


def fingerprint() -> str | None:
    """None once a file has been touched, since it may have been imported before or after."""
    return _vouched[0] if _vouched and _vouched[1] == _change_times() else None


def _change_times() -> dict[Path, int]:
    folders = (Path(__file__).parent / package for package in _COMPILED_PACKAGES)
    files = (path for folder in folders for path in folder.rglob("*.py") if path.is_file())
    return {path: path.stat().st_mtime_ns for path in files}
