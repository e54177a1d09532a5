"""Benchmark results as text."""

from rich import box
from rich.table import Table

from dlmjax.files import Json


def render(rows: list[Json]) -> Table:
    table = Table("workload", box=box.SIMPLE_HEAD, pad_edge=False)
    titles = ("median s", "range s", "tokens/s", "tokens/pass", "TFLOP/s", "needed %", "compile s")
    for title in titles:
        table.add_column(title, justify="right")
    for row in rows:
        cost, seconds = row["cost"], row["seconds"]
        table.add_row(
            row["workload"],
            f"{seconds:.3f}",
            "{:.3f} to {:.3f}".format(*row["range"]),
            f"{row['tokens'] / seconds:,.0f}",
            f"{row['tokens'] / cost['passes']:.1f}",
            f"{cost['flops'] / seconds / 1e12:.3g}",
            f"{100 * cost['positions'] / cost['computed_positions']:.0f}",
            f"{row['compile_seconds']:.1f}",
        )
    return table
