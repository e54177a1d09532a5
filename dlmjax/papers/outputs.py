"""An exhibit as a sheet, as CSV and as a plot."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from dlmjax.files import Json, write_text
from dlmjax.papers.results import Cell, Line, Results
from dlmjax.reports import cells, frontier_plot, markup, plots
from dlmjax.reports.frontier_plot import Point
from dlmjax.reports.scaling_plot import scaling_plot
from dlmjax.reports.sheet import Sheet, Table

_TITLES = {
    "accuracy": "accuracy",
    "strict_accuracy": "strict accuracy",
    "base_accuracy": "accuracy on base tests",
    "difference": "minus diffusion",
    "samples": "k",
    "crossover": "k that reaches it",
    "steps": "steps",
    "solver_tokens": "solver tokens",
    "token_ratio": "times those with evidence",
    "latency": "latency, s",
}
_SECOND_SCORES = ("strict_accuracy", "base_accuracy")
_SHARES = ("accuracy", "difference", *_SECOND_SCORES)
_FORMATS = {"latency": ".3f", "token_ratio": ".2f"}
_BOUNDS = {"accuracy": "ci", "difference": "difference_ci"}


def write(results: Results, stem: Path) -> Sheet:
    """Writes the exhibit in every format, and returns its table."""
    sections = [list(_text_rows(results, line)) for line in results.lines]
    header = ["", "", *(_column_title(results, name) for name in results.columns)]
    sheet = Sheet(results.heading(), [Table(header, sections, labels=2)], results.remarks())
    write_text(stem.with_suffix(".md"), markup.markdown(sheet))
    write_text(stem.with_suffix(".tex"), markup.latex(sheet))
    write_text(stem.with_suffix(".csv"), _csv(results))
    if results.exhibit.plot:
        figure = _plot(results, results.exhibit.plot)
        figure.suptitle("\n".join(results.heading()))
        for suffix in (".png", ".pdf"):
            plots.save(figure, stem.with_suffix(suffix))
    return sheet


def _measures(results: Results) -> list[str]:
    accuracy, *others = results.exhibit.measures
    return [accuracy, *_SECOND_SCORES, *others]


def _column_title(results: Results, name: str) -> str:
    summaries = results.summaries.get(name)
    return f"{name} (n = {summaries[0]['rows'][0]['n']:,})" if summaries else name


def _text_rows(results: Results, line: Line) -> Iterator[list[str]]:
    label = line.label
    for measure in _measures(results):
        ours = [_our_text(cell.ours, measure) for cell in line.cells.values()]
        paper = [str(cell.paper.get(measure, "")) for cell in line.cells.values()]
        for whose, texts in (("", ours), (", quoted" if line.is_quoted else ", paper", paper)):
            if any(texts):
                yield [label, _TITLES[measure] + whose, *texts]
                label = ""


def _our_text(row: Json, measure: str) -> str:
    if (value := row.get(measure)) is None:
        return ""
    if measure == "accuracy":
        return f"{cells.accuracy(row)} {cells.interval(row['ci'])}"
    if measure == "difference":
        return cells.difference(row)
    if measure in _SHARES:
        return cells.bound_mark(row) + cells.percent(value)
    if isinstance(value, int):
        return f"{value:,}" + " (extrapolated)" * (measure == "crossover" and row["extrapolated"])
    return format(value, _FORMATS.get(measure, ",.1f"))


def _csv(results: Results) -> str:
    """One figure a line. Its words are all the package's own, so none can start a formula."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["row", "column", "measure", "n", "ours", "low", "high", "paper", "remark"])
    for line in results.lines:
        for column, (ours, paper) in line.cells.items():
            for measure in _measures(results):
                found = ours.get(measure), *ours.get(_BOUNDS.get(measure, ""), (None, None))
                unit = 100 if measure in _SHARES else 1
                figures = [None if each is None else round(unit * each, 4) for each in found]
                if figures[0] is not None or measure in paper:
                    place = line.label, column, measure, ours.get("n")
                    remark = _remark(line, ours, measure)
                    writer.writerow([*place, *figures, paper.get(measure), remark])
    return text.getvalue()


def _remark(line: Line, ours: Json, measure: str) -> str:
    if measure == "crossover" and ours.get("extrapolated"):
        return "extrapolated"
    if measure in _SHARES and ours.get("lower_bound"):
        return "lower bound"
    return "quoted" if line.is_quoted else ""


def _plot(results: Results, against: str) -> Figure:
    if against == "scaling":
        return scaling_plot([summaries[0] for summaries in results.summaries.values()])
    figure, panels = plots.panels(len(results.summaries))
    for axes, column in zip(panels, results.summaries, strict=True):
        series: dict[str, list[Point]] = {}
        for line in results.lines:
            points = _points(line.cells[column], against, line.row.settings.get(against))
            series.setdefault(line.row.series or line.label, []).extend(points)
        frontier_plot.draw_series(axes, series, _TITLES.get(against, against))
        axes.set_title(_column_title(results, column), fontsize=10)
    plots.add_legend(figure, columns=max(2, len(panels)))
    return figure


def _points(cell: Cell, against: str, setting: Any) -> Iterator[Point]:
    """`against` is a measure, or a setting whose value is given."""
    yield Point(cell.ours.get(against, setting), cell.ours["accuracy"], cell.ours["ci"])
    if against in cell.paper:
        yield Point(cell.paper[against], cell.paper["accuracy"] / 100, None)
