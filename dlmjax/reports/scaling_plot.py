"""The scaling curve: accuracy against k, with the diffusion line and each budget's k."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dlmjax.files import Json, staged
from dlmjax.reports.compute_match_table import crossover_sentence

_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#666666"


def save_scaling_plot(summary: Json, path: Path) -> None:
    figure = Figure(figsize=(8, 5.2), layout="constrained")
    axes = figure.subplots()
    # A dollar sign in a model's name would start a formula.
    names = {role: model["name"].replace("$", r"\$") for role, model in summary["models"].items()}
    styles = {
        "ar_best_of_k": (f"{names['ar_model']}, best of k", _BLUE),
        "diffusion_best_of_k": (f"{names['diffusion_model']}, best of k", _ORANGE),
        "random": ("random guesses, best of k", _GREY),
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
    axes.set(xlabel="samples, k", ylabel="accuracy, % (bands: 95% intervals)", ylim=(-2, 102))
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{summary['task']}, {diffusion['n']} problems\n{crossover_sentence(summary)}")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with staged(path) as draft:
        figure.savefig(draft, dpi=150)


def _mark_budgets(axes: Axes, rows: list[Json]) -> None:
    """A line for each budget; those too close to label apart share one label."""
    budgets = sorted((row["k"], row["budget"]) for row in rows if row["method"] == "ar_best_of_k")
    clusters = defaultdict(list)
    anchor = 0
    for k, name in budgets:
        axes.axvline(k, color=_GREY, lw=0.7, ls=":")
        anchor = k if k > 1.6 * anchor else anchor
        clusters[anchor].append(f"{name} {k:,}")
    for k, labels in clusters.items():
        axes.annotate(
            "\n".join(labels),
            (k, 1),
            xycoords=axes.get_xaxis_transform(),
            rotation=90,
            ha="center",
            va="bottom",
            fontsize=8,
        )
