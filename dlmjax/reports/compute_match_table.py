"""A compute-matching summary as text."""

from collections import defaultdict
from itertools import groupby

from dlmjax.files import Json
from dlmjax.reports import cells
from dlmjax.reports.sheet import Sheet, Table

_UNDECIDED = "the pool is too small to tell"


def sheet(summary: Json) -> Sheet:
    return Sheet(_heading(summary), [_table(summary)], _remarks(summary))


def verdict_sentence(summary: Json) -> str:
    """Who is ahead under each budget, where the paired interval leaves no doubt."""
    budgets = defaultdict(list)
    for row in summary["rows"]:
        if row["method"] == "ar_best_of_k":
            budgets[_finding(row)].append(row["budget"])
    if len(budgets) == 1:
        return f"Under every budget, {next(iter(budgets))}."
    findings = "; ".join(f"under {', '.join(names)}, {found}" for found, names in budgets.items())
    depends = "depends" if len(budgets.keys() - {_UNDECIDED}) > 1 else "may depend"
    return f"The verdict {depends} on the budget: {findings}."


def crossover_sentence(summary: Json) -> str:
    k, extrapolated = summary["crossover"]["k"], summary["crossover"]["extrapolated"]
    if summary["rows"][0]["accuracy"] == 0:
        return "Diffusion solved no problem, so there is no crossover."
    if k is None:
        return "Best-of-k does not reach diffusion within the pool, and gives no trend that would."
    if extrapolated:
        return f"Best-of-k would reach diffusion at k = {k:,} (extrapolated beyond the pool)."
    return f"Best-of-k reaches diffusion at k = {k}."


def _finding(row: Json) -> str:
    low, high = row["difference_ci"]
    if low > 0:
        return "best-of-k is ahead"
    if row["lower_bound"]:
        return _UNDECIDED
    return "diffusion is ahead" if high < 0 else "neither is clearly ahead"


def _heading(summary: Json) -> list[str]:
    roles = {"ar_model": "autoregressive", "diffusion_model": "diffusion"}
    return [
        cells.heading(summary),
        *(
            f"{roles[role]}: {model['name']} ({model['prompt']} prompt)"
            for role, model in summary["models"].items()
        ),
    ]


def _table(summary: Json) -> Table:
    rows = summary["rows"]
    # Columns that tell nothing are left out, to fit a terminal.
    extras = {
        title: key
        for title, key, is_telling in (
            ("strict %", "strict_accuracy", _has_lenient_verdicts(rows)),
            ("no answer %", "no_answer", any(row["no_answer"] for row in rows)),
            ("cut off %", "cut_off", any(row["cut_off"] >= 0.0005 for row in rows)),
        )
        if is_telling
    }
    titles = ["method", "budget", "k", "accuracy %", "95% interval", "minus diffusion", *extras]
    sections = [
        [[*_cells(row), *(cells.percent(row[key]) for key in extras.values())] for row in section]
        for _, section in groupby(rows, key=lambda row: "budget" in row and row["method"])
    ]
    return Table(titles, sections, labels=2)


def _has_lenient_verdicts(rows: list[Json]) -> bool:
    return any(row["strict_accuracy"] < row["accuracy"] for row in rows)


def _cells(row: Json) -> list[str]:
    flag = "+" if row.get("memory_bound") else "!" if row.get("over_budget") else ""
    return [row["method"], row.get("budget", ""), f"{row['k']:,}{flag}", *cells.scores(row)]


def _remarks(summary: Json) -> list[str]:
    rows, seconds = summary["rows"], summary["median_seconds"]
    remarks = [
        verdict_sentence(summary),
        crossover_sentence(summary),
        f"Median times over {summary['timed_problems']} problems: "
        f"diffusion {seconds['diffusion']:.3f} s, greedy {seconds['greedy']:.3f} s.",
    ]
    if len(summary["seeds"]) > 1:
        remarks.append(f"± is the deviation over {len(summary['seeds'])} seeds.")
    if _has_lenient_verdicts(rows):
        remarks.append("strict also requires the exact answer format, as the paper does.")
    if pools := [row["samples_used"] for row in rows if row["lower_bound"]]:
        remarks.append(
            f">= and * mark a k over the pool of {pools[0]}: a lower bound, and the pool's vote. "
            "Raise --max_k to extend it."
        )
    if any(row.get("memory_bound") for row in rows):
        remarks.append("+ marks a k that memory held down; the time allowed more.")
    if any(row.get("over_budget") for row in rows):
        remarks.append("! marks a budget that even one sample exceeds.")
    return remarks + summary["notes"]
