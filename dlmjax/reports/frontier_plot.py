"""Accuracy against a cost or a setting."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle, product
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from dlmjax.files import Json
from dlmjax.reports import plots
from dlmjax.runs.summary import Row, Summary

_MARKERS = "osD^vP*X<>hpd"
_COSTS = {"steps": "steps, in sequence", "flops": "FLOPs, in all"}
_LOG_FROM_RATIO = 12
_LEGEND_WIDTH = 110  # In characters


class Point(NamedTuple):
    x: float
    accuracy: float
    ci: Sequence[float] | None
    """None for a figure of a paper's, which is drawn hollow."""


def frontier(summary: Summary) -> Figure | None:
    """Plots a run's accuracies against its costs, if any are known."""
    return frontiers({"": summary.rows}) if _drawn(summary.rows) else None


def frontiers(tables: Mapping[str, Sequence[Row]]) -> Figure:
    """Plots each table of rows, under its title, against each cost. A method's sizes are joined."""
    figure, panels = plots.panels(len(_COSTS), rows=len(tables))
    for axes, (title, cost) in zip(panels, product(tables, _COSTS), strict=True):
        series: dict[str, list[Point]] = defaultdict(list)
        for row in _drawn(tables[title]):
            series[row.series].append(Point(getattr(row, cost), row.accuracy, row.ci))
        draw_series(axes, series, _COSTS[cost])
        _draw_frontier(axes, series)
        axes.set_title(plots.literal(title), fontsize=10)
    plots.add_legend(figure, columns=max(1, min(6, _LEGEND_WIDTH // max(map(len, series)))))
    return figure


def draw_series(axes: Axes, series: Mapping[str, Sequence[Point]], title: str) -> None:
    """Draws each series, in a colour and a marker that follow from its place in the order."""
    for (label, points), colour, marker in zip(
        series.items(), cycle(plots.COLOURS), cycle(_MARKERS)
    ):
        style: Json = {"color": colour, "marker": marker, "markersize": 6, "linewidth": 1}
        if ours := sorted(point for point in points if point.ci):
            x, y = [point.x for point in ours], 100 * np.array([point.accuracy for point in ours])
            errors = abs(100 * np.array([point.ci for point in ours]).T - y)
            axes.errorbar(x, y, errors, label=label, ecolor=(colour, 0.3), elinewidth=0.8, **style)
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


def _drawn(rows: Sequence[Row]) -> list[Row]:
    """Leaves out the rows of unknown cost, and those that need a verifier."""
    return [row for row in rows if row.steps and not row.needs_verifier]


def _draw_frontier(axes: Axes, series: Mapping[str, Sequence[Point]]) -> None:
    """Draws the best accuracy to be had at each cost."""
    points = sorted(point[:2] for points in series.values() for point in points if point.ci)
    best = 100 * np.maximum.accumulate([accuracy for _, accuracy in points])
    style: Json = {"color": plots.GREY, "linewidth": 1, "linestyle": "--", "zorder": 0}
    axes.step([x for x, _ in points], best, where="post", label="frontier", **style)
