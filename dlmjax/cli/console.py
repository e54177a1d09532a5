"""What the commands print."""

from pathlib import Path

from dlmjax.errors import printable
from dlmjax.reports import terminal
from dlmjax.reports.sheet import Sheet
from dlmjax.runs.folder import REPORT


def show(sheet: Sheet) -> None:
    print(terminal.text(sheet))


def show_result(folder: Path, *, is_complete: bool) -> None:
    """Writes a finished run's report, and prints its table."""
    from dlmjax.reports.pages import write_report  # It imports matplotlib.

    if is_complete:
        print(f"\n{write_report(folder)!r}\n")
        print(printable(f"Report, with all outcomes and costs: {folder / REPORT}"))
    else:
        print("This shard is done. The last one to finish writes the summary.")
    print(printable(f"Run folder: {folder}"))
