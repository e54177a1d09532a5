"""Writes a model in the hub's layout, for transformers and other libraries.

dlmjax export --model=ckpt/llada --out=hub/llada
"""

from dataclasses import MISSING, dataclass

from dlmjax.errors import printable
from dlmjax.settings import MODEL_HELP, setting


@dataclass(frozen=True)
class Options:
    model: str = setting(MISSING, f"The model: {MODEL_HELP}.")
    out: str = setting(MISSING, "The folder to create.")


def run(options: Options) -> None:
    from dlmjax.runtime.loading import export

    export(options.model, options.out)
    print(printable(f"Wrote {options.out}."))
