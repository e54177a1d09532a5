"""HTML pages that need no other file and no network."""

from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from dlmjax.files import Json, write_text
from dlmjax.reports import browser, compute_match_table, plots, stitch_table
from dlmjax.reports.comparison import Comparison
from dlmjax.reports.finished_run import FinishedRun
from dlmjax.reports.frontier_plot import stitching_frontier
from dlmjax.reports.scaling_plot import scaling_plot
from dlmjax.reports.sheet import Sheet
from dlmjax.runs.folder import REPORT

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dlmjax.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def write_report(folder: Path) -> Sheet:
    """Writes a finished run's page and picture, and returns its tables."""
    run = FinishedRun(folder)
    summary = run.summary
    figure: Figure | None
    if summary["experiment"] == "compute_match":
        sheet, template = compute_match_table.sheet(summary), "run.html"
        figure, picture = scaling_plot([summary]), "scaling.png"
        content: Json = {"verdict": compute_match_table.verdict_sentence(summary)}
    else:
        sheet, template = stitch_table.sheet(summary), "stitch.html"
        figure, picture = stitching_frontier(summary), "frontier.png"
        content = {"method": browser.shown_method(run), "problems": list(browser.problems(run))}
        content |= {"seeds": summary["seeds"], "verdict": None}
    if figure:
        plots.save(figure, folder / picture)
    content |= {"picture": figure and plots.data_url(figure), "run": run}
    write_text(folder / REPORT, _TEMPLATES.get_template(template).render(content, sheet=sheet))
    return sheet


def write_comparison(first: Path, second: Path, page: Path) -> Sheet:
    comparison = Comparison(FinishedRun(first), FinishedRun(second))
    sheet, template = comparison.sheet(), _TEMPLATES.get_template("comparison.html")
    write_text(page, template.render(sheet=sheet, flips=comparison.flips))
    return sheet
