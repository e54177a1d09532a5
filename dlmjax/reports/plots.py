"""What every plot shares: its look, and how it is saved."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dlmjax.files import staged

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY = "#666666"
SIGN = "Drawn by dlmjax"
"""In each picture's metadata, so that ours can be told from a user's."""


def panels(count: int, rows: int = 1, scale: float = 1) -> tuple[Figure, Sequence[Axes]]:
    """Returns a figure with `count` panels in each row, and the panels in reading order."""
    size = scale * (4 + 4 * count), scale * (1.2 + 4.6 * rows)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(rows, count, squeeze=False)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    for axes in grid[:, 0]:
        axes.set_ylabel("accuracy, % (with 95% intervals)")
    return figure, list(grid.flat)


def add_legend(figure: Figure, columns: int) -> None:
    """Adds one entry for each label, however many panels have it."""
    entries = {
        literal(label): handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
    )


def literal(text: str) -> str:
    """Returns the text with its dollar signs escaped, which would start a formula."""
    return text.replace("$", r"\$")


def rendered(figure: Figure, kind: str) -> bytes:
    figure.savefig(image := io.BytesIO(), format=kind, dpi=150, metadata={"Creator": SIGN})
    return image.getvalue()


def save(figure: Figure, path: Path) -> None:
    with staged(path) as draft:
        draft.write_bytes(rendered(figure, path.suffix[1:]))


def data_url(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(rendered(figure, "svg")).decode()
