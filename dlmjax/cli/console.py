"""What the commands print."""

from pathlib import Path

from rich import box
from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from dlmjax.reports.sheet import Sheet, Table
from dlmjax.runs.folder import REPORT

# Fitting a narrow terminal or a pipe would cut digits from the cells.
_WIDTH = 1000


def show(sheet: Sheet) -> None:
    parts = *map(Text, sheet.heading), *map(_laid_out, sheet.tables), *map(Text, sheet.remarks)
    for part in parts:
        Console(width=_WIDTH).print(part)


def show_outcome(folder: Path, *, is_complete: bool) -> None:
    from dlmjax.reports.pages import write_report  # It imports matplotlib.

    if is_complete:
        show(write_report(folder))
        print(f"Report: {folder / REPORT}")
    else:
        print("This shard is done. The last one to finish writes the summary.")
    print(f"Run folder: {folder}")


def _laid_out(table: Table) -> rich_table.Table:
    laid_out = rich_table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for number, title in enumerate(table.header):
        laid_out.add_column(Text(title), justify="left" if number < table.labels else "right")
    for section in table.sections:
        for row in section:
            laid_out.add_row(*map(Text, row))
        laid_out.add_section()
    return laid_out
