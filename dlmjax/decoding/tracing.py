"""Takes a sampler's numbers out of what is compiled, so that other values reuse its programs.

A frozen dataclass lists in `traced` its fields that are such numbers, or parts that hold some.
The list is not inherited, since a subclass may branch on a number in Python.
"""

import copy
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Argument:
    """Stands for the number at this index of a program's arguments."""

    index: int


def split[Part](part: Part) -> tuple[Part, list[np.float32]]:
    """Returns a copy with an `Argument` in place of each traced number, and those numbers."""
    numbers: list[np.float32] = []

    def strip(value: Any) -> Any:
        if isinstance(value, Real):
            numbers.append(np.float32(float(value)))
            return Argument(len(numbers) - 1)
        if not _opts_in(value):
            return value
        return _replace(value, {name: strip(getattr(value, name)) for name in value.traced})

    return strip(part), numbers


def join(template: Any, numbers: list[Any]) -> Any:
    """Undoes `split`, inside a program."""
    if isinstance(template, Argument):
        return numbers[template.index]
    if not _opts_in(template):
        return template
    names = [field.name for field in fields(template)]
    return _replace(template, {name: join(getattr(template, name), numbers) for name in names})


def _opts_in(part: object) -> bool:
    return "traced" in vars(type(part))


def _replace[Part](part: Part, values: dict[str, Any]) -> Part:
    """Does what `dataclasses.replace` does, without checks that would need the numbers' values."""
    changed = copy.copy(part)
    for name, value in values.items():
        object.__setattr__(changed, name, value)
    return changed
