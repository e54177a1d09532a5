"""What each budget of compute matching means, and how its k came about."""

import numpy as np

from dlmjax.reports.sheet import Table
from dlmjax.runs.finished import FinishedRun
from dlmjax.runs.records import Timing
from dlmjax.runs.summary import Row

_MEANINGS = {
    "paper": "The k that the paper found on its own hardware.",
    "sequential": "Samples made one after another in diffusion's time. Both models stop where "
    "their text ends, and the times are medians.",
    "sequential_p75": "The same, from the 75th percentiles of the times.",
    "sequential_full": "The same as sequential, with both models writing their whole length, as "
    "the paper timed them.",
    "batched": "The largest batch of samples, made at once, whose median time is within "
    "diffusion's. The search stops within 5%.",
    "flops": "The samples whose FLOPs are within diffusion's, with the prompt read once.",
}
_TIMED = {"sequential": ("", 50), "sequential_p75": ("", 75), "sequential_full": ("_full", 50)}


def budget_table(run: FinishedRun) -> Table:
    rows = {row.budget: row for row in run.summary.rows if row.budget and not row.is_control}
    stage = run.labelled("calibration", Timing) if run.provenance else None
    timings = list(stage or run.stage("calibration", Timing))
    lines = [
        [name, _MEANINGS.get(name, ""), _arithmetic(run, row, timings), f"{row.k:,}"]
        for name, row in rows.items()
    ]
    return Table(["budget", "what it means", "arithmetic", "k"], [lines], labels=3)


def _arithmetic(run: FinishedRun, row: Row, timings: list[Timing]) -> str:
    def milliseconds(measure: str, percentile: int = 50, k: int | None = 1) -> float:
        own = [each.seconds for each in timings if (each.measure, each.k) == (measure, k)]
        run.require_part(any(own), "records of calibration.jsonl")
        return 1000 * float(np.percentile([*filter(None, own)], percentile))

    rounding = "raised to 1" if row.over_budget else "rounded down"
    diffusion, flops = run.summary.rows[0].flops, run.summary.pool_flops
    if row.budget in _TIMED:
        suffix, percentile = _TIMED[row.budget]
        budget, each = (milliseconds(name + suffix, percentile) for name in ("diffusion", "greedy"))
        return (
            f"{budget:,.2f} ms for diffusion ÷ {each:,.2f} ms for a greedy sample = "
            f"{budget / each:,.3f}, {rounding}"
        )
    if row.budget == "batched":
        return (
            f"a batch of {row.k:,} takes {milliseconds('batch', k=row.k):,.2f} ms, and diffusion "
            f"{milliseconds('diffusion'):,.2f} ms"
            + "; memory allowed no more"
            * bool(row.memory_bound)
        )
    if row.budget == "flops" and diffusion and flops and flops["sample"]:
        return (
            f"({diffusion:.4g} FLOPs for diffusion - {flops['prompt']:.4g} for the prompt) ÷ "
            f"{flops['sample']:.4g} for a sample = "
            f"{(diffusion - flops['prompt']) / flops['sample']:,.3f}, {rounding}"
        )
    if row.budget == "flops" and diffusion and row.flops:
        return f"{row.k:,} samples take {row.flops:.4g} FLOPs, and diffusion {diffusion:.4g}"
    return ""
