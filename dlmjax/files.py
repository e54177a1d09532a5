"""Reading JSON objects, and naming and writing files that appear whole or not at all."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dlmjax.errors import DlmjaxError, require

Json = dict[str, Any]


def user_path(name: str | os.PathLike[str]) -> Path:
    """Returns the path with `~` expanded. As in a shell, one that names nobody stays."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def read_json(path: Path) -> Json:
    """Returns the object that a JSON file holds."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise DlmjaxError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise DlmjaxError(f"{path} is not valid JSON: {error}") from error
    require(isinstance(content, dict), f"{path} must hold a JSON object")
    return content


def write_json(path: Path, content: Json) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def write_text(path: Path, text: str) -> None:
    """Writes a file that appears whole or not at all."""
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def digest(content: object) -> str:
    """Returns a short hash of anything that JSON or `repr` can write."""
    text = json.dumps(content, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def require_vacant(folder: Path) -> None:
    """Refuses a path that is neither absent nor an empty folder."""
    is_vacant = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    require(is_vacant, f"{folder} already exists; remove it or choose another --out")


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields a path for a file or folder that becomes `target` if the block succeeds."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.partial-", dir=target.parent) as stage:
        draft = Path(stage, target.name)
        yield draft
        for path in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        draft.replace(target)
