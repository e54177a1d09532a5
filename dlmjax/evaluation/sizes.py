"""Runs methods at other sizes: each at several, or each at the largest that fits a budget."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from dlmjax.errors import require, require_choice
from dlmjax.evaluation.budgets import Budget, largest_size
from dlmjax.evaluation.experiment import Experiment
from dlmjax.evaluation.graph import Graph
from dlmjax.files import Json
from dlmjax.methods.guess import Guess
from dlmjax.methods.method import Method
from dlmjax.methods.sample import Sample
from dlmjax.methods.setup import Setup
from dlmjax.runs.summary import Matched, Summary, sized_name
from dlmjax.settings import Sized

# A probe is a whole run on the calibration problems, so sizes grow cautiously.
_MOST_GROWTH = 4


class _UnmeasuredError(Exception):
    """The search for a size needs a cost that has not been measured yet."""


def size_of(method: Method) -> int | None:
    """Returns the count in a method's `size_field`, or that of the input which the field holds."""
    value = getattr(method, method.size_field) if method.size_field else None
    return size_of(value) if isinstance(value, Method) else value


def resized(method: Method, size: int) -> Method:
    assert method.size_field
    value = getattr(method, method.size_field)
    changed: Json = {method.size_field: resized(value, size) if isinstance(value, Method) else size}
    return replace(method, **changed)


def with_sizes(experiment: Experiment) -> Experiment:
    """Returns the experiment with a row for each of `--sizes`, or checks its `--budget`."""
    settings, graph = experiment.settings, experiment.graph
    assert isinstance(settings, Sized)
    if not settings.resizes:
        return experiment
    growing = _growing(experiment)
    require(growing, f"none of {', '.join(experiment.rows)} has a size to choose")
    if settings.budget:
        if isinstance(row := settings.spending.amount, str):
            require_choice("the row in --budget", row, experiment.rows)
        return experiment
    rows, extras, baseline = dict[str, Method](), dict[str, Json](), experiment.baseline
    for name, method in experiment.rows.items():
        if name not in growing:
            rows[name] = method
            continue
        prepared = (graph.node(resized(growing[name], n)).method for n in sorted(settings.sizes))
        by_size = {size_of(each): each for each in prepared}  # Some stop growing.
        rows |= {sized_name(name, size): each for size, each in by_size.items()}
        is_control = name in experiment.controls
        extras |= {sized_name(name, n): {"size": n, "is_control": is_control} for n in by_size}
        if name == experiment.baseline:
            own = size_of(growing[name])
            baseline = sized_name(name, own if own in by_size else list(by_size)[-1])
    return replace(experiment, rows=rows, extras=extras, baseline=baseline)


def first_probes(experiment: Experiment) -> Experiment:
    """Returns a budget's first calibration: each row that it sizes at 1, and the others whole."""
    settings, setup = experiment.settings, experiment.graph.setup
    assert isinstance(settings, Sized)
    problems = setup.task.timed_problems(setup.files, setup.problems, settings.calibration_problems)
    graph = Graph(Setup(setup.task, setup.files, problems=problems), experiment.graph.dtype)
    growing = _sized_by_budget(experiment, settings)
    rows = {name: each for name, each in experiment.rows.items() if name not in growing}
    rows |= {sized_name(name, 1): resized(each, 1) for name, each in growing.items()}
    return Experiment(name="calibration", settings=settings, graph=graph, rows=rows)


def within_budget(experiment: Experiment, run: Callable[[Experiment], Summary]) -> Experiment:
    """Returns the experiment with each method at the largest size that fits the budget.

    `run` runs the probes on the calibration problems. Only their costs are read.
    """
    settings, setup = experiment.settings, experiment.graph.setup
    assert isinstance(settings, Sized)
    unit, amount = settings.spending
    first, growing = first_probes(experiment), _sized_by_budget(experiment, settings)
    probes, problems = dict(first.rows), first.graph.setup.problems
    chosen: dict[str, Budget] = {}

    def cost(name: str, size: int) -> float:
        if (probe := sized_name(name, size)) not in costs:
            probes[probe] = resized(growing[name], size)
            raise _UnmeasuredError
        return costs[probe]

    # Each round measures the next size of every method, so that they share their batches.
    while True:
        costs = _costs(run(replace(first, rows=dict(probes))), unit)
        limit = costs[amount] if isinstance(amount, str) else amount
        for name in [name for name in growing if name not in chosen]:
            with contextlib.suppress(_UnmeasuredError):
                chosen[name] = largest_size(
                    partial(cost, name), limit, settings.max_size, _MOST_GROWTH
                )
        if len(chosen) == len(growing):
            break

    rows, extras = dict(experiment.rows), dict[str, Json]()
    for name, method in experiment.rows.items():
        if name in chosen:
            rows[name] = experiment.graph.node(resized(growing[name], chosen[name].k)).method
        spent = costs[sized_name(name, chosen[name].k) if name in chosen else name]
        size = size_of(rows[name]) if _has_size(method) else None
        extras[name] = {"size": size, "over_budget": spent > limit}
    capped = [name for name in growing if chosen[name].k == settings.max_size]
    notes = [f"These would fit the budget at any size up to --max_size: {', '.join(capped)}."]
    matched = Matched(unit, limit, len(problems), problems[0] not in setup.problems)
    return replace(
        experiment,
        rows=rows,
        extras=extras,
        matched=matched,
        notes=[*experiment.notes, *notes * bool(capped)],
    )


def _growing(experiment: Experiment) -> dict[str, Method]:
    """Returns the rows that have a size, prepared, so that no default changes with the size."""
    rows = {name: experiment.graph.node(each).method for name, each in experiment.rows.items()}
    return {name: each for name, each in rows.items() if _has_size(each)}


def _sized_by_budget(experiment: Experiment, settings: Sized) -> dict[str, Method]:
    """Returns the rows that have a size, but for one that sets the budget."""
    growing = _growing(experiment)
    return {name: each for name, each in growing.items() if name != settings.spending.amount}


def _has_size(row: Method) -> bool:
    """Whether a row can grow. A pool's row is that of one answer, however large the pool is."""
    return size_of(row) is not None and not (isinstance(row, Sample | Guess) or row.is_elementwise)


def _costs(summary: Summary, unit: str) -> Mapping[str, float]:
    for row in summary.rows:
        require(getattr(row, unit) is not None, f"the cost of {row.method} is unknown")
    return {row.method: getattr(row, unit) for row in summary.rows}
