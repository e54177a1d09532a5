"""A row of a data file, and the values in its cells."""

import ast
import contextlib
import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json

ID_COLUMNS = (
    *("task_id", "problem_id", "question_id", "id", "unique_id"),
    *("uid", "uuid", "qid", "doc_id", "idx", "index"),
)
"""The columns that name a problem, the most telling first."""

KNOWN_COLUMNS = frozenset(
    (
        *ID_COLUMNS,
        *("question", "problem", "prompt", "text", "answer", "gold", "ground_truth", "metadata"),
        *("generation", "generations", "completion", "response", "solution"),
        *("nums", "numbers", "target", "input", "output", "test", "test_list", "entry_point"),
    )
)
"""The columns that the built-in tasks read. They tell a header from a title above it."""

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")


class Row(dict[str, Any]):
    """A dict in which a column is also found under another case or spacing of its name.

    Two columns that answer to one name are an error only if they are read and differ.
    """

    def __init__(self, cells: Iterable[tuple[str, Any]], delimiter: str | None = None) -> None:
        self.delimiter = delimiter
        """Set for a row of a CSV file, where every value is text that a spreadsheet formatted."""
        self._columns: dict[str, list[tuple[str, Any]]] = {}
        for name, value in cells:
            self[name] = value
            self._columns.setdefault(column_key(name), []).append((name, value))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or column_key(str(name)) in self._columns

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        # A task of the user's own may tell `a` from `A` in JSON.
        is_exact = self.delimiter is None and super().__contains__(name)
        return super().__getitem__(name) if is_exact else self.get(name)

    def get(self, name: str, default: Any = None) -> Any:
        (first, value), *others = self._columns.get(column_key(name)) or [
            (name, super().get(name, default))
        ]
        for other, other_value in others:
            require(
                other_value == value,
                f"two columns are named `{first}`, ignoring case, and they differ; "
                f"rename or remove one `{other}`",
            )
        return value


def column_key(name: str) -> str:
    """Returns the form in which column names are compared: `Task ID` is `task_id`."""
    return "_".join(name.lower().split())


def first_column(row: Json, columns: Iterable[str]) -> str | None:
    """Returns the first of the columns in which the row has a value."""
    return next((column for column in columns if optional_cell(row, column).strip()), None)


def optional_cell(row: Json, column: str) -> str:
    """Returns the cell as text, which is empty if the row has no value there."""
    value = row.get(column)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        # `str` would write a small number with an exponent. pandas turns 18 into 18.0.
        return format(Decimal(repr(value)), "f").removesuffix(".0").removesuffix("NaN")
    return "" if value is None else str(value)


def cell(row: Json, column: str, *, strip: bool = True) -> str:
    """Returns the cell as text, and refuses an empty one."""
    text = optional_cell(row, column)
    if text.strip() in ("", "NaN"):
        raise DlmjaxError(f"`{column}` is missing or empty; the row has {list(row)}")
    return text.strip() if strip else text


def nested_cell(row: Json, column: str) -> Any:
    """Returns a cell that holds an object or a list. CSV has it as JSON or a Python literal."""
    content = row.get(column)
    if isinstance(content, dict | list):
        return content
    text = cell(row, column)
    try:
        return ast.literal_eval(text) if text.startswith("{'") else json.loads(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError) as error:
        raise DlmjaxError(f"`{column}` is not valid JSON") from error


def object_cell(row: Json, column: str) -> Json:
    """Returns a cell that holds an object."""
    content = nested_cell(row, column)
    require(isinstance(content, dict), f"`{column}` must be an object")
    return content


def list_cell(row: Json, column: str) -> list[str]:
    """Returns a list of texts. CSV has it as JSON, or as pandas prints a list or an array."""
    content: Any = row.get(column)
    if not isinstance(content, list):
        text = cell(row, column)
        with contextlib.suppress(ValueError, SyntaxError, RecursionError):
            if re.fullmatch(r"\[[\s,]*\]", _QUOTED.sub("", text)):  # An array has no commas.
                content = list(map(ast.literal_eval, _QUOTED.findall(text)))
            content = json.loads(text)
    is_texts = isinstance(content, list) and all(isinstance(item, str) for item in content)
    require(is_texts, f"`{column}` must be a list of texts")
    return content
