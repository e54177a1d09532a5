"""Any run's summary as tables: one that fits a screen, and the full ones of the report."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from dlmjax.reports import cells
from dlmjax.reports.finding import crossover_sentence, finding
from dlmjax.reports.sheet import Sheet, Table
from dlmjax.runs.summary import Row, Summary

_SHARES = {
    "strict_accuracy": "strict",
    "base_accuracy": "base tests",
    "wrong": "wrong",
    **cells.APART,
}
_COSTS = {
    "steps": ("steps", ",.1f"),
    "passes": ("passes", ",.1f"),
    "solver_tokens": ("solver tokens", ",.1f"),
    "flops": ("FLOPs", ".1e"),
    "seconds": ("seconds", ".3f"),
    "latency": ("latency, s", ".3f"),
}
_MOST_LISTED = 4

_Columns = dict[str, Callable[[Row], str]]


def sheet(summary: Summary, *, is_full: bool = False) -> Sheet:
    """Returns the table of the rows that their pools cover. The full sheet has all of every row."""
    scores: _Columns = {
        "accuracy %": cells.accuracy,
        "95% interval": lambda row: cells.interval(row.ci),
        f"minus {summary.baseline}": cells.row_difference,
    }
    # Under a budget, the costs are equal by design.
    brief: tuple[str, ...] = () if summary.curves else ("steps", "flops", "latency")
    brief += ("seconds",) if summary.matched and summary.matched.unit == "seconds" else ()
    described: _Columns = {"what it is": lambda row: row.description}
    main = _table(summary, scores | cost_columns(brief) | described)._replace(ends_in_words=True)
    tables, remarks = [main], list(_remarks(summary))
    if is_full:
        shares = {f"{title} %": _share(key) for key, title in _SHARES.items()}
        tables += [_table(summary, shares), _table(summary, cost_columns(_COSTS))]
        has_sizes = bool(summary.curves or summary.matched)
        tables = [table for table in tables if len(table.header) > table.labels + has_sizes]
    heading = [
        f"{summary.task}: {summary.rows[0].n} problems, {summary.dtype} on {summary.device}",
        *(
            f"{role}: " * (role != model.name)
            + model.name
            + f" ({model.prompt})" * bool(model.prompt)
            for role, model in summary.models.items()
        ),
    ]
    return Sheet(heading, tables, remarks + summary.notes, finding(summary))


def _table(summary: Summary, columns: _Columns) -> Table:
    rows = [row for row in summary.rows if not row.is_over_pool]
    has_budgets = any(row.budget for row in rows)
    labels: _Columns = {"method": lambda row: row.method}
    labels |= {"budget": lambda row: row.budget or "", "k": _k} if has_budgets else {}
    labels |= {"size": _size} if summary.matched else {}
    sections = [
        [[cell(row) for cell in (labels | columns).values()] for row in section]
        for _, section in groupby(rows, key=lambda row: row.budget and row.method)
    ]
    return Table([*labels, *columns], sections, labels=1 + has_budgets).trimmed()


def _k(row: Row) -> str:
    return f"{row.k:,}" + ("+" if row.memory_bound else "!" if row.over_budget else "")


def _size(row: Row) -> str:
    return f"{row.size or ''}" + "!" * bool(row.over_budget)


def _share(key: str) -> Callable[[Row], str]:
    def cell(row: Row) -> str:
        share = getattr(row, key)
        return "" if share is None or (key in cells.APART and not share) else cells.percent(share)

    return cell


def cost_columns(keys: Sequence[str] | dict[str, tuple[str, str]]) -> _Columns:
    def column(key: str) -> Callable[[Row], str]:
        return lambda row: (
            "" if (cost := getattr(row, key)) is None else format(cost, _COSTS[key][1])
        )

    return {_COSTS[key][0]: column(key) for key in keys}


def _remarks(summary: Summary) -> Iterator[str]:
    rows = summary.rows
    if summary.median_seconds:
        seconds = summary.median_seconds
        yield (
            f"{crossover_sentence(summary)} Median times over {summary.timed_problems} problems: "
            f"diffusion {seconds['diffusion']:.3f} s, greedy {seconds['greedy']:.3f} s."
        )
    elif any(row.steps is not None for row in rows):
        latency = " Latency is the median for one problem alone." * any(row.latency for row in rows)
        yield f"Costs are means for one problem; steps are those taken in sequence.{latency}"
    if matched := summary.matched:
        title, form = _COSTS[matched.unit]
        problems = f"{matched.calibration_problems} calibration problems"
        if not matched.is_held_out:
            problems = f"the first {matched.calibration_problems} problems"
        yield (
            f"Each size is the largest whose mean cost on {problems} is within "
            f"{matched.amount:{form}} {title}."
        )
    if over := {row.budget: row for row in rows if row.is_over_pool}:
        ks = ", ".join(f"{name} (k = {_k(row)})" for name, row in over.items())
        most = max(row.k or 0 for row in over.values())
        pool = min(row.samples_used or 0 for row in over.values())
        yield f"No rows for {ks}, over the pool of {pool}; --max_k={most} extends this run to them."
    if any(row.seed_deviation is not None for row in rows):
        yield f"± is the deviation over {len(summary.seeds)} seeds."
    if any(row.memory_bound for row in rows):
        yield "+ marks a k that memory held down; the time allowed more. Run again to retry."
    if any(row.over_budget for row in rows):
        yield "! marks a row that exceeds its budget even at its smallest."
    for key, title in cells.APART.items():
        shares = {
            row.method: getattr(row, key) for row in reversed(rows) if getattr(row, key) >= 5e-4
        }
        worst = sorted(shares, key=lambda name: -shares[name])
        named = ", ".join(f"{name} {cells.percent(shares[name])}%" for name in worst[:_MOST_LISTED])
        more = f" and {len(worst) - _MOST_LISTED} more" * (len(worst) > _MOST_LISTED)
        yield from [f"Not solved, and counted as {title}: {named}{more}."] if worst else ()
    if (summary.grading_limits or {}).get("sandboxed") is False:
        yield "Generated code ran outside the sandbox."
