"""Makes absl flags from the fields of a settings dataclass."""

import dataclasses
import typing
from typing import Any

from absl import flags

from dlmjax.errors import DlmjaxError, require

_DEFINE = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
}


def define_flags(options: type[Any]) -> flags.FlagValues:
    """A tuple is given with commas, a list by repeating the flag; no default means required."""
    values = flags.FlagValues()
    for field in dataclasses.fields(options):
        source = field.metadata["source"]
        text = field.metadata["help"] + (f" [{source}]" if source else "")
        is_required = field.default is dataclasses.MISSING
        default: Any = None if is_required else field.default
        define: Any = _DEFINE.get(_item_type(field))
        if typing.get_origin(field.type) is tuple:
            define, default = flags.DEFINE_list, ",".join(map(str, default or ()))
        elif _item_type(field) == list[str]:
            define = flags.DEFINE_multi_string
        define(field.name, default, text + " Required." * is_required, flag_values=values)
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
        if typing.get_origin(field.type) is tuple:
            try:
                value = tuple(map(_item_type(field), value))
            except ValueError as error:
                raise DlmjaxError(f"--{field.name} must be whole numbers: {error}") from error
        given[field.name] = value
    return options(**given)


def _item_type(field: dataclasses.Field[Any]) -> Any:
    """`int` for `int`, `int | None` and `tuple[int, ...]`."""
    return next(iter(typing.get_args(field.type)), field.type)
