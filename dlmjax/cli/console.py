"""What the experiments print."""

from pathlib import Path

from rich.console import Console, RenderableType

_WIDTH = 140


def show(renderable: RenderableType) -> None:
    """A fixed width, since fitting a narrow terminal or a pipe would cut digits from the cells."""
    Console(width=_WIDTH).print(renderable)


def show_outcome(folder: Path, table: RenderableType | None) -> None:
    if table is None:
        print("This shard is done. The last one to finish writes the summary.")
    else:
        show(table)
    print(f"Run folder: {folder}")
