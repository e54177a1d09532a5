"""Turns a hub id or hub-layout folder into a converted folder."""

import os
import shutil

import dlmjax
from dlmjax.checkpoints.checkpoint import FORMAT, RECEIPT_FILE, open_checkpoint, parts_of
from dlmjax.checkpoints.hub_weights import HubWeights
from dlmjax.checkpoints.orbax_weights import OrbaxWeights
from dlmjax.errors import DlmjaxError
from dlmjax.files import Json, require_vacant, staged, user_path, write_json
from dlmjax.models.weights import parameter_count
from dlmjax.progress import track


def convert(source: str | os.PathLike[str], out: str | os.PathLike[str]) -> Json:
    """Converts `source` into `out`, whole or not at all, and returns its receipt.

    Values keep their precision.
    """
    out = user_path(out)
    require_vacant(out)
    checkpoint = open_checkpoint(source)
    if not isinstance(checkpoint.store, HubWeights):
        raise DlmjaxError(f"{source} is already converted")
    checksums: dict[str, int] = {}
    receipt = {
        "format": FORMAT,
        "dlmjax": dlmjax.__version__,
        "source": checkpoint.name,
        "model_name": checkpoint.model_name,
        "revision": checkpoint.revision,
        "fingerprint": checkpoint.fingerprint,
        "parameters": parameter_count(checkpoint.config),
        "tensors": checkpoint.store.describe_tensors(),
        "checksums": checksums,
    }
    with staged(out) as draft:
        draft.mkdir()
        store = OrbaxWeights(draft, checkpoint.config, checksums)
        parts = parts_of(checkpoint.config)
        for part, weights in track(checkpoint.read_parts(), "converting", len(parts)):
            store.write(part, weights)
            weights.clear()  # Frees this part before the next is read.
        receipt["part_bytes"] = {part: store.size(part) for part in parts}
        for name in ("config.json", "generation_config.json"):
            if (checkpoint.source.folder / name).exists():
                shutil.copyfile(checkpoint.source.folder / name, draft / name)
        if checkpoint.tokenizer is not None:
            checkpoint.tokenizer.save(draft)
        write_json(draft / RECEIPT_FILE, receipt)
    return receipt
