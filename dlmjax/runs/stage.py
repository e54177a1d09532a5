"""One stage's records, in an append-only file for each shard that has written any."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from dlmjax.errors import DlmjaxError
from dlmjax.files import Json, staged
from dlmjax.settings import WHOLE_RUN, Shard


class Stage:
    """A shard reads its own problems' records from all the files, and writes to its own."""

    def __init__(self, path: Path, shard: Shard = WHOLE_RUN) -> None:
        self._path = path
        self._shard = shard
        self._own = path if shard == WHOLE_RUN else path.with_suffix(f".shard-{shard}.jsonl")
        self._is_mended = False

    def __iter__(self) -> Iterator[Json]:
        for path in self._files():
            if self._shard == WHOLE_RUN or path == self._own:
                yield from _records(path)
            elif not self._is_siblings(path):
                yield from (each for each in _records(path) if self._shard.owns(each["problem"]))

    def append(self, records: Iterable[Json]) -> None:
        """The records are on disk when this returns."""
        try:
            self._drop_torn_line()
            _write(self._own, records)
        except OSError as error:
            self._is_mended = False
            raise DlmjaxError(
                f"cannot write {self._own}: {error.strerror}; the same command will go on from here"
            ) from error

    def replace(self, records: Iterable[Json], lock: AbstractContextManager[object]) -> None:
        """Puts these in place of the shard's records, wherever an earlier sharding left them."""
        with staged(self._own) as draft:
            _write(draft, records)
            with lock:
                for path in self._files():
                    if not self._is_siblings(path) and path != self._own:
                        self._remove_own_records(path)

    def _remove_own_records(self, path: Path) -> None:
        with staged(path) as draft:
            _write(draft, (r for r in _records(path) if not self._shard.owns(r["problem"])))
        if not path.stat().st_size:
            path.unlink()

    def _files(self) -> list[Path]:
        shards = sorted(self._path.parent.glob(f"{self._path.stem}.shard-*.jsonl"))
        return [self._path, *shards] if self._path.exists() else shards

    def _is_siblings(self, path: Path) -> bool:
        return path.stem.endswith(f"-of-{self._shard.total}")

    def _drop_torn_line(self) -> None:
        if self._own.exists() and not self._is_mended:
            with self._own.open("r+b") as file:
                file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        self._is_mended = True


def _records(path: Path) -> Iterator[Json]:
    """A last line without its end was torn, or is still being written."""
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.endswith(b"\n"):
                return
            try:
                record = json.loads(line)
                int(record["problem"])
            except (ValueError, KeyError, TypeError) as error:
                raise DlmjaxError(
                    f"{path}, line {number} is damaged; "
                    "delete it, and the files of later stages, to redo it"
                ) from error
            yield record


def _write(path: Path, records: Iterable[Json]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
        file.flush()
        os.fsync(file.fileno())
