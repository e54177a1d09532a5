"""Text that every experiment's table shares."""

from dlmjax.files import Json


def heading(summary: Json) -> str:
    problems = summary["rows"][0]["n"]
    return f"{summary['task']}: {problems} problems, {summary['dtype']} on {summary['device']}"


def row_name(row: Json) -> str:
    return f"{row['method']} ({row['budget']})" if "budget" in row else row["method"]


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def bound_mark(row: Json) -> str:
    """For a row whose k is over the pool: a lower bound, or the pool's vote."""
    return ">=" if row.get("lower_bound") else "*" * (row.get("samples_used", 0) < row.get("k", 0))


def accuracy(row: Json) -> str:
    """With its deviation over seeds."""
    deviation = "" if row.get("seed_deviation") is None else f" ± {percent(row['seed_deviation'])}"
    return f"{bound_mark(row)}{percent(row['accuracy'])}{deviation}"


def interval(bounds: list[float], sign: str = "") -> str:
    return "[" + ", ".join(f"{100 * bound:{sign}z.1f}" for bound in bounds) + "]"


def difference(row: Json) -> str:
    if "difference" not in row:
        return ""
    return f"{bound_mark(row)}{100 * row['difference']:+z.1f} {interval(row['difference_ci'], '+')}"


def scores(row: Json) -> list[str]:
    return [accuracy(row), interval(row["ci"]), difference(row)]
