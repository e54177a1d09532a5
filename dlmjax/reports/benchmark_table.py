"""Benchmark results as text."""

from dlmjax.files import Json
from dlmjax.reports.sheet import Sheet, Table

_TITLES = (
    "median s",
    "spread %",
    "floor s",
    "to floor",
    "peer s",
    "times faster",
    "tokens/s",
    "tokens/pass",
    "needed %",
    "compile s",
    "peak GB",
)


def sheet(results: Json) -> Sheet:
    table = Table(["workload", *_TITLES], [list(map(_cells, results["rows"]))])
    ceilings = results["ceilings"]
    remarks = [
        f"Ceilings: {ceilings['flops'] / 1e12:.3g} TFLOP/s, {ceilings['bytes'] / 1e12:.3g} TB/s.",
        "sweep is for one problem, and llada2-block for one pass.",
        "The peer is transformers in this run, with the faster of its dynamic and static caches; "
        "* marks a figure from another H100 run.",
    ]
    return Sheet([], [table], remarks)


def _cells(row: Json) -> list[str]:
    cost, seconds, peer = row["cost"], row["seconds"], row["peer_seconds"]
    low, high = row["range"]
    writes = row["tokens"] > 0
    return [
        row["workload"],
        f"{seconds:.4g}",
        f"{100 * (high - low) / seconds:.1f}" if row["rounds"] > 1 else "",
        f"{row['floor_seconds']:.3g}",
        f"{seconds / row['floor_seconds']:.2f}",
        f"{peer:.3g}{'*' * row['peer_is_quoted']}" if peer else "",
        f"{peer / seconds:.1f}" if peer else "",
        f"{row['tokens'] / (seconds * row['units']):,.0f}" if writes else "",
        f"{row['tokens'] / cost['steps']:.1f}" if writes else "",
        f"{100 * cost['positions'] / cost['computed_positions']:.0f}" if writes else "",
        f"{row['compile_seconds']:.0f}",
        f"{row['peak_bytes'] / 1e9:.1f}",
    ]
