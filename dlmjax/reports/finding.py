"""What a run found, in a sentence."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from dlmjax.reports import cells
from dlmjax.runs.summary import Row, Summary

_MOST_NAMED = 2


def finding(summary: Summary) -> str:
    baseline = next((row for row in summary.rows if row.method == summary.baseline), None)
    if baseline is None:
        return _best(summary.rows)
    opening = f"{baseline.method} solves {cells.percent(baseline.accuracy)}% of the problems"
    if budgeted := [row for row in summary.rows if row.budget]:
        groups = groupby(budgeted, key=lambda row: row.method)
        return f"{opening}. At the same compute, {'; '.join(_budgets([*g]) for _, g in groups)}."
    others = sorted((row for row in summary.rows if row.difference_ci), key=lambda r: -r.accuracy)
    standings = defaultdict(list)
    for row in others:
        standings[_standing(row)].append(row)
    clauses = [f"{words} {_named(standings[words])}" for words in _STANDINGS if words in standings]
    return f"{opening}: it is {_joined(clauses, '; ', '; and ')}." if clauses else f"{opening}."


def crossover_sentence(summary: Summary) -> str:
    assert summary.crossover
    k, extrapolated = summary.crossover.k, summary.crossover.extrapolated
    if summary.rows[0].accuracy == 0:
        return "Diffusion solved no problem, so there is no crossover."
    if k is None:
        return "Best-of-k does not reach diffusion within the pool, and gives no trend that would."
    if extrapolated:
        return f"Best-of-k would reach diffusion at k = {k:,} (extrapolated beyond the pool)."
    return f"Best-of-k reaches diffusion at k = {k}."


_STANDINGS = (
    "clearly beaten by",
    "beaten, within noise, by",
    "level with",
    "ahead, within noise, of",
    "clearly ahead of",
)


def _standing(row: Row) -> str:
    """Says how the baseline stands against a row. Clearly means that the interval excludes 0."""
    low, high = row.difference_ci or (0, 0)
    lead = round(row.difference or 0, 9)
    return _STANDINGS[2 - (lead > 0) - (low > 0) + (lead < 0) + (high < 0)]


def _named(rows: Sequence[Row]) -> str:
    """Names the first rows and every control, and counts the rest."""
    shown = [row for at, row in enumerate(rows) if at < _MOST_NAMED or row.is_control]
    shown = list(rows) if len(rows) == len(shown) + 1 else shown
    names = [_with_accuracy(row) for row in shown]
    return _joined(names + [f"{len(rows) - len(shown)} more"] * (len(rows) > len(shown)))


def _with_accuracy(row: Row) -> str:
    verifier = ", by a verifier" * row.needs_verifier
    return (
        "the control " * row.is_control + f"{row.name} ({cells.percent(row.accuracy)}%{verifier})"
    )


def _best(rows: Sequence[Row]) -> str:
    fair = [row for row in rows if not row.needs_verifier] or list(rows)
    best = max(fair, key=lambda row: row.accuracy)
    figure = f"{cells.percent(best.accuracy)}% {cells.interval(best.ci)} of the problems"
    sentence = f"{'the control ' * best.is_control}{best.name} solves {figure}"
    if tied := [row for row in fair if row.accuracy == best.accuracy and row is not best]:
        sentence += f", and is level with {_named(tied)}"
    elif len(fair) > 1:
        sentence += ", the most" + " without a verifier" * (len(fair) < len(rows))
        if close := [row for row in fair if row.accuracy >= best.ci[0] and row is not best]:
            sentence += f", but within noise of {_named(close)}"
    cheapest = min(fair, key=lambda row: row.flops or 0)
    if cheapest.flops and best.flops and cheapest.flops < 0.95 * best.flops:
        share = f"{cheapest.flops / best.flops:.0%}"
        sentence += f"; the cheapest is {_with_accuracy(cheapest)}, at {share} of its FLOPs"
    controls = [row for row in rows if row.is_control and row not in (best, cheapest, *tied)]
    return sentence + (f"; compare {_named(controls)}." if controls else ".")


def _budgets(rows: Sequence[Row]) -> str:
    """Says how one method stands against the baseline under each budget that its pool can judge."""
    first, verdicts = rows[0], defaultdict(list)
    for row in rows:
        low, high = row.difference_ci or (0, 0)
        if not row.is_over_pool or (row.lower_bound and low > 0):
            verdict = "ahead" if low > 0 else "behind" if high < 0 else "within noise"
            verdicts[verdict].append(str(row.budget))
    name = "the control " * first.is_control + first.method
    name += ", which needs a verifier," * (first.needs_verifier and not first.is_control)
    if not verdicts:
        return f"{name} needs a larger pool to tell"
    if len(verdicts) == 1:
        [(verdict, budgets)] = verdicts.items()
        return f"{name} is {verdict} under every budget" + " shown" * (len(budgets) < len(rows))
    clauses = [f"{verdict} under {_joined(budgets)}" for verdict, budgets in verdicts.items()]
    return f"{name} is {_joined(clauses, ', ', ', but ')}"


def _joined(items: Sequence[str], separator: str = ", ", last: str = " and ") -> str:
    return last.join(filter(None, [separator.join(items[:-1]), items[-1]]))
