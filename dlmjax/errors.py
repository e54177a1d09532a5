"""Errors whose message is written for the user."""

import re
from collections.abc import Collection
from numbers import Integral

# Control characters other than the tab and the newline, and those that reorder a line.
_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_QUOTED_LENGTH = 60


class DlmjaxError(Exception):
    """Bad input or a failed run. The command line prints the message without a traceback."""

    def __str__(self) -> str:
        return printable(super().__str__())


class DoesNotFitError(DlmjaxError):
    """The work needs more memory than the device has."""


def require(condition: object, message: str) -> None:
    """Raises a `DlmjaxError` with the message unless the condition holds."""
    if not condition:
        raise DlmjaxError(message)


def require_count(name: str, value: object, most: int | None = None) -> None:
    """Refuses anything but a whole number from 1 to `most`."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise DlmjaxError(f"{name} must be a whole number of 1 or more, not {value!r}")
    if most is not None and int(value) > most:
        raise DlmjaxError(f"{name} must be at most {most:,}, not {value}")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}")


def require_type(name: str, value: object, *kinds: type) -> None:
    names = " or ".join(kind.__name__ for kind in kinds)
    require(isinstance(value, kinds), f"{name} must be of type {names}, not {value!r}")


def printable(text: str) -> str:
    """Returns the text with control characters escaped, so that it cannot command a terminal."""
    return _TERMINAL_CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def quoted(value: object) -> str:
    """Returns the start of a value from a file, in quotes, for use in a message."""
    text = str(value)
    return f"'{text[:_QUOTED_LENGTH]}{'...' if len(text) > _QUOTED_LENGTH else ''}'"


def one_line(error: Exception) -> str:
    """Returns the error's message as one line that is safe to print."""
    return printable(" ".join(str(error).split()))
