"""HTML pages that need no other file and no network."""

import base64
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import jinja2

from dlmjax.errors import require
from dlmjax.files import Json, write_text
from dlmjax.reports import plots, table
from dlmjax.reports.browser import Browser
from dlmjax.reports.budget_table import budget_table
from dlmjax.reports.comparison import Comparison, used_settings
from dlmjax.reports.frontier_plot import frontier
from dlmjax.reports.overview import Overview
from dlmjax.reports.result import Result
from dlmjax.reports.scaling_plot import scaling_plot
from dlmjax.reports.sheet import Sheet
from dlmjax.reports.tries import Tries
from dlmjax.runs.finished import FinishedRun
from dlmjax.runs.folder import REPORT

_FILES = jinja2.PackageLoader("dlmjax.reports")
_TEMPLATES = jinja2.Environment(
    loader=_FILES,
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_BROWSER_SCRIPTS = ("elements", "address", "tokens", "searches", "answers", "list", "browser")
_SIGNS_OF_A_COMPARISON = (b"default-src 'none'; img-src data:", b"<h2>Problems that flipped</h2>")
_SIGN_OF_ADDRESSES = b'<div id="browser"'


def write_report(folder: Path) -> Result:
    """Writes a finished run's page and picture."""
    run = FinishedRun(folder)
    result, summary = Result(run), run.summary
    for stage in result.stages:
        run.require_part(not run.answers(stage).is_empty(), f"{stage}.jsonl")
    browser = Browser(run)
    content: Json = {
        "run": run,
        "settings": used_settings(run),
        "sheet": table.sheet(summary, is_full=True),
        "budgets": summary.curves and budget_table(run),
        "index": browser.index(),
        "problems": list(browser.problems()),
    }
    figure = scaling_plot([summary]) if summary.curves else frontier(summary)
    if figure:
        plots.save(figure, folder / ("scaling.png" if summary.curves else "frontier.png"))
    content["picture"] = figure and plots.data_url(figure)
    _write(folder / REPORT, "run.html", _BROWSER_SCRIPTS, content)
    return result


def write_comparison(folders: Sequence[Path], page: Path) -> Sheet:
    """Writes the page and picture that compare runs, replacing only their like.

    Returns the paired table of two runs that share a method, or else the table of all rows.
    """
    picture = page.with_suffix(".png")
    for path, signs in ((page, _SIGNS_OF_A_COMPARISON), (picture, [plots.SIGN.encode()])):
        require(
            _has_signs(path, signs) or not path.exists(),
            f"{path} is not of a comparison that dlmjax wrote; choose another --out",
        )
    runs = list(map(FinishedRun, folders))
    overview = Overview(runs)
    sides = [
        {"name": name, "run": run, "tries": Tries(run), "link": _link(page, run.folder / REPORT)}
        for name, run in zip(overview.names, runs, strict=True)
    ]
    pairs = [(Comparison(runs[0], runs[at]), (sides[0], sides[at])) for at in range(1, len(runs))]
    pairs = [(comparison, two) for comparison, two in pairs if comparison.flips]
    for folder in folders:  # The page links to problems in their reports.
        if not _has_signs(folder / REPORT, [_SIGN_OF_ADDRESSES]) and os.access(folder, os.W_OK):
            write_report(folder)
    figure = overview.frontier()
    content = {"sheet": overview.sheet(), "sides": sides, "pairs": pairs}
    _write(page, "comparison.html", (), content | {"picture": figure and plots.data_url(figure)})
    if figure:
        plots.save(figure, picture)
    return pairs[0][0].sheet() if pairs and len(runs) == 2 else overview.sheet()


def _write(page: Path, template: str, scripts: Sequence[str], content: Json) -> None:
    """Writes a page on which only these scripts can run."""
    sources = (_FILES.get_source(_TEMPLATES, f"{name}.js")[0] for name in ("page", *scripts))
    script = "\n".join(sources)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    write_text(
        page, _TEMPLATES.get_template(template).render(content, script=script, digest=digest)
    )


def _has_signs(path: Path, signs: Sequence[bytes]) -> bool:
    return path.is_file() and all(map(path.read_bytes().__contains__, signs))


def _link(page: Path, target: Path) -> str:
    """Returns a relative address, which still holds when the folders are moved together."""
    return quote(os.fsencode(os.path.relpath(target.resolve(), page.resolve().parent)))
