"""HTML pages that need no other file and no network."""

from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from dlmjax.errors import require
from dlmjax.files import Json, write_text
from dlmjax.reports import browser, plots, table
from dlmjax.reports.comparison import Comparison, used_settings
from dlmjax.reports.frontier_plot import frontier
from dlmjax.reports.result import Result
from dlmjax.reports.scaling_plot import scaling_plot
from dlmjax.reports.sheet import Sheet
from dlmjax.runs.finished import FinishedRun
from dlmjax.runs.folder import REPORT

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dlmjax.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_SIGNS_OF_A_COMPARISON = (b"default-src 'none'; img-src data:", b"<h2>Problems that flipped</h2>")


def write_report(folder: Path) -> Result:
    """Writes a finished run's page and picture."""
    run = FinishedRun(folder)
    summary = run.summary
    for stage in dict.fromkeys(stage for row in summary.rows for stage in row.stages):
        run.require_part(not run.answers(stage).is_empty(), f"{stage}.jsonl")
    content: Json = {"run": run, "settings": used_settings(run)}
    figure: Figure | None
    if summary.curves:
        template, figure, picture = "run.html", scaling_plot([summary]), "scaling.png"
    else:
        template, figure, picture = "browser.html", frontier(summary), "frontier.png"
        content |= {"method": browser.shown_row(run).name, "problems": list(browser.problems(run))}
    if figure:
        plots.save(figure, folder / picture)
    content |= {
        "picture": figure and plots.data_url(figure),
        "sheet": table.sheet(summary, is_full=True),
    }
    write_text(folder / REPORT, _TEMPLATES.get_template(template).render(content))
    return Result(run)


def write_comparison(first: Path, second: Path, page: Path) -> Sheet:
    """Writes the page that compares two runs, and returns its table. It replaces only its like."""
    is_ours = page.is_file() and all(sign in page.read_bytes() for sign in _SIGNS_OF_A_COMPARISON)
    require(
        is_ours or not page.exists(),
        f"{page} is not a comparison that dlmjax wrote; choose another --out",
    )
    comparison = Comparison(FinishedRun(first), FinishedRun(second))
    sheet, template = comparison.sheet(), _TEMPLATES.get_template("comparison.html")
    write_text(
        page, template.render(sheet=sheet, flips=comparison.flips, shown=comparison.baseline)
    )
    return sheet
