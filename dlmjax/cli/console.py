"""Prints tables."""

from rich.console import Console, RenderableType

_WIDTH = 140


def show(renderable: RenderableType) -> None:
    """A fixed width, since fitting a narrow terminal or a pipe would cut digits from the cells."""
    Console(width=_WIDTH).print(renderable)
