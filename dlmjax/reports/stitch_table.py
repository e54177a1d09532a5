"""A stitching summary as text."""

from dlmjax.files import Json
from dlmjax.reports import cells
from dlmjax.reports.sheet import Sheet, Table

_SCORES = {"strict_accuracy": "strict", "base_accuracy": "base tests", "wrong": "wrong"}
_OUTCOMES = {"no_answer": "no answer", "cut_off": "cut off", "timeout": "timed out"}
_COSTS = {
    "steps": ("steps", ",.1f"),
    "passes": ("passes", ",.1f"),
    "solver_tokens": ("solver tokens", ",.1f"),
    "flops": ("FLOPs", ".2e"),
    "seconds": ("seconds", ".3f"),
    "latency": ("latency, s", ".3f"),
}


def sheet(summary: Json) -> Sheet:
    rows = summary["rows"]
    heading = [
        cells.heading(summary),
        *(f"{role}: {model['name']}" for role, model in summary["models"].items()),
    ]
    remarks = [
        "Costs are means for one problem; steps are the slowest rollout's plus the solver's."
    ]
    if any("latency" in row for row in rows):
        remarks.append("Latency is the median time for one problem alone, end to end.")
    if all(row["steps"] is None for row in rows):
        return Sheet(heading, [_accuracies(rows)], summary["notes"])
    return Sheet(heading, [_accuracies(rows), _costs(rows)], remarks + summary["notes"])


def _accuracies(rows: list[Json]) -> Table:
    keys = [key for key in _SCORES if key in rows[0]]
    keys += [key for key in _OUTCOMES if any(row[key] for row in rows)]
    titles = [f"{(_SCORES | _OUTCOMES)[key]} %" for key in keys]
    lines = [
        [row["method"], *cells.scores(row), *(cells.percent(row[key]) for key in keys)]
        for row in rows
    ]
    return Table(
        ["method", "accuracy %", "95% interval", "minus stitch", *titles], [lines]
    ).trimmed()


def _costs(rows: list[Json]) -> Table:
    keys = [key for key in _COSTS if any(key in row for row in rows)]

    def cell(row: Json, key: str) -> str:
        return "" if row.get(key) is None else format(row[key], _COSTS[key][1])

    lines = [[row["method"], *(cell(row, key) for key in keys)] for row in rows]
    return Table(["method", *(_COSTS[key][0] for key in keys)], [lines])
