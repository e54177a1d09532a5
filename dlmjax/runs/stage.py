"""One stage's records, in an append-only file for each shard that has written any."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from dlmjax.errors import DlmjaxError
from dlmjax.files import Json, staged
from dlmjax.runs import encoding
from dlmjax.runs.records import Record
from dlmjax.settings import WHOLE_RUN, Shard


class Stage[Kind: Record]:
    """A shard reads its own problems' records from all the files, and writes to its own."""

    def __init__(
        self,
        path: Path,
        kind: type[Kind],
        shard: Shard = WHOLE_RUN,
        upgrade: Callable[[Json], Json] = dict,
    ) -> None:
        """`upgrade` brings a record of an earlier format up to date."""
        self.path, self._kind, self._shard, self._upgrade = path, kind, shard, upgrade
        self._own = path if shard == WHOLE_RUN else path.with_suffix(f".shard-{shard}.jsonl")
        self._is_mended = False

    def __iter__(self) -> Iterator[Kind]:
        """Yields each record once, however often the files repeat it."""
        seen: set[Any] = set()
        for path in self._files():
            for record in () if self._is_siblings(path) else self._records(path):
                if self._shard.owns(record.problem) and record.key not in seen:
                    seen.add(record.key)
                    yield record

    def is_empty(self) -> bool:
        """Whether no shard has written a record."""
        return not any(path.stat().st_size for path in self._files())

    def append(self, records: Iterable[Kind]) -> None:
        """Adds records, which are on disk when this returns."""
        try:
            self._drop_torn_line()
            _write(self._own, records)
        except OSError as error:
            self._is_mended = False
            raise DlmjaxError(
                f"cannot write {self._own}: {error.strerror}; the same command will go on from here"
            ) from error

    def replace(self, records: Iterable[Kind], lock: AbstractContextManager[object]) -> None:
        """Puts these in place of the shard's records, wherever an earlier sharding left them."""
        with staged(self._own) as draft:
            _write(draft, records)
            with lock:
                for path in self._files():
                    if not self._is_siblings(path) and path != self._own:
                        self._remove_own_records(path)

    def _remove_own_records(self, path: Path) -> None:
        with staged(path) as draft:
            _write(draft, (r for r in self._records(path) if not self._shard.owns(r.problem)))
        if not path.stat().st_size:
            path.unlink()

    def _files(self) -> list[Path]:
        shards = sorted(self.path.parent.glob(f"{self.path.stem}.shard-*.jsonl"))
        return [self.path, *shards] if self.path.exists() else shards

    def _is_siblings(self, path: Path) -> bool:
        """Whether the file is of another shard of this sharding, and so has none of our records."""
        is_same_sharding = path.stem.endswith(f"-of-{self._shard.total}") and self._shard.total > 1
        return is_same_sharding and path not in (self._own, self.path)

    def _drop_torn_line(self) -> None:
        if self._own.exists() and not self._is_mended:
            with self._own.open("r+b") as file:
                file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        self._is_mended = True

    def _records(self, path: Path) -> Iterator[Kind]:
        with path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if not line.endswith(b"\n"):  # It was torn, or is still being written.
                    return
                if line.isspace():
                    continue
                try:
                    record = encoding.decode(self._upgrade(json.loads(line)), self._kind)
                except encoding.FAULTS as error:
                    raise DlmjaxError(
                        f"{path}, line {number} is damaged ({error}); delete that line, and run "
                        "the run's command again to redo it"
                    ) from error
                yield record


def _write(path: Path, records: Iterable[Record]) -> None:
    with path.open("a", encoding="utf-8", newline="\n") as file:
        file.writelines(encoding.dumps(record) + "\n" for record in records)
        file.flush()
        os.fsync(file.fileno())
