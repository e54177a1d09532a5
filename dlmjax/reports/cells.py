"""Text that every experiment's table shares."""

from dlmjax.files import Json


def heading(summary: Json) -> str:
    problems = summary["rows"][0]["n"]
    return f"{summary['task']}: {problems} problems, {summary['dtype']} on {summary['device']}"


def accuracy(row: Json, mark: str = "") -> list[str]:
    """The accuracy with its deviation over seeds, its interval, and the paired difference."""
    deviation = "" if row["seed_deviation"] is None else f" ± {100 * row['seed_deviation']:.1f}"
    difference = ""
    if "difference" in row:
        difference = f"{mark}{100 * row['difference']:+z.1f} {_interval(row['difference_ci'], '+')}"
    return [f"{mark}{100 * row['accuracy']:.1f}{deviation}", _interval(row["ci"]), difference]


def _interval(bounds: list[float], sign: str = "") -> str:
    return "[" + ", ".join(f"{100 * bound:{sign}z.1f}" for bound in bounds) + "]"
