"""Accuracy against cost for every method, at several sizes. It is in neither paper."""

from dlmjax.papers.exhibit import Exhibit, Row
from dlmjax.papers.stitching_exhibits import SMALL_COLUMNS
from dlmjax.runs.summary import sized_name
from dlmjax.settings import STITCH_METHODS, Stitch

_SIZES = (1, 2, 3, 4, 8)
_FIXED = ("single", "no_evidence", "solver_alone", "rsd")
# Searches end with their text, so the rollouts that they are compared with do too.
_SETTINGS = {"sizes": _SIZES, "whole_canvas": False, "separate_single": False}


def _rows(method: str) -> list[Row]:
    names = [method] if method in _FIXED else [sized_name(method, size) for size in _SIZES]
    return [Row(name, name, _SETTINGS, series=method) for name in names]


EXHIBITS = {
    "frontier": Exhibit(
        title="Accuracy against cost",
        source="",
        experiment=Stitch,
        columns={"GSM8K": {"task": "gsm8k"}, "MATH500": {"task": "math500"}},
        small_columns=SMALL_COLUMNS,
        # The oracle is no method that one could use: it needs the gold.
        rows=[row for method in STITCH_METHODS if method != "oracle" for row in _rows(method)],
        measures=("accuracy", "steps", "flops"),
        plot="frontier",
    )
}
