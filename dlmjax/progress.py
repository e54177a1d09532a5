"""Progress with the time left, on standard error."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

from dlmjax.errors import printable


def track[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Yields the items while a bar counts them."""
    return _bar(items, label, total)


def track_batches[Item](
    batches: Iterable[list[Item]], label: str, total: int
) -> Iterator[list[Item]]:
    """Yields the batches while a bar counts the items in them."""
    with _bar(None, label, total) as bar:
        for batch in batches:
            yield batch
            bar.update(len(batch))


def say(message: str) -> None:
    """Prints a message above any bar, with its control characters escaped."""
    tqdm.write(printable(message), file=sys.stderr)


def _bar(items: Any, label: str, total: int | None) -> Any:
    """Returns a bar that stays hidden for quick work, and updates a log file rarely."""
    interval = 0.1 if sys.stderr.isatty() else 10
    return tqdm(
        items, printable(label), total, mininterval=interval, delay=1, smoothing=0.05, unit=""
    )
