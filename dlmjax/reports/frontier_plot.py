"""Accuracy against a cost or a setting."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import cycle, product
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from dlmjax.files import Json
from dlmjax.reports import plots
from dlmjax.reports.point_labels import Label, PointLabels
from dlmjax.runs.summary import Row, Summary

# Dark enough to be read as text. The two counts have no common factor, so 110 series all differ,
# and those of one colour differ in their line too.
_COLOURS = (
    *("#0072b2", "#d55e00", "#00875f", "#b8508c", "#222222"),
    *("#a87b00", "#6a3fc4", "#c4122f", "#0097b2", "#6b7f1a"),
)
_MARKERS = "osD^vP*X<>p"
_LINES = ("-", (0, (4, 1.5)), (0, (5, 1, 1, 1)))
_COSTS = {"steps": "steps, in sequence", "flops": "FLOPs, in all"}
_LOG_FROM_RATIO = 5
_LEGEND_WIDTH = 150  # In characters
_LEGEND_LINE = 0.21  # In inches
_MOST_INTERVALS = 24
_MOST_NAMED = 40


class Point(NamedTuple):
    x: float
    accuracy: float
    ci: Sequence[float] | None
    """None for a figure of a paper's, which is drawn hollow."""
    size: int | None = None


Series = Mapping[str, Sequence[Point]]


def frontier(summary: Summary) -> Figure | None:
    """Plots a run's accuracies against its costs, if any are known."""
    return frontiers({"": summary.rows}) if drawn(summary.rows) else None


def frontiers(tables: Mapping[str, Sequence[Row]]) -> Figure:
    """Plots each table of rows, under its title, against each cost. A method's sizes are joined."""
    shown = {title: drawn(rows) for title, rows in tables.items()}
    styles = _styles(_named([row for rows in shown.values() for row in rows]))
    is_crowded = max(map(len, shown.values())) > _MOST_INTERVALS
    figure, panels = plots.panels(len(_COSTS), len(tables), scale=1.3 if is_crowded else 1)
    for axes, (title, cost) in zip(panels, product(tables, _COSTS), strict=True):
        _draw_panel(axes, shown[title], cost, styles, is_crowded)
        axes.set_title(plots.literal(title), fontsize=10)
    for left, right in zip(panels[::2], panels[1::2], strict=True):
        right.sharey(left)
        left.autoscale(axis="y")  # Now over both panels' points
        if is_crowded:
            left.set_ylabel("accuracy, % (with 95% intervals on the frontier)")
    if any(row.size or row.k for rows in shown.values() for row in rows):
        panels[-1].plot([], [], " ", marker="$4$", color=plots.GREY, label="a point's size")
    columns = max(1, min(7, _LEGEND_WIDTH // (8 + max(map(len, styles), default=0))))
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE * max(0, len(styles) / columns - 3))
    plots.add_legend(figure, columns)
    return figure


def draw_series(axes: Axes, series: Series, title: str) -> None:
    """Draws each series, in a colour and a marker that follow from its place in the order."""
    for (name, points), style in zip(series.items(), _styles(series).values(), strict=True):
        if ours := [point for point in points if point.ci]:
            _draw_line(axes, name, ours, ours, style)
        if quoted := [point for point in points if not point.ci]:
            hollow: Json = style | {"ls": ":", "mfc": "none"}
            axes.plot(*zip(*_places(quoted), strict=True), **hollow)
            axes.plot([], [], "o:", color=plots.GREY, mfc="none", label="hollow: the paper's")
    _scale(axes, series, title)


def drawn(rows: Sequence[Row]) -> list[Row]:
    """Leaves out the rows of unknown cost or accuracy, and those that need a verifier."""
    return [row for row in rows if row.steps and not (row.needs_verifier or row.is_over_pool)]


def _point(row: Row, cost: str) -> Point:
    return Point(getattr(row, cost), row.accuracy, row.ci, row.size or row.k)


def _named(rows: Sequence[Row]) -> list[str]:
    """Returns the series that get a name: all, or in a large grid those on a frontier."""
    if len({row.series for row in rows}) > _MOST_NAMED:
        best = {cost: _unbeaten(_point(row, cost) for row in rows) for cost in _COSTS}
        rows = [row for row in rows if any(_point(row, cost) in best[cost] for cost in _COSTS)]
    return list(dict.fromkeys(row.series for row in rows))[:_MOST_NAMED]


def _draw_panel(
    axes: Axes, rows: Sequence[Row], cost: str, styles: Mapping[str, Json], is_crowded: bool
) -> None:
    series: dict[str, list[Point]] = defaultdict(list)
    for row in rows:
        series[row.series].append(_point(row, cost))
    best = _unbeaten(point for points in series.values() for point in points)
    named = {name: points for name, points in series.items() if name in styles}
    for name, points in named.items():
        with_interval = [point for point in points if point in best or not is_crowded]
        _draw_line(axes, name, points, with_interval, styles[name])
    if others := [_point(row, cost) for row in rows if row.series not in styles]:
        dots: Json = {"color": "#aaaaaa", "label": "other rows", "zorder": 1.5}
        axes.plot(*zip(*_places(others), strict=True), ".", **dots)
    _scale(axes, series, _COSTS[cost])
    _draw_frontier(axes, best)
    axes.margins(0.08)
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    if named:
        axes.add_artist(PointLabels(axes, list(_labels(named, styles))))


def _styles(names: Iterable[str]) -> dict[str, Json]:
    lines = (line for line in cycle(_LINES) for _ in _COLOURS)
    looks = zip(dict.fromkeys(names), cycle(_COLOURS), cycle(_MARKERS), lines)
    return {
        name: {"color": colour, "marker": marker, "ls": line, "lw": 1.1}
        | {"markersize": 8 if marker == "*" else 5.5}
        for name, colour, marker, line in looks
    }


def _places(points: Iterable[Point]) -> list[tuple[float, float]]:
    """Returns where the points go, in order of size, or else of cost."""
    ordered = sorted(points, key=lambda point: (point.size or 0, point.x))
    return [(point.x, 100 * point.accuracy) for point in ordered]


def _draw_line(
    axes: Axes, name: str, points: Sequence[Point], with_interval: Sequence[Point], style: Json
) -> None:
    line: Json = style | ({"ls": "none"} if len(points) == 1 else {})
    # matplotlib's legends leave out a label that begins with an underscore.
    axes.plot(*zip(*_places(points), strict=True), label=f" {name}", **line)
    if with_interval:
        low, high = 100 * np.array([point.ci for point in with_interval]).T
        places = [point.x for point in with_interval]
        axes.vlines(places, low, high, color=style["color"], alpha=0.3, linewidth=0.8)


def _scale(axes: Axes, series: Series, title: str) -> None:
    places = [point.x for points in series.values() for point in points]
    if places and 0 < min(places) * _LOG_FROM_RATIO < max(places):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if max(places) < 300 * min(places) else (1,))
        )
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    if places and min(places) > 1e4:
        axes.xaxis.set_major_formatter(EngFormatter())
    axes.set_xlabel(title)


def _unbeaten(points: Iterable[Point]) -> list[Point]:
    """Returns the points that are more accurate than every cheaper one, the cheapest first."""
    best: list[Point] = []
    for point in sorted(points, key=lambda point: (point.x, -point.accuracy)):
        if not best or point.accuracy > best[-1].accuracy:
            best.append(point)
    return best


def _draw_frontier(axes: Axes, best: Sequence[Point]) -> None:
    """Draws the best accuracy to be had at each cost."""
    costs, accuracies = [point.x for point in best], [100 * point.accuracy for point in best]
    style: Json = {"color": "#dcdcdc", "linewidth": 5, "zorder": 1, "solid_joinstyle": "round"}
    costs += [axes.dataLim.x1] * bool(best)
    axes.step(costs, accuracies + accuracies[-1:], where="post", label="frontier", **style)


def _labels(series: Series, styles: Mapping[str, Json]) -> Iterator[Label]:
    """Yields each series' name, those with the fewest places to go first, and then the sizes."""
    # A grid's rows have long names. Their values tell them apart, and the legend has the rest.
    short = {name: re.sub(r"\w+=(\S+)( ?)", r"\1,\2", name).removesuffix(",") for name in series}
    are_distinct = len({*short.values()}) == len(short)
    for name in sorted(series, key=lambda name: len(series[name])):
        yield Label(
            short[name] if are_distinct else name, styles[name]["color"], _places(series[name])
        )
    for name, points in series.items():
        for point in points:
            if point.size and len(points) > 1:
                yield Label(str(point.size), styles[name]["color"], _places([point]), is_minor=True)
