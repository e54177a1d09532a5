"""Converts a checkpoint of any supported family, or a LoRA adapter of one, to Orbax.

dlmjax convert --source=GSAI-ML/LLaDA-8B-Instruct --out=ckpt/llada
"""

from dataclasses import MISSING, dataclass

from dlmjax.settings import setting


@dataclass(frozen=True)
class Options:
    source: str = setting(MISSING, "A hub id, which may end in @revision, or a hub-layout folder.")
    out: str = setting(MISSING, "The folder to create.")


def run(options: Options) -> None:
    from dlmjax.checkpoints.convert import convert

    receipt = convert(options.source, options.out)
    tensors, parameters = len(receipt["tensors"]), receipt["parameters"]
    print(f"Wrote {options.out}: {tensors} tensors, {parameters:,} parameters.")
