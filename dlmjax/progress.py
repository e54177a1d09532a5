"""Progress with the time left, on standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Quick work shows nothing, and a log file gets few updates."""
    interval = 0.1 if sys.stderr.isatty() else 10
    return tqdm(items, label, total, mininterval=interval, delay=1, smoothing=0.05, unit="")


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
