"""A sheet as plain text, for a terminal."""

import io
import shutil
import textwrap
from typing import Any

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from dlmjax.errors import printable
from dlmjax.reports.sheet import Sheet, Table

_SCREEN = 120
_LEAST_WORDS_WIDTH = 24


def text(sheet: Sheet) -> str:
    """Returns the finding, the heading, the tables and the remarks, wrapped to the terminal."""
    width = min(_SCREEN, shutil.get_terminal_size((_SCREEN, 0)).columns)

    wrapper = textwrap.TextWrapper(
        width, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
    )

    def wrapped(*lines: str) -> str:
        return "\n".join(wrapper.fill(printable(line)) for line in lines if line)

    tables = (_laid_out(table, width) for table in sheet.tables)
    parts = (
        wrapped(sheet.finding),
        wrapped(*sheet.heading[:1], ", ".join(sheet.heading[1:])),
        *tables,
        wrapped(*sheet.remarks),
    )
    return "\n\n".join(filter(None, parts))


def _laid_out(table: Table, width: int) -> str:
    """Lays out a table without cutting a cell. Only a last column of words wraps."""
    laid_out = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False
    )
    *figures, _ = zip(table.header, *table.rows, strict=True)
    room = max(_LEAST_WORDS_WIDTH, width - sum(max(map(len, column)) + 2 for column in figures))
    for at, title in enumerate(table.header):
        wraps = table.ends_in_words and at == len(figures)
        justify: Any = "left" if wraps or at < table.labels else "right"
        laid_out.add_column(
            Text(printable(title)), justify=justify, max_width=room if wraps else None
        )
    for section in table.sections:
        for row in section:
            laid_out.add_row(*(Text(printable(cell)) for cell in row))
        laid_out.add_section()
    Console(
        file=(out := io.StringIO()), width=10_000, force_jupyter=False, color_system=None
    ).print(laid_out)
    return "\n".join(map(str.rstrip, out.getvalue().splitlines()))
