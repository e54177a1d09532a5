"""An exhibit's figures, ours and the paper's, gathered from the sweep's summaries."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dlmjax.files import Json
from dlmjax.papers.exhibit import Exhibit, Row, Settings
from dlmjax.papers.sweep import Sweep
from dlmjax.reports import cells

AVERAGE = "average"


class Cell(NamedTuple):
    ours: Json
    """A summary's row, or nothing."""
    paper: dict[str, float]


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
        self.lines = [line for line in lines if any(map(any, line.cells.values()))]

    def heading(self) -> list[str]:
        exhibit = self.exhibit
        if exhibit.source:
            return [exhibit.title, f"Beside {exhibit.source}"]
        return [exhibit.title, "With the small models: no reproduction of any paper's figures"]

    def remarks(self) -> list[str]:
        return list(dict.fromkeys(self._remarks()))

    def _line(self, row: Row) -> Line:
        ours = [self._ours(row, column) for column in self.exhibit.columns.values()]
        if self.exhibit.has_average:
            ours.append(_average(ours) if all(ours) else {})
        paper = [
            {measure: values[at] for measure, values in row.paper.items() if at < len(values)}
            for at in range(len(ours))
        ]
        found = dict(zip(self.columns, map(Cell, ours, paper), strict=True))
        return Line(self._label(row), row, found)

    def _label(self, row: Row) -> str:
        """A role's model can differ by task."""
        if row.method is None:
            return row.label
        names = (
            self._sweep.model_names(self.exhibit, row, c) for c in self.exhibit.columns.values()
        )
        return " or ".join(dict.fromkeys(row.label.format(**each) for each in names))

    def _ours(self, row: Row, column: Settings) -> Json:
        if row.method is None:
            return {}
        summary = self._sweep.summary(self.exhibit, row, column)
        rows = {cells.row_name(each): each for each in summary["rows"]}
        if not (found := rows.get(row.method)):
            return {}
        derived: Json = {"samples": found["k"]} if "budget" in found else {}
        if row.method == "diffusion":
            crossover = summary["crossover"]
            derived |= {"crossover": crossover["k"], "extrapolated": crossover["extrapolated"]}
        if stitched := rows.get("stitch", {}).get("solver_tokens"):
            derived["token_ratio"] = found["solver_tokens"] / stitched
        return found | derived

    def _remarks(self) -> Iterator[str]:
        summaries = [summary for each in self.summaries.values() for summary in each]
        names = {model["name"] for summary in summaries for model in summary["models"].values()}
        yield f"Models: {', '.join(sorted(names))}."
        yield from (f"Run in {each['dtype']} on {each['device']}." for each in summaries)
        yield "Accuracies are in %, with 95% intervals over problems."
        ours = [cell.ours for line in self.lines for cell in line.cells.values()]
        if any(row.get("seed_deviation") is not None for row in ours):
            yield "± is the deviation over seeds."
        if any(row.get("lower_bound") for row in ours):
            yield ">= marks a k over the pool, whose accuracy is a lower bound; raise --max_k."
        if any(line.is_quoted for line in self.lines):
            yield "A quoted row is the paper's alone; dlmjax does not run it."
        if self.exhibit.has_average:
            yield "The average's interval is the mean of the tasks' intervals, which errs wide."
        yield from self.exhibit.departures
        yield from self._notes()

    def _notes(self) -> Iterator[str]:
        """The runs' own, each with its columns unless it holds for all."""
        if self._sweep.limit:
            yield f"Only the first {self._sweep.limit:,} problems of a task were run."
        columns: dict[str, dict[str, None]] = defaultdict(dict)
        for column, summaries in self.summaries.items():
            for note in (note for summary in summaries for note in summary["notes"]):
                columns[note][column] = None
        for note, own in columns.items():
            yield note if len(own) == len(self.summaries) else f"{', '.join(own)}: {note}"


def _average(rows: list[Json]) -> Json:
    return {
        name: np.mean([row[name] for row in rows], axis=0).tolist() for name in ("accuracy", "ci")
    }
