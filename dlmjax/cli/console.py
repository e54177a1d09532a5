"""What the experiments print."""

from rich.console import Console, RenderableType

from dlmjax.protocols.setup import choose_models

_WIDTH = 140


def show(renderable: RenderableType) -> None:
    """A fixed width, since fitting a narrow terminal or a pipe would cut digits from the cells."""
    Console(width=_WIDTH).print(renderable)


def announce_models(requested: str | None) -> None:
    print("Models: {}, {}.".format(*choose_models(requested)), flush=True)
