"""Accuracy against a cost or a setting."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from dlmjax.files import Json
from dlmjax.reports import plots

_MARKERS = "osD^vP*X<>hpd"
_COSTS = {"steps": "steps, in sequence", "flops": "FLOPs, in all"}
_LOG_FROM_RATIO = 12


class Point(NamedTuple):
    x: float
    accuracy: float
    ci: Sequence[float] | None
    """None for a figure of a paper's, which is drawn hollow."""


def stitching_frontier(summary: Json) -> Figure | None:
    """None where the costs are unknown. The oracle is a bound, not a method, so it is left out."""
    rows = [row for row in summary["rows"] if row["steps"] and row["method"] != "oracle"]
    if not rows:
        return None
    figure, panels = plots.panels(len(_COSTS))
    for axes, (cost, title) in zip(panels, _COSTS.items(), strict=True):
        series = {r["method"]: [Point(r[cost], r["accuracy"], r["ci"])] for r in rows}
        draw_series(axes, series, title)
        draw_frontier(axes, series)
    plots.add_legend(figure, columns=6)
    return figure


def draw_series(axes: Axes, series: Mapping[str, Sequence[Point]], title: str) -> None:
    """A series has the same look in every panel, since each is given them in the same order."""
    for (label, points), colour, marker in zip(
        series.items(), cycle(plots.COLOURS), cycle(_MARKERS)
    ):
        style: Json = {"color": colour, "marker": marker, "markersize": 7, "linewidth": 1}
        if ours := sorted(point for point in points if point.ci):
            x, y = [point.x for point in ours], 100 * np.array([point.accuracy for point in ours])
            errors = abs(100 * np.array([point.ci for point in ours]).T - y)
            axes.errorbar(x, y, errors, label=label, elinewidth=0.6, **style)
        if quoted := sorted(point for point in points if not point.ci):
            x, y = [point.x for point in quoted], 100 * np.array([p.accuracy for p in quoted])
            axes.plot(x, y, ls=":", mfc="none", **style)
            axes.plot([], [], "o:", color=plots.GREY, mfc="none", label="hollow: the paper's")
    places = [point.x for points in series.values() for point in points]
    if places and 0 < min(places) * _LOG_FROM_RATIO < max(places):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(EngFormatter() if min(places) > 1e4 else "{x:,g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(title)


def draw_frontier(axes: Axes, series: Mapping[str, Sequence[Point]]) -> None:
    """The best accuracy to be had at each cost."""
    points = sorted(point[:2] for points in series.values() for point in points if point.ci)
    best = 100 * np.maximum.accumulate([accuracy for _, accuracy in points])
    style: Json = {"color": plots.GREY, "linewidth": 1, "linestyle": "--", "zorder": 0}
    axes.step([x for x, _ in points], best, where="post", label="frontier", **style)
