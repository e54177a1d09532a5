"""Makes absl flags from the fields of a settings dataclass."""

import dataclasses
import shutil
import textwrap
import typing
from typing import Any

from absl import flags

from dlmjax.errors import DlmjaxError, require
from dlmjax.settings import TOPICS, flag_value

_HELP_WIDTH = 100
_FLAG_WIDTH = 26

_DEFINE = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
}


def define_flags(options: type[Any]) -> flags.FlagValues:
    """Returns the flags. A tuple is given with commas, and a list by repeating its flag."""
    values = flags.FlagValues()
    for field in dataclasses.fields(options):
        default: Any = None if field.default is dataclasses.MISSING else field.default
        define: Any = _DEFINE.get(_item_type(field))
        if typing.get_origin(field.type) is tuple:
            define, default = flags.DEFINE_list, ",".join(map(str, default or ()))
        elif _item_type(field) == list[str]:
            define = flags.DEFINE_multi_string
        define(field.name, default, field.metadata["help"], flag_values=values)
    return values


def read_flags(options: type[Any], values: flags.FlagValues, positional: list[str]) -> Any:
    takes_arguments = any(
        each.metadata.get("is_positional") for each in dataclasses.fields(options)
    )
    require(
        takes_arguments or not positional,
        f"unexpected arguments {positional}; flags look like --name=value",
    )
    given = {}
    for field in dataclasses.fields(options):
        value: Any = values[field.name].value
        if field.metadata.get("is_positional"):
            value = [*(value or ()), *positional]
        if value is None and field.default is dataclasses.MISSING:
            raise DlmjaxError(f"--{field.name} is required")
        # An unset shell variable must not silently stand for the default.
        is_empty = values[field.name].present and (value in ("", []) or "" in _as_list(value))
        require(not is_empty, f"--{field.name} must not be empty")
        require(
            not any("\n" in str(each) for each in _as_list(value))
            or field.name in ("prompt", "stop"),
            f"--{field.name} must be on one line",
        )
        if typing.get_origin(field.type) is tuple:
            try:
                value = tuple(map(_item_type(field), value))
            except ValueError as error:
                kind = "whole numbers" if _item_type(field) is int else "numbers"
                raise DlmjaxError(f"--{field.name} must be {kind}: {error}") from error
        given[field.name] = value
    return options(**given)


def help_text(options: type[Any]) -> str:
    """Returns the flags by topic, each with its default and who chose that."""
    width, lines = min(_HELP_WIDTH, shutil.get_terminal_size((_HELP_WIDTH, 0)).columns), []
    for topic in TOPICS:
        own = [
            f for f in dataclasses.fields(options) if f.metadata.get("topic", TOPICS[0]) == topic
        ]
        own.sort(key=lambda field: "is_last" in field.metadata)
        lines += [f"{topic}:", *(_described(field, width) for field in own), ""] if own else []
    return "\n".join([*lines, "--flagfile=FILE gives flags from a file, one a line."])


def _described(field: dataclasses.Field[Any], width: int) -> str:
    default, text, source = field.default, field.metadata["help"], field.metadata["source"]
    if default is dataclasses.MISSING:
        text += " Required."
    elif default not in (None, ()) and default is not False:
        text += f" Default: {flag_value(default)}."
    flag = f"  --{'[no]' * (_item_type(field) is bool and default is not False)}{field.name} "
    return textwrap.fill(
        text + f" [{source}]" * bool(source),
        max(width, 2 * _FLAG_WIDTH),
        initial_indent=flag.ljust(_FLAG_WIDTH),
        subsequent_indent=" " * _FLAG_WIDTH,
        break_on_hyphens=False,
    )


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _item_type(field: dataclasses.Field[Any]) -> Any:
    """Returns `int` for `int`, `int | None` and `tuple[int, ...]`."""
    return next(iter(typing.get_args(field.type)), field.type)
