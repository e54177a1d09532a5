"""Turns a hub id, a hub-layout folder or a LoRA adapter into a converted folder."""

import os

import dlmjax
from dlmjax.checkpoints.checkpoint import FORMAT, RECEIPT_FILE, open_checkpoint, parts_of
from dlmjax.checkpoints.hub_weights import HubWeights
from dlmjax.checkpoints.orbax_weights import OrbaxWeights
from dlmjax.errors import require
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
    require(checkpoint.receipt is None, f"{source} is already converted")
    files = checkpoint.store
    checksums: dict[str, int] = {}
    receipt = {
        "format": FORMAT,
        "dlmjax": dlmjax.__version__,
        "source": checkpoint.name,
        **checkpoint.notes,
        "revision": checkpoint.revision,
        "fingerprint": checkpoint.fingerprint,
        "parameters": parameter_count(checkpoint.config),
        "tensors": files.describe_tensors() if isinstance(files, HubWeights) else {},
        "checksums": checksums,
    }
    if checkpoint.merge:
        receipt["adapter"] = {"base": checkpoint.merge.base.name, "digest": checkpoint.digest}
    with staged(out) as draft:
        draft.mkdir()
        store = OrbaxWeights(draft, checkpoint.config, checksums)
        parts = parts_of(checkpoint.config)
        for part, weights in track(checkpoint.read_parts(), "converting", len(parts)):
            store.write(part, weights)
            weights.clear()  # Frees this part before the next is read.
        receipt["part_bytes"] = {part: store.size(part) for part in parts}
        checkpoint.write_configs(draft)
        if checkpoint.tokenizer is not None:
            checkpoint.tokenizer.save(draft)
        write_json(draft / RECEIPT_FILE, receipt)
    return receipt
