"""Rebuilds a run's report.html, or compares runs and puts them on one frontier.

dlmjax report RUN
dlmjax report FIRST_RUN SECOND_RUN [MORE_RUNS]
"""

from dataclasses import dataclass

from dlmjax.errors import printable, require
from dlmjax.files import digest, user_path
from dlmjax.settings import setting


@dataclass(frozen=True)
class Options:
    runs: list[str] | None = setting(None, "A run folder.", is_positional=True)
    out: str | None = setting(
        None, "With several runs: the page to write. Default: one in the last one's folder."
    )


def run(options: Options) -> None:
    from dlmjax.cli.console import show, show_result
    from dlmjax.reports.pages import write_comparison

    folders = list(map(user_path, options.runs or ()))
    require(folders, "name one run folder, or several to compare")
    if len(folders) == 1:
        require(not options.out, "--out is only for comparing runs")
        show_result(folders[0], is_complete=True)
        return
    others = [folder.resolve() for folder in folders[:-1]]
    # Runs in different places often have the same name.
    name = f"versus-{others[0].name}-{digest(others)[:8]}.html"
    page = user_path(options.out or folders[-1] / name)
    require(page.suffix == ".html", f"--out must end in .html, not {page}")
    show(write_comparison(folders, page))
    print(printable(f"The frontier, and the problems that flipped: {page}"))
