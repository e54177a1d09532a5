"""Compute-Matched Evaluation Reveals Task-Dependent Diffusion Planning Advantage (FARS)."""

from functools import partial

from dlmjax.papers.exhibit import Exhibit, row
from dlmjax.settings import ComputeMatch

_TASKS = {"Countdown": {"task": "countdown"}, "Mini Sudoku": {"task": "mini_sudoku"}}
_DEPARTURES = (
    "Diffusion runs the 64 steps that the paper states. Its code most likely ran 512, which makes "
    "its k about eight times a measured one; the paper budget takes its k as given.",
    "Countdown answers may use only + - * / and brackets; the paper's verifier accepts more.",
)
_exhibit = partial(
    Exhibit, experiment=ComputeMatch, columns=_TASKS, small_columns=_TASKS, departures=_DEPARTURES
)

_GREEDY = row("{ar_model}, greedy", "ar_greedy", 6.0, 16.8, difference=(-0.6, -60.8))
_DIFFUSION = row("{diffusion_model}, diffusion", "diffusion", 6.6, 77.6)
_PAPERS_K = row(
    "{ar_model}, best of the paper's k",
    "ar_best_of_k (paper)",
    39.1,
    67.2,
    difference=(32.5, -10.4),
    samples=(35, 39),
)

EXHIBITS = {
    "match-table1": _exhibit(
        title="Diffusion against autoregression at the same compute",
        source="the compute-matching paper's Table 1",
        rows=[
            _GREEDY,
            _PAPERS_K,
            *(
                row(f"{{ar_model}}, best of k, {budget} budget", f"ar_best_of_k ({budget})")
                for budget in ("sequential_full", "batched", "flops")
            ),
            _DIFFUSION,
        ],
        measures=("accuracy", "samples", "difference"),
    ),
    "match-table2": _exhibit(
        title="Best-of-k under each estimate of time",
        source="the compute-matching paper's Table 2",
        rows=[
            row(
                "median, all tokens", "ar_best_of_k (sequential_full)", 39.1, 67.2, samples=(35, 39)
            ),
            row("median", "ar_best_of_k (sequential)"),
            row("75th percentile", "ar_best_of_k (sequential_p75)", 38.9, 67.2, samples=(34, 39)),
        ],
        measures=("accuracy", "samples"),
        departures=(
            *_DEPARTURES,
            "Our 75th percentile is of calls that end with their text; the paper's ran on.",
        ),
    ),
    "match-figure2": _exhibit(
        title="Accuracy against the number of samples",
        source="the compute-matching paper's Figure 2",
        rows=[
            _PAPERS_K,
            row(_DIFFUSION.label, "diffusion", *_DIFFUSION.paper["accuracy"], crossover=(4, 87)),
        ],
        measures=("accuracy", "crossover"),
        plot="scaling",
        departures=(*_DEPARTURES, "The paper's crossover at 87 is extrapolated."),
    ),
}
