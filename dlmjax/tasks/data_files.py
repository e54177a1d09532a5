"""Reads the rows of a JSON, JSON-lines, CSV or Parquet file, which may be gzipped."""

import contextlib
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json
from dlmjax.tasks.rows import KNOWN_COLUMNS, Row, column_key

PlacedRow = tuple[str, Row]
"""A phrase that says where a row is, such as `a.csv, line 3`, and the row."""

MAX_BYTES = 256 * 2**20

_VALUE_START = re.compile(r"[^\s\ufeff]")
_DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}
_TOTAL = re.compile("(?:grand )?totals?:?", re.IGNORECASE)
_HEADER_LINES = 50
_HEADER_LENGTH = 100_000


class TornLineError(DlmjaxError):
    """A JSON file ends in the middle of its last line."""


def read_each[Item](path: Path, read_row: Callable[[Json], Item]) -> list[Item]:
    """Returns what `read_row` makes of each row. Its errors get the row's place in front."""
    items = []
    for place, row in read_rows(path):
        with errors_at(place):
            items.append(read_row(row))
    require(items, f"{path} holds no rows")
    return items


@contextlib.contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Puts a row's place in front of the errors that reading it raises."""
    try:
        yield
    except DlmjaxError as error:
        raise DlmjaxError(f"{place}: {error}") from error
    except KeyError as error:  # From a `read_row` of the user's own.
        raise DlmjaxError(f"{place}: {error} is missing") from error


def read_rows(path: Path) -> Iterator[PlacedRow]:
    """Yields each row with its place. The file's name says which form it has."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    require(
        suffix in _READERS, f"{path}: the name must end in {', '.join(_READERS)}, or that and .gz"
    )
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        _require_size(len(content), path)
        yield from _READERS[suffix](content, path)
    except UnicodeDecodeError as error:
        raise DlmjaxError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (OSError, EOFError, ValueError, NotImplementedError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise DlmjaxError(f"cannot read {path}: {reason}") from error


def _as_text(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig")


def _json_rows(content: bytes, path: Path) -> Iterator[PlacedRow]:
    """Yields the objects of a file that has them one after another, or in an array."""
    text, decoder = _as_text(content).read(), json.JSONDecoder()
    expected = "expected one JSON object a line, or an array of them"
    line, start, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", start, found.start())
        start, place = found.start(), f"{path}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            kind = DlmjaxError if "\n" in text[start:] else TornLineError
            raise kind(f"{place}: {expected}: {error}") from error
        if isinstance(value, dict) and ".jsonl" not in path.name.lower():
            value = _unwrapped(value)
        is_array = isinstance(value, list)
        for number, item in enumerate(value if is_array else [value], 1):
            item_place = f"{place}, item {number}" if is_array else place
            require(isinstance(item, dict), f"{item_place}: {expected}")
            yield item_place, Row(item.items())


def _unwrapped(content: Json) -> Any:
    """Returns the rows that an object wraps, as d1's `generations`, or else the object itself."""
    arrays = [
        name
        for name, value in content.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    is_row = any(column_key(name) in KNOWN_COLUMNS for name in content.keys() - arrays)
    return content[arrays[0]] if len(arrays) == 1 and not is_row else content


def _csv_rows(content: bytes, path: Path) -> Iterator[PlacedRow]:
    csv.field_size_limit(MAX_BYTES)  # The plus tests are far over the default.
    skipped, delimiter, header = _find_header(_as_text(content), path)
    reader = csv.reader(
        islice(_as_text(content), skipped, None),
        delimiter=delimiter,
        # Unless the header has such spaces, one that starts a cell may be a program's indent.
        skipinitialspace=f"{delimiter} " in header,
        strict=True,
    )
    place = f"{path}, line {skipped + 1}"
    try:
        names = _column_names(next(reader))
        width = max(number for number, name in enumerate(names, 1) if name)
        for cells in reader:
            place = f"{path}, line {skipped + reader.line_num}"
            require(
                not "".join(cells[width:]).strip(),
                f"{place}: more cells than the header has names; "
                f"put quotes around a cell that holds a {_DELIMITERS[delimiter]}",
            )
            require(
                not (cells and _TOTAL.fullmatch(cells[0].strip())),
                f"{place} seems to be a row of totals; delete it",
            )
            # Files that were joined repeat their header.
            if "".join(cells).strip() and _column_names(cells) != names:
                cells += [""] * (width - len(cells))
                yield place, Row(zip(names[:width], cells, strict=False), delimiter)
    except csv.Error as error:
        raise DlmjaxError(f"{place}: the next row's quotes do not pair up: {error}") from error


def _find_header(lines: Iterator[str], path: Path) -> tuple[int, str, str]:
    """Returns the header's line number from 0, its delimiter and its text.

    Titles, blank lines and Excel's `sep=;` may stand above it. It is the first line with two known
    column names or, for a task with columns of its own, the first line with two cells.
    """
    first_with_cells = None
    for number, line in enumerate(islice(lines, _HEADER_LINES)):
        header = line[:_HEADER_LENGTH]
        for delimiter in sorted(_DELIMITERS, key=header.count, reverse=True):
            [cells] = csv.reader([header], delimiter=delimiter, skipinitialspace=True)
            names = [column_key(name) for name in cells if name.strip()]
            if len(KNOWN_COLUMNS.intersection(names)) > 1:
                return number, delimiter, header
            if len(names) > 1 and first_with_cells is None:
                first_with_cells = number, delimiter, header
    if first_with_cells is None:
        raise DlmjaxError(f"{path} has no header: a line must name two columns or more")
    return first_with_cells


def _column_names(cells: list[str]) -> list[str]:
    return [name.removeprefix("\ufeff").strip().lower() for name in cells]


def _parquet_rows(content: bytes, path: Path) -> Iterator[PlacedRow]:
    from dlmjax.tasks import parquet  # pyarrow is slow to import.

    _require_size(parquet.unpacked_size(content, MAX_BYTES), path)
    for number, row in enumerate(parquet.rows(content), 1):
        yield f"{path}, row {number}", Row(row.items())


def _require_size(size: int, path: Path) -> None:
    require(size <= MAX_BYTES, f"{path} is over the limit of {MAX_BYTES // 2**20} MiB, unpacked")


_READERS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json_rows),
    **dict.fromkeys((".csv", ".tsv"), _csv_rows),
    ".parquet": _parquet_rows,
}
