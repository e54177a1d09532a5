"""The scaling curve: accuracy against k, with the diffusion line and each budget's k."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dlmjax.files import Json
from dlmjax.reports import plots
from dlmjax.reports.compute_match_table import crossover_sentence
from dlmjax.reports.plots import GREY

_BLUE, _ORANGE = plots.COLOURS[:2]


def scaling_plot(summaries: Sequence[Json]) -> Figure:
    """A panel for each run."""
    figure, panels = plots.panels(len(summaries))
    for axes, summary in zip(panels, summaries, strict=True):
        _draw(axes, summary)
    plots.add_legend(figure, columns=2 * len(summaries))
    return figure


def _draw(axes: Axes, summary: Json) -> None:
    names = {role: model["name"] for role, model in summary["models"].items()}
    styles = {
        "ar_best_of_k": (f"{names['ar_model']}, best of k", _BLUE),
        "diffusion_best_of_k": (f"{names['diffusion_model']}, best of k", _ORANGE),
        "random": ("random guesses, best of k", GREY),
    }
    for method, curve in summary["curves"].items():
        label, colour = styles[method]
        axes.plot(curve["k"], 100 * np.array(curve["accuracy"]), ".-", color=colour, label=label)
        axes.fill_between(
            curve["k"], *100 * np.array(curve["ci"]).T, color=colour, alpha=0.15, lw=0
        )
    diffusion, greedy = summary["rows"][:2]
    for row, role, colour in ((diffusion, "diffusion_model", _ORANGE), (greedy, "ar_model", _BLUE)):
        axes.axhline(100 * row["accuracy"], color=colour, ls="--", label=f"{names[role]}, greedy")
    axes.axhspan(*100 * np.array(diffusion["ci"]), color=_ORANGE, alpha=0.1, lw=0)

    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    _mark_budgets(axes, summary["rows"])
    axes.set(xlabel="samples, k", ylim=(-2, 102))
    title = f"{summary['task']}, {diffusion['n']} problems\n{crossover_sentence(summary)}"
    axes.set_title(title, fontsize=10, pad=72)


def _mark_budgets(axes: Axes, rows: list[Json]) -> None:
    """Each budget's name has a height of its own, so that close ones stay legible."""
    budgets = sorted((r for r in rows if r["method"] == "ar_best_of_k"), key=lambda row: -row["k"])
    for number, row in enumerate(budgets):
        k, top = row["k"], 1.03 + 0.04 * number
        place: Json = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot([k, k], [0, top], color=GREY, lw=0.7, ls=":", **place)
        axes.text(k, top, f" {row['budget']}: {k:,}", fontsize=8, va="center", **place)
        label = "a budget's k" + ", over the pool: at least this" * row["lower_bound"]
        marker = "^" if row["lower_bound"] else "o"
        axes.plot(k, 100 * row["accuracy"], marker, color="black", label=label)
