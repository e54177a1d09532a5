"""A stitching summary as text."""

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from dlmjax.files import Json
from dlmjax.reports import cells

_SCORES = {"strict_accuracy": "strict", "base_accuracy": "base tests", "wrong": "wrong"}
_OUTCOMES = {"no_answer": "no answer", "cut_off": "cut off", "timeout": "timed out"}
_COSTS = {
    "steps": ("steps", ",.1f"),
    "passes": ("passes", ",.1f"),
    "solver_tokens": ("solver tokens", ",.1f"),
    "flops": ("FLOPs", ".2e"),
    "seconds": ("seconds", ".3f"),
}


def render(summary: Json) -> Group:
    rows = summary["rows"]
    heading = [
        cells.heading(summary),
        *(f"{role}: {model['name']}" for role, model in summary["models"].items()),
    ]
    remarks = [
        "Costs are means for one problem; steps are the slowest rollout's plus the solver's."
    ]
    if summary["median_latency"] is not None:
        remarks.append(f"Median latency of stitch, end to end: {summary['median_latency']:.3f} s.")
    tables = [_accuracies(rows), _costs(rows)]
    return Group(*map(Text, heading), *tables, *map(Text, remarks + summary["notes"]))


def _accuracies(rows: list[Json]) -> Table:
    keys = [key for key in _SCORES if key in rows[0]]
    keys += [key for key in _OUTCOMES if any(row[key] for row in rows)]
    titles = [f"{(_SCORES | _OUTCOMES)[key]} %" for key in keys]
    table = _table(["accuracy %", "95% interval", "minus stitch", *titles])
    for row in rows:
        shares = (f"{100 * row[key]:.1f}" for key in keys)
        table.add_row(*map(Text, [row["method"], *cells.accuracy(row), *shares]))
    return table


def _costs(rows: list[Json]) -> Table:
    table = _table([title for title, _ in _COSTS.values()])
    for row in rows:
        costs = ("" if row[key] is None else format(row[key], f) for key, (_, f) in _COSTS.items())
        table.add_row(row["method"], *costs)
    return table


def _table(titles: list[str]) -> Table:
    table = Table("method", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in titles:
        table.add_column(title, justify="right")
    return table
