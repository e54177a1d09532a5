"""Writes hub-layout folders, a layer at a time."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import safetensors.numpy
import tokenizers

from dlmjax.checkpoints.checkpoint import ADDED_ENDS_KEY, Checkpoint, parts_of
from dlmjax.checkpoints.families import Family
from dlmjax.checkpoints.hub_config import format_config
from dlmjax.checkpoints.hub_weights import (
    INDEX_FILE,
    SINGLE_FILE,
    HubWeights,
    split_weight,
    tensor_table,
)
from dlmjax.checkpoints.sources import NOTES_FILE
from dlmjax.checkpoints.tensor_files import NUMPY_DTYPES
from dlmjax.checkpoints.tokenizer import Tokenizer
from dlmjax.errors import DlmjaxError
from dlmjax.files import Json, read_json, require_vacant, staged, write_json
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights
from dlmjax.progress import track

Tensors = dict[str, np.ndarray]
"""Arrays by the family's names."""

# A shard is held in memory until it is written. At 7B, each layer is one.
_SHARD_BYTES = 2**26


def write_checkpoint(
    out: Path,
    family: Family,
    config: ModelConfig,
    weights: Weights,
    tokenizer: Tokenizer,
    extra_config: Json | None = None,
) -> None:
    """Writes a new model to `out`, whole or not at all."""
    require_vacant(out)
    table = tensor_table(config, family)
    with staged(out) as draft:
        draft.mkdir()
        write_json(draft / "config.json", format_config(config, family) | (extra_config or {}))
        _write_shards(
            draft, (split_weight(weights[name], shapes) for name, shapes in table.items())
        )
        tokenizer.save(draft)


def export_checkpoint(checkpoint: Checkpoint, out: Path, in_memory: Weights | None = None) -> None:
    """Writes a checkpoint to `out`, whole or not at all.

    Where the weights `in_memory` differ from its own they replace them, and lose no precision.
    """
    require_vacant(out)
    table, stored_as = tensor_table(checkpoint.config, checkpoint.family), _dtypes(checkpoint)
    widened: list[str] = []

    def tensors() -> Iterator[Tensors]:
        parts = track(checkpoint.read_parts(), "exporting", len(parts_of(checkpoint.config)))
        for _, weights in parts:
            while weights:  # Each is freed once it has been written.
                name, weight = weights.popitem()
                own = split_weight(weight, table[name])
                # Tensors of unlike dtypes were fused in float32.
                own = {k: v.astype(stored_as.get(k, v.dtype), copy=False) for k, v in own.items()}
                if in_memory is not None:
                    newest = {
                        k: _newest(own[k], v)
                        for k, v in split_weight(in_memory[name], table[name]).items()
                    }
                    widened.extend(key for key in own if newest[key].dtype != own[key].dtype)
                    own = newest
                yield own

    with staged(out) as draft:
        draft.mkdir()
        _write_shards(draft, tensors())
        _write_configs(draft, checkpoint, is_widened=bool(widened) or checkpoint.has_adapter)
        if checkpoint.tokenizer is not None:
            _write_tokenizer(draft, checkpoint.tokenizer)


def _newest(stored: np.ndarray, in_memory: np.ndarray) -> np.ndarray:
    """Returns the stored tensor if only loading has changed it, and otherwise the other."""
    if np.array_equal(stored.astype(in_memory.dtype, copy=False), in_memory):
        return stored
    return in_memory.astype(jnp.promote_types(stored.dtype, in_memory.dtype), copy=False)


def _dtypes(checkpoint: Checkpoint) -> Mapping[str, str]:
    """Returns the dtype that each tensor had in the hub's layout."""
    if checkpoint.has_adapter:  # Merged weights stay in float32.
        return {}
    if isinstance(checkpoint.store, HubWeights):
        described = checkpoint.store.describe_tensors()
    else:
        described = (checkpoint.receipt or {}).get("tensors", {})
    return {name: NUMPY_DTYPES[each["dtype"]] for name, each in described.items() if each["into"]}


def _write_shards(folder: Path, groups: Iterable[Tensors]) -> None:
    """Writes tensors as they come: in one file, or in shards with an index."""
    names: list[list[str]] = []
    total = 0
    for shard in _in_shards(groups):
        try:
            safetensors.numpy.save_file(shard, folder / str(len(names)), {"format": "pt"})
        except safetensors.SafetensorError as error:  # Its error for a full disk
            raise DlmjaxError(f"cannot write {folder.name}: {error}") from error
        names.append(list(shard))
        total += _size(shard)
        shard.clear()
    files = [f"model-{n + 1:05}-of-{len(names):05}.safetensors" for n in range(len(names))]
    for number, file in enumerate(files if len(files) > 1 else [SINGLE_FILE]):
        # safetensors makes its files private, whatever the umask.
        (folder / str(number)).rename(folder / file).chmod(folder.stat().st_mode & 0o666)
    if len(files) > 1:
        places = {name: file for file, own in zip(files, names, strict=True) for name in own}
        write_json(folder / INDEX_FILE, {"metadata": {"total_size": total}, "weight_map": places})


def _in_shards(groups: Iterable[Tensors]) -> Iterator[Tensors]:
    shard: Tensors = {}
    for tensors in groups:
        shard |= tensors
        tensors.clear()
        if _size(shard) >= _SHARD_BYTES:
            yield shard
            shard = {}
    if shard:
        yield shard


def _size(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def _write_configs(folder: Path, checkpoint: Checkpoint, is_widened: bool) -> None:
    """Writes the source's configs, with every token at which dlmjax stops."""
    checkpoint.write_configs(folder)
    config = read_json(folder / "config.json")
    config |= {"architectures": [checkpoint.family.architecture]}
    if is_widened:  # transformers would round the weights to the dtype that is stated.
        config |= dict.fromkeys(config.keys() & {"dtype", "torch_dtype"} or ["dtype"], "float32")
    write_json(folder / "config.json", config)
    stated = folder / "generation_config.json"
    generation = read_json(stated) if stated.exists() else {}
    generation.pop("_from_model_config", None)  # It would let config.json's end tokens win.
    generation |= {"eos_token_id": sorted(checkpoint.end_ids)} if checkpoint.end_ids else {}
    # Unless they were marked, these could make a base model look like a chat model.
    if added := checkpoint.end_ids - checkpoint.trained_end_ids:
        generation[ADDED_ENDS_KEY] = sorted(added)
    write_json(stated, generation)
    write_json(folder / NOTES_FILE, checkpoint.notes)


def _write_tokenizer(folder: Path, tokenizer: Tokenizer) -> None:
    tokenizer.save(folder)
    # Dream's own tokenizer reads only a vocabulary and merges.
    if str(read_json(folder / "tokenizer_config.json").get("tokenizer_class")).startswith("Dream"):
        tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
