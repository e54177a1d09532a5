"""Reads the rows of a JSON-lines, CSV or Parquet file; the first two may be gzipped."""

import ast
import contextlib
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json

Item = TypeVar("Item")

MAX_BYTES = 256 * 2**20

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")


def read_each(path: Path, read_row: Callable[[Json], Item]) -> list[Item]:
    """What `read_row` makes of each row. Its errors get the row's place in front."""
    items = []
    for place, row in _read_rows(path):
        try:
            items.append(read_row(row))
        except DlmjaxError as error:
            raise DlmjaxError(f"{place}: {error}") from error
    require(items, f"{path} holds no rows")
    return items


def cell(row: Json, column: str, *, strip: bool = True) -> str:
    value = row.get(column)
    # `str` would write a small number with an exponent.
    text = format(Decimal(repr(value)), "f") if isinstance(value, float) else str(value)
    text = "" if value is None or text == "NaN" else text
    require(text.strip(), f"`{column}` is missing or empty; the row has {list(row)}")
    return text.strip() if strip else text


def object_cell(row: Json, column: str) -> Json:
    content = row.get(column)
    if not isinstance(content, dict):
        text = cell(row, column)
        try:  # A CSV cell holds it as JSON or, from pandas, as a Python literal.
            content = ast.literal_eval(text) if text.startswith("{'") else json.loads(text)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError) as error:
            raise DlmjaxError(f"`{column}` is not valid JSON") from error
    if not isinstance(content, dict):
        raise DlmjaxError(f"`{column}` must be an object")
    return content


def list_cell(row: Json, column: str) -> list[str]:
    """A CSV cell holds it as JSON, or as pandas prints a list or an array, which has no commas."""
    content: Any = row.get(column)
    if not isinstance(content, list):
        text = cell(row, column)
        with contextlib.suppress(ValueError, SyntaxError, RecursionError):
            if re.fullmatch(r"\[[\s,]*\]", _QUOTED.sub("", text)):
                content = list(map(ast.literal_eval, _QUOTED.findall(text)))
            content = json.loads(text)
    is_texts = isinstance(content, list) and all(isinstance(item, str) for item in content)
    require(is_texts, f"`{column}` must be a list of texts")
    return content


def _read_rows(path: Path) -> list[tuple[str, Json]]:
    """Each row, after a phrase that says where it is."""
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    readers = {".jsonl": _json_lines, ".json": _json_lines, ".csv": _csv, ".parquet": _parquet}
    require(kind in readers, f"{path}: the name must end in {', '.join(readers)}, or that and .gz")
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        _require_size(len(content), path)
        return list(readers[kind](content, path))
    except UnicodeDecodeError as error:
        raise DlmjaxError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (OSError, EOFError, ValueError, zlib.error, csv.Error) as error:
        raise DlmjaxError(
            f"cannot read {path}: {getattr(error, 'strerror', 0) or error}"
        ) from error


def _json_lines(content: bytes, path: Path) -> Iterator[tuple[str, Json]]:
    for number, line in enumerate(io.StringIO(content.decode("utf-8-sig"), newline=None), 1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise DlmjaxError(f"{place}: expected one JSON object a line: {reason}") from error
        require(isinstance(row, dict), f"{place}: expected one JSON object a line")
        yield place, row


def _csv(content: bytes, path: Path) -> Iterator[tuple[str, Json]]:
    text = io.StringIO(content.decode("utf-8-sig"), newline=None)
    # Column names hold none of these, so the header tells which one the spreadsheet chose.
    header = text.readline()
    delimiter = max(",;\t", key=header.count)
    text.seek(0)
    is_spaced = f"{delimiter} " in header  # Otherwise a leading space may be a program's.
    csv.field_size_limit(MAX_BYTES)  # The plus tests are far over the default.
    rows = csv.DictReader(text, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    require(len(rows.fieldnames or ()) > 1, f"{path}: line 1 must name the columns")
    for row in rows:
        place = f"{path}, line {rows.line_num}"
        require(not any(row.pop(None, ())), f"{place}: more cells than the header has names")
        if any(cell and cell.strip() for cell in row.values()):
            yield place, {column.strip().lower(): value for column, value in row.items()}


def _parquet(content: bytes, path: Path) -> Iterator[tuple[str, Json]]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    _require_size(sum(group.total_byte_size for group in groups), path)
    for number, row in enumerate(file.read().to_pylist(), 1):
        yield f"{path}, row {number}", row


def _require_size(size: int, path: Path) -> None:
    require(size <= MAX_BYTES, f"{path} is over the limit of {MAX_BYTES // 2**20} MiB, unpacked")
