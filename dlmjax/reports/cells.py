"""A row's figures as text."""

from collections.abc import Sequence

from dlmjax.runs.summary import Row

APART = {
    "no_answer": "no answer",
    "cut_off": "cut off",
    "timeout": "timed out",
    "too_long": "too long",
}
"""The outcomes that are counted apart from wrong answers, in words."""


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def bound_mark(row: Row) -> str:
    """Returns the mark of a row whose k is over the pool: a lower bound, or the pool's vote."""
    return ">=" if row.lower_bound else "*" * row.is_over_pool


def accuracy(row: Row) -> str:
    """Returns the accuracy, with its deviation over seeds."""
    deviation = "" if row.seed_deviation is None else f" ± {percent(row.seed_deviation)}"
    return f"{bound_mark(row)}{percent(row.accuracy)}{deviation}"


def interval(bounds: Sequence[float], sign: str = "") -> str:
    return "[" + ", ".join(f"{100 * bound:{sign}z.1f}" for bound in bounds) + "]"


def difference(points: float | None, bounds: Sequence[float] | None, mark: str = "") -> str:
    if points is None or bounds is None:
        return ""
    return f"{mark}{100 * points:+z.1f} {interval(bounds, '+')}"


def row_difference(row: Row) -> str:
    return difference(row.difference, row.difference_ci, bound_mark(row))
