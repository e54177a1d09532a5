"""Runs a checkpoint in PyTorch, as a script: `python forward.py FOLDER`.

It reads FOLDER/request.json and writes FOLDER/result.npz. It imports nothing of dlmjax's, so that
it can run in an environment with the transformers that a checkpoint's own code needs.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers


def main(folder: Path) -> None:
    request = json.loads((folder / "request.json").read_text(encoding="utf-8"))
    source, options = request["source"], {k: request[k] for k in ("revision", "trust_remote_code")}
    loader = getattr(transformers, request["auto_class"])
    model = loader.from_pretrained(
        source, use_safetensors=True, torch_dtype=torch.float32, **options
    )
    result: dict[str, Any] = {
        f"logits_{number}": _logits(model, ids, request["block_length"])[rows]
        for number, (ids, rows) in enumerate(request["passes"])
    }
    if request["text"] is not None:
        tokenizer = getattr(transformers, request["tokenizer_class"]).from_pretrained(
            source, **options
        )
        result["ids"] = np.array(tokenizer(request["text"])["input_ids"])
    np.savez(folder / "result.npz", **result)


@torch.no_grad()
def _logits(model: Any, ids: list[int], block_length: int | None) -> np.ndarray:
    options = {}
    if block_length:
        blocks = torch.arange(len(ids)) // block_length
        options["attention_mask"] = (blocks[:, None] >= blocks).log()[None, None]
        options["position_ids"] = torch.arange(len(ids))[None]
    return model(torch.tensor([ids]), **options).logits[0].numpy()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
