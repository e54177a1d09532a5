"""Turns dataclasses into JSON, and JSON into dataclasses whose types have been checked."""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import msgspec

from dlmjax.cost import Cost
from dlmjax.errors import DlmjaxError
from dlmjax.files import Json, read_json, write_text
from dlmjax.runs.records import Answer

FAULTS = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
"""What decoding raises for JSON of the wrong shape."""


def dumps(value: object, indent: int | None = None) -> str:
    """Returns JSON that leaves out the fields which are None, but for those marked `always`."""
    return json.dumps(value, default=_as_object, indent=indent)


def as_json(value: object) -> Any:
    """Returns the value as the dictionaries and lists that reading its JSON would give."""
    return json.loads(dumps(value))


def decode[Typed](content: Json, kind: type[Typed]) -> Typed:
    """Returns the content as a `kind`, or raises one of `FAULTS`."""
    if kind is Answer:
        # A method may leave these to their defaults, but a stored answer must have them.
        required = {"problem", "seed", "sample", *(("finish", "cost") * ("ids" in content))}
        lacking = required - content.keys()
        lacking |= vars(Cost()).keys() - content.get("cost", vars(Cost())).keys()
        if lacking:
            raise ValueError(f"it lacks {', '.join(sorted(lacking))}")
    return msgspec.convert(content, kind)


def read[Typed](path: Path, kind: type[Typed], upgrade: Callable[[Json], Json] = dict) -> Typed:
    """Reads a file that holds one `kind`."""
    content = read_json(path)
    try:
        return decode(upgrade(content), kind)
    except FAULTS as error:
        raise DlmjaxError(f"{path} is damaged ({error})") from error


def write(path: Path, value: object, indent: int | None = 2) -> None:
    write_text(path, dumps(value, indent) + "\n")


def _as_object(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and JAX's numbers and arrays
        return value.tolist()
    if not is_dataclass(value):
        raise DlmjaxError(f"a record cannot hold a {type(value).__name__}, only JSON values")
    return {
        field.name: content
        for field in fields(value)
        if (content := getattr(value, field.name)) is not None or field.metadata.get("always")
    }
