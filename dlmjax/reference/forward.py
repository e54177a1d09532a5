"""Runs a checkpoint in PyTorch, as a script: `python forward.py FOLDER`.

It reads FOLDER/request.json and writes FOLDER/result.npz. A request without `passes` is a trial,
which imports the checkpoint's code and reads no weights. The script imports nothing of dlmjax's,
so that it can run beside the transformers that such code needs.
"""

from __future__ import annotations  # --python may be older than dlmjax's.

import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers


def main(folder: Path) -> None:
    request = json.loads((folder / "request.json").read_text(encoding="utf-8"))
    source = request["source"]
    options = {name: request[name] for name in ("revision", "trust_remote_code")}
    result: dict[str, Any] = {}
    if request["needs_transformers_4"] and not transformers.__version__.startswith("4."):
        sys.exit(
            f"{sys.executable} has transformers {transformers.__version__}, and the checkpoint's "
            "code was written for 4; leave out --python, and dlmjax provides that"
        )
    if "adapter" in request and importlib.util.find_spec("peft") is None:
        sys.exit(f"{sys.executable} needs peft to run a LoRA adapter: pip install peft")
    config = transformers.AutoConfig.from_pretrained(source, **options)
    if request["trust_remote_code"]:
        transformers.dynamic_module_utils.get_class_from_dynamic_module(
            config.auto_map[request["auto_class"]], source, revision=request["revision"]
        )
    if request["text"] is not None:
        loader = getattr(transformers, request["tokenizer_class"])
        tokenizer = loader.from_pretrained(request.get("tokenizer_source", source), **options)
        result["ids"] = np.array(tokenizer(request["text"])["input_ids"])
    if "passes" in request:
        if request["block_length"]:  # LLaDA 2.0's eager attention misreads an additive mask.
            options["attn_implementation"] = "sdpa"
        # Each pass is whole, and older code calls methods that the KV cache has since lost.
        config.use_cache = False
        model = getattr(transformers, request["auto_class"]).from_pretrained(
            source, config=config, use_safetensors=True, torch_dtype=torch.float32, **options
        )
        if "adapter" in request:
            model = _with_adapter(model, request["adapter"], request["vocab_size"])
        for number, (ids, rows) in enumerate(request["passes"]):
            result[f"logits_{number}"] = _logits(model, ids, request["block_length"])[rows]
    np.savez(folder / "result.npz", **result)


def _with_adapter(model: Any, folder: str, vocab_size: int) -> Any:
    """Returns the model as it was trained: with its adapter beside it, and not merged."""
    if len(model.get_input_embeddings().weight) != vocab_size:
        model.resize_token_embeddings(vocab_size, mean_resizing=False)
    return importlib.import_module("peft").PeftModel.from_pretrained(model, folder)


@torch.no_grad()
def _logits(model: Any, ids: list[int], block_length: int | None) -> np.ndarray:
    """Returns the logits of one sequence, under LLaDA 2.0's mask if there are blocks."""
    options = {}
    if block_length:
        blocks = torch.arange(len(ids)) // block_length
        # Additive, and of shape [1, 1, queries, keys], as the authors' sampler makes it.
        options["attention_mask"] = (blocks[:, None] >= blocks).float().log()[None, None]
        options["position_ids"] = torch.arange(len(ids))[None]
    return model(torch.tensor([ids]), **options).logits[0].numpy()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
