"""A run folder: its config, and one append-only file of records for each stage."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json, read_json, write_json

FORMAT = 1


class Stage:
    def __init__(self, path: Path) -> None:
        self._path = path
        if path.exists():
            self._drop_torn_line()

    def __iter__(self) -> Iterator[Json]:
        if not self._path.exists():
            return
        with self._path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    yield json.loads(line)
                except ValueError as error:
                    raise DlmjaxError(
                        f"{self._path}, line {number} is damaged; "
                        "delete it, and the files of later stages, to redo it"
                    ) from error

    def append(self, records: Iterable[Json]) -> None:
        """The records are on disk when this returns."""
        with self._path.open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)
            file.flush()
            os.fsync(file.fileno())

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)

    def _drop_torn_line(self) -> None:
        with self._path.open("r+b") as file:
            whole = sum(len(line) for line in file if line.endswith(b"\n"))
            if whole < file.tell():
                file.truncate(whole)


class Run:
    def __init__(self, folder: Path, config: Json) -> None:
        self.folder = folder
        self.config = config
        self._stages: dict[str, Stage] = {}

    def stage(self, name: str) -> Stage:
        if name not in self._stages:
            self._stages[name] = Stage(self.folder / f"{name}.jsonl")
        return self._stages[name]


@contextlib.contextmanager
def open_run(folder: Path, identity: Json, details: Json) -> Iterator[Run]:
    """Starts or resumes a run, and holds its lock.

    `identity` is all that the records depend on, and must match on resuming. `details` may
    change, and the config keeps their earlier values.
    """
    config_file = folder / "config.json"
    is_ours = config_file.exists() or not any(folder.glob("[!.]*"))
    require(is_ours, f"{folder} holds other files and no run; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise DlmjaxError(f"another process is running in {folder}") from error
    with lock:
        config = json.loads(
            json.dumps({"format": FORMAT, "identity": identity, **details, "earlier": []})
        )
        if config_file.exists():
            stored = read_json(config_file)
            _require_same(folder, stored, config)
            config["identity"] = stored["identity"] | config["identity"]
            replaced = {key: stored.get(key) for key in details if stored.get(key) != config[key]}
            config["earlier"] = stored.get("earlier", []) + ([replaced] if replaced else [])
        write_json(config_file, config)
        yield Run(folder, config)


def _require_same(folder: Path, stored: Json, config: Json) -> None:
    require(
        stored.get("format") == FORMAT and "identity" in stored,
        f"{folder} is not a run folder of format {FORMAT}; choose another --out",
    )
    old, new = stored["identity"], config["identity"]
    changes = [
        f"{key} was {json.dumps(old[key])} and is now {json.dumps(new[key])}"
        for key in new
        if key in old and old[key] != new[key]
    ]
    require(
        not changes, f"{folder} holds another run: {'; '.join(changes[:3])}. Choose another --out"
    )
