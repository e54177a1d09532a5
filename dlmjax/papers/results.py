"""An exhibit's figures, ours and the paper's, gathered from the sweep's summaries."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dlmjax.papers.exhibit import Exhibit, Row, Settings
from dlmjax.papers.sweep import Sweep
from dlmjax.runs import summary as runs

AVERAGE = "average"


class Cell(NamedTuple):
    row: runs.Row | None
    ours: dict[str, float]
    """By measure."""
    paper: dict[str, float]
    is_extrapolated: bool = False


class Line(NamedTuple):
    label: str
    row: Row
    cells: dict[str, Cell]
    """By column."""

    @property
    def is_quoted(self) -> bool:
        return self.row.method is None


class Results:
    def __init__(self, exhibit: Exhibit, sweep: Sweep) -> None:
        self.exhibit = exhibit
        self._sweep = sweep
        self.columns = [*exhibit.columns, *[AVERAGE] * exhibit.has_average]
        self.summaries = {
            name: [sweep.summary(exhibit, row, column) for row in exhibit.rows if row.method]
            for name, column in exhibit.columns.items()
        }
        lines = map(self._line, exhibit.rows)
        # The paper's k is no budget for models of another size.
        self.lines = [line for line in lines if any(c.row or c.paper for c in line.cells.values())]

    def heading(self) -> list[str]:
        exhibit = self.exhibit
        if exhibit.is_small:
            return [exhibit.title, "With the small models: no reproduction of any paper's figures"]
        return [exhibit.title, *[f"Beside {exhibit.source}"] * bool(exhibit.source)]

    def remarks(self) -> list[str]:
        return list(dict.fromkeys(self._remarks()))

    def _line(self, row: Row) -> Line:
        ours = [self._ours(row, column) for column in self.exhibit.columns.values()]
        if self.exhibit.has_average:
            ours.append(_average([cell.row for cell in ours]))
        paper = [
            {measure: values[at] for measure, values in row.paper.items() if at < len(values)}
            for at in range(len(ours))
        ]
        cells = (cell._replace(paper=quoted) for cell, quoted in zip(ours, paper, strict=True))
        found = dict(zip(self.columns, cells, strict=True))
        return Line(self._label(row), row, found)

    def _label(self, row: Row) -> str:
        """Returns the row's label. A role's model can differ by task, so it may name several."""
        if row.method is None:
            return row.label
        names = (
            self._sweep.model_names(self.exhibit, row, c) for c in self.exhibit.columns.values()
        )
        return " or ".join(dict.fromkeys(row.label.format(**each) for each in names))

    def _ours(self, row: Row, column: Settings) -> Cell:
        if row.method is None:
            return Cell(None, {}, {})
        summary = self._sweep.summary(self.exhibit, row, column)
        rows = {each.name: each for each in summary.rows}
        if not (found := rows.get(row.method)):
            return Cell(None, {}, {})
        measures = vars(found) | {"samples": found.budget and found.k}
        crossover = summary.crossover if found.method == summary.baseline else None
        measures["crossover"] = crossover and crossover.k
        if (baseline := rows.get(summary.baseline or "")) and baseline.solver_tokens:
            measures["token_ratio"] = (found.solver_tokens or 0) / baseline.solver_tokens
        known = {name: value for name, value in measures.items() if isinstance(value, int | float)}
        return Cell(found, known, {}, bool(crossover and crossover.extrapolated))

    def _remarks(self) -> Iterator[str]:
        summaries = [summary for each in self.summaries.values() for summary in each]
        names = {model.name for summary in summaries for model in summary.models.values()}
        yield f"Models: {', '.join(sorted(names))}."
        yield from (f"Run in {each.dtype} on {each.device}." for each in summaries)
        yield "Accuracies are in %, with 95% intervals over problems."
        ours = [cell.row for line in self.lines for cell in line.cells.values() if cell.row]
        if any(row.seed_deviation is not None for row in ours):
            yield "± is the deviation over seeds."
        if any(row.lower_bound for row in ours):
            yield ">= marks a k over the pool, whose accuracy is a lower bound; raise --max_k."
        if any(line.is_quoted for line in self.lines):
            yield "A quoted row is the paper's alone; dlmjax does not run it."
        if self.exhibit.has_average:
            yield "The average's interval is the mean of the tasks' intervals, which errs wide."
        yield from self.exhibit.departures
        yield from self._notes()

    def _notes(self) -> Iterator[str]:
        """Yields the runs' own notes, each with its columns unless it holds for all."""
        if self._sweep.limit:
            yield f"Only the first {self._sweep.limit:,} problems of a task were run."
        columns: dict[str, dict[str, None]] = defaultdict(dict)
        for column, summaries in self.summaries.items():
            for note in (note for summary in summaries for note in summary.notes):
                columns[note][column] = None
        for note, own in columns.items():
            yield note if len(own) == len(self.summaries) else f"{', '.join(own)}: {note}"


def _average(rows: list[runs.Row | None]) -> Cell:
    found = [(row.accuracy, *row.ci) for row in rows if row]
    if len(found) < len(rows):
        return Cell(None, {}, {})
    accuracy, low, high = np.mean(found, axis=0).tolist()
    return Cell(
        runs.Row(method=AVERAGE, n=0, accuracy=accuracy, ci=(low, high)), {"accuracy": accuracy}, {}
    )
