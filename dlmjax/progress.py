"""Progress with the time left, on standard error."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    return _bar(items, label, total)


def track_batches(batches: Iterable[list[Item]], label: str, total: int) -> Iterator[list[Item]]:
    """Counts the items in the batches."""
    with _bar(None, label, total) as bar:
        for batch in batches:
            yield batch
            bar.update(len(batch))


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def _bar(items: Any, label: str, total: int | None) -> Any:
    """Quick work shows nothing, and a log file gets few updates."""
    interval = 0.1 if sys.stderr.isatty() else 10
    return tqdm(items, label, total, mininterval=interval, delay=1, smoothing=0.05, unit="")
