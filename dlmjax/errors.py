"""Errors whose message is written for the user."""

from collections.abc import Collection
from numbers import Integral


class DlmjaxError(Exception):
    """Bad input or a failed run. The command line prints the message without a traceback."""


class DoesNotFitError(DlmjaxError):
    """The work needs more memory than the device has."""


def require(condition: object, message: str) -> None:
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


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())
