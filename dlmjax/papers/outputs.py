"""An exhibit as a sheet, as CSV and as a plot."""

import csv
import hashlib
import io
from collections.abc import Iterator
from itertools import groupby, product
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from dlmjax.errors import require
from dlmjax.files import staged
from dlmjax.papers.exhibit import Exhibit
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
    "flops": "FLOPs",
    "solver_tokens": "solver tokens",
    "token_ratio": "times those with evidence",
    "latency": "latency, s",
}
_SECOND_SCORES = ("strict_accuracy", "base_accuracy")
_SHARES = ("accuracy", "difference", *_SECOND_SCORES)
_FORMATS = {"latency": ".3f", "token_ratio": ".2f", "flops": ".1e"}
_BOUNDS = {"accuracy": "ci", "difference": "difference_ci"}


def require_ours(exhibit: Exhibit, stem: Path) -> None:
    """Refuses to go on if an exhibit's files would replace any that are not as we wrote them."""
    for suffix in (".md", ".tex", ".csv", *(".png", ".pdf") * bool(exhibit.plot)):
        path = stem.with_suffix(suffix)
        require(
            not path.exists() or (path.is_file() and _receipt(path, path.read_bytes()).exists()),
            f"{path} is not as dlmjax wrote it; move it, or choose another --out",
        )


def write(results: Results, stem: Path) -> Sheet:
    """Writes the exhibit in every format, and returns its table."""
    table = _beside_the_paper(results) if results.exhibit.source else _ours_alone(results)
    sheet = Sheet(results.heading(), [table], results.remarks())
    texts = {".md": markup.markdown(sheet), ".tex": markup.latex(sheet), ".csv": _csv(results)}
    contents = {suffix: text.encode(errors="backslashreplace") for suffix, text in texts.items()}
    if results.exhibit.plot:
        figure = _plot(results, results.exhibit.plot)
        figure.suptitle("\n".join(map(plots.literal, results.heading())))
        contents |= {f".{kind}": plots.rendered(figure, kind) for kind in ("png", "pdf")}
    require_ours(results.exhibit, stem)  # Again, since the runs may have taken hours.
    for suffix, content in contents.items():
        for path, data in ((_receipt(stem, content), b""), (stem.with_suffix(suffix), content)):
            with staged(path) as draft:
                draft.write_bytes(data)
    return sheet


def _receipt(beside: Path, content: bytes) -> Path:
    """Returns the empty file whose presence says that we wrote this content."""
    return beside.parent / ".written" / hashlib.sha256(content).hexdigest()[:32]


def _measures(results: Results) -> list[str]:
    accuracy, *others = results.exhibit.measures
    return [accuracy, *_SECOND_SCORES, *others]


def _column_title(results: Results, name: str) -> str:
    summaries = results.summaries.get(name)
    return f"{name} (n = {summaries[0].rows[0].n:,})" if summaries else name


def _beside_the_paper(results: Results) -> Table:
    """Returns a line for each measure of each row, with the paper's under it."""
    sections = [list(_text_rows(results, line)) for line in results.lines]
    header = ["", "", *(_column_title(results, name) for name in results.columns)]
    return Table(header, sections, labels=2)


def _ours_alone(results: Results) -> Table:
    """Returns a line for each row, and a section for each series."""
    places = list(product(results.columns, results.exhibit.measures))
    header = ["", *(f"{column}: {_TITLES[measure]}" for column, measure in places)]
    sections = [
        [
            [line.label, *(_our_text(line.cells[c], measure) for c, measure in places)]
            for line in own
        ]
        for _, own in groupby(results.lines, lambda line: line.row.series)
    ]
    return Table(header, sections, labels=1)


def _text_rows(results: Results, line: Line) -> Iterator[list[str]]:
    label = line.label
    for measure in _measures(results):
        ours = [_our_text(cell, measure) for cell in line.cells.values()]
        paper = [str(cell.paper.get(measure, "")) for cell in line.cells.values()]
        for whose, texts in (("", ours), (", quoted" if line.is_quoted else ", paper", paper)):
            if any(texts):
                yield [label, _TITLES[measure] + whose, *texts]
                label = ""


def _our_text(cell: Cell, measure: str) -> str:
    if (row := cell.row) is None or (value := cell.ours.get(measure)) is None:
        return ""
    if measure == "accuracy":
        return f"{cells.accuracy(row)} {cells.interval(row.ci)}"
    if measure == "difference":
        return cells.row_difference(row)
    if measure in _SHARES:
        return cells.bound_mark(row) + cells.percent(value)
    if isinstance(value, int):
        return f"{value:,}" + " (extrapolated)" * (measure == "crossover" and cell.is_extrapolated)
    return format(value, _FORMATS.get(measure, ",.1f"))


def _csv(results: Results) -> str:
    """Returns a figure a line. Its words are all the package's own, so none can start a formula."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["row", "column", "measure", "n", "ours", "low", "high", "paper", "remark"])
    for line in results.lines:
        for column, cell in line.cells.items():
            row, ours, paper, _ = cell
            for measure in _measures(results):
                found = (
                    ours.get(measure),
                    *(getattr(row, _BOUNDS.get(measure, ""), None) or (None, None)),
                )
                unit = 100 if measure in _SHARES else 1
                figures = [None if each is None else round(unit * each, 4) for each in found]
                if figures[0] is not None or measure in paper:
                    place = line.label, column, measure, (row and row.n) or None
                    remark = _remark(line, cell, measure)
                    writer.writerow([*place, *figures, paper.get(measure), remark])
    return text.getvalue()


def _remark(line: Line, cell: Cell, measure: str) -> str:
    if measure == "crossover" and cell.is_extrapolated:
        return "extrapolated"
    if measure in _SHARES and cell.row and cell.row.lower_bound:
        return "lower bound"
    return "quoted" if line.is_quoted else ""


def _plot(results: Results, against: str) -> Figure:
    if against == "scaling":
        return scaling_plot([summaries[0] for summaries in results.summaries.values()])
    if against == "frontier":
        return frontier_plot.frontiers(
            {
                _column_title(results, column): summaries[0].rows
                for column, summaries in results.summaries.items()
            }
        )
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
    """Yields our point and the paper's. `against` is a measure, or the setting given."""
    if cell.row:
        yield Point(cell.ours.get(against, setting), cell.row.accuracy, cell.row.ci)
    if against in cell.paper:
        yield Point(cell.paper[against], cell.paper["accuracy"] / 100, None)
