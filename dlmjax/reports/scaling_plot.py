"""The scaling curve: accuracy against k, with the diffusion line and each budget's k."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dlmjax.files import Json
from dlmjax.reports import plots
from dlmjax.reports.finding import crossover_sentence
from dlmjax.reports.plots import GREY
from dlmjax.runs.summary import Row, Summary

_BLUE, _ORANGE = plots.COLOURS[:2]


def scaling_plot(summaries: Sequence[Summary]) -> Figure:
    """Plots a panel for each run."""
    figure, panels = plots.panels(len(summaries))
    for axes, summary in zip(panels, summaries, strict=True):
        _draw(axes, summary)
    plots.add_legend(figure, columns=2 * len(summaries))
    return figure


def _draw(axes: Axes, summary: Summary) -> None:
    baseline = summary.rows[0]
    for method, curve in (summary.curves or {}).items():
        row = next(row for row in summary.rows if row.method == method)
        colour = GREY if row.is_control else _BLUE if row.budget else _ORANGE
        label = f"{method}, at each k"
        axes.plot(curve.k, 100 * np.array(curve.accuracy), ".-", color=colour, label=label)
        axes.fill_between(curve.k, *100 * np.array(curve.ci).T, color=colour, alpha=0.15, lw=0)
    for row, colour in zip(summary.rows, (_ORANGE, _BLUE), strict=False):
        label = f"{row.method}: {row.description}"
        axes.axhline(100 * row.accuracy, color=colour, ls="--", label=label)
        # The two names part, since their lines may be level.
        is_higher = (row is baseline) == (baseline.accuracy >= summary.rows[1].accuracy)
        place: Json = {"transform": axes.get_yaxis_transform(), "color": colour, "fontsize": 9}
        axes.text(
            1.01, 100 * row.accuracy, row.method, va="bottom" if is_higher else "top", **place
        )
    axes.axhspan(*100 * np.array(baseline.ci), color=_ORANGE, alpha=0.1, lw=0)

    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    _mark_budgets(axes, summary.rows)
    axes.set(xlabel="samples, k", ylim=(-2, 102))
    title = f"{summary.task}, {baseline.n} problems\n{crossover_sentence(summary)}"
    axes.set_title(title, fontsize=10, pad=72)


def _mark_budgets(axes: Axes, rows: list[Row]) -> None:
    """Marks each budget's k, with its name at a height of its own so that it stays legible."""
    on_curve = (row for row in rows if row.budget and row.needs_verifier and not row.is_control)
    budgets = sorted(on_curve, key=lambda row: -(row.k or 0))
    for number, row in enumerate(budgets):
        k, top = row.k or 1, 1.03 + 0.04 * number
        place: Json = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot([k, k], [0, top], color=GREY, lw=0.7, ls=":", **place)
        axes.text(k, top, f" {row.budget}: {k:,}", fontsize=8, va="center", **place)
        label = "a budget's k" + ", over the pool: at least this" * row.is_over_pool
        marker = "^" if row.is_over_pool else "o"
        axes.plot(k, 100 * row.accuracy, marker, color="black", label=label)
