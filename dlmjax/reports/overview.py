"""Any number of runs of one task, in one table and on one frontier."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from dlmjax import stats
from dlmjax.reports import cells, frontier_plot, table
from dlmjax.reports.comparison import shared_problems
from dlmjax.reports.sheet import Sheet, Table
from dlmjax.runs.finished import FinishedRun
from dlmjax.runs.summary import Row

_LONGEST_NAME = 20


class Overview:
    """Every accuracy is over the problems that all the runs have."""

    def __init__(self, runs: Sequence[FinishedRun]) -> None:
        self.runs, shared = runs, shared_problems(runs)
        names = [run.folder.resolve().name for run in runs]
        are_good = len({*names}) == len(names) and max(map(len, names)) <= _LONGEST_NAME
        self.names = names if are_good else [f"run {at + 1}" for at in range(len(runs))]
        every = "both" if len(runs) == 2 else f"all {len(runs)}"
        self._title = f"{runs[0].summary.task}: {len(shared)} problems in {every} runs"
        self._rows = [
            [_over(run, row, numbers) for row in run.summary.rows if not row.is_over_pool]
            for run, numbers in zip(runs, zip(*shared, strict=True), strict=True)
        ]
        self._leaves_out = any(len(run.questions) > len(shared) for run in runs)

    def sheet(self) -> Sheet:
        costs = table.cost_columns(("steps", "flops"))
        sections = [
            [
                [name, row.name, cells.accuracy(row), cells.interval(row.ci)]
                + [cell(row) for cell in costs.values()]
                for row in rows
            ]
            for name, rows in zip(self.names, self._rows, strict=True)
        ]
        header = ["run", "method", "accuracy %", "95% interval", *costs]
        folders = (f"{name}: {run.folder}" for name, run in zip(self.names, self.runs, strict=True))
        tables = [Table(header, sections, labels=2).trimmed()]
        return Sheet([self._title, *folders], tables, list(self._remarks()))

    def frontier(self) -> Figure | None:
        """Plots all the runs. A method that several have is named with its run."""
        drawn = list(map(frontier_plot.drawn, self._rows))
        runs = Counter(name for rows in drawn for name in {row.series for row in rows})
        named = [
            _renamed(row, name) if runs[row.series] > 1 else row
            for name, rows in zip(self.names, drawn, strict=True)
            for row in rows
        ]
        return frontier_plot.frontiers({self._title: named}) if named else None

    def _remarks(self) -> Iterator[str]:
        yield "Costs are means for one problem. The frontier leaves out rows that need a verifier."
        if self._leaves_out:
            yield "Accuracies are on the shared problems alone; costs are over all of a run's own."


def _over(run: FinishedRun, row: Row, problems: Sequence[int]) -> Row:
    if len(problems) == row.n:
        return row
    scores = np.array(run.outcomes[row.name].scores)[[*problems]]
    return replace(row, **stats.accuracy_figures(scores[None], None))


def _renamed(row: Row, run: str) -> Row:
    return replace(row, method=f"{row.series}, {run}")
