"""Rebuilds a run's report.html, or compares two runs.

dlmjax report RUN
dlmjax report FIRST_RUN SECOND_RUN
"""

from dataclasses import dataclass

from dlmjax.errors import printable, require
from dlmjax.files import digest, user_path
from dlmjax.settings import setting


@dataclass(frozen=True)
class Options:
    runs: list[str] | None = setting(None, "A run folder.", is_positional=True)
    out: str | None = setting(
        None, "With two runs: the page to write. Default: one in the second's folder."
    )


def run(options: Options) -> None:
    from dlmjax.cli.console import show, show_result
    from dlmjax.reports.pages import write_comparison

    folders = list(map(user_path, options.runs or ()))
    require(len(folders) in (1, 2), "name one run folder, or two to compare")
    if len(folders) == 1:
        require(not options.out, "--out is only for comparing two runs")
        show_result(folders[0], is_complete=True)
        return
    first, second = folders
    # Runs in different places often have the same name.
    place = digest(first.resolve())[:8]
    page = user_path(options.out or second / f"versus-{first.resolve().name}-{place}.html")
    require(page.suffix == ".html", f"--out must end in .html, not {page}")
    show(write_comparison(first, second, page))
    print(printable(f"The problems that flipped: {page}"))
