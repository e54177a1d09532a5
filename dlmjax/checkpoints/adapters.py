"""LoRA adapters as peft saves them, and their merging into a base's weights, a layer at a time."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from dlmjax.checkpoints.digests import hash_array
from dlmjax.checkpoints.families import Family
from dlmjax.checkpoints.hub_weights import (
    split_weight,
    tensor_shapes,
    tensor_table,
    vocabulary_tensors,
)
from dlmjax.checkpoints.sources import ADAPTER_CONFIG, ADAPTER_FILE, HOW_TO_MERGE, Source
from dlmjax.checkpoints.tensor_files import check_headers, read_headers, read_tensors
from dlmjax.errors import DlmjaxError, require, require_count
from dlmjax.files import Json, digest, read_json
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, weight_shapes

# Settings that we read, or that leave no trace but in the tensors. Any other must be off.
_KNOWN_SETTINGS = {
    *("peft_type", "peft_version", "task_type", "auto_mapping", "inference_mode"),
    *("base_model_name_or_path", "revision", "init_lora_weights", "eva_config"),
    *("r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "lora_dropout"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("bias", "modules_to_save", "fan_in_fan_out", "megatron_core", "qalora_group_size"),
}
# The others, such as PiSSA and LoftQ, also change the base, and do not save that change.
_PLAIN_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")
_PEFT_DEFAULTS = {"r": 8, "lora_alpha": 8, "init_lora_weights": True}
# Saved beside a resized embedding or head, and never loaded again.
_SPARE_COPY = re.compile(r"\.(modules_to_save|original_module)\.")
_FACTOR = re.compile(r"(?P<module>.+)\.(lora_[AB]\.weight|lora_embedding_[AB])")


class _Store(Protocol):
    def read(self, part: str, names: Iterable[str]) -> Weights: ...


class _Update(NamedTuple):
    """What is added to a matrix: `scale` times the product of the tensors `b` and `a`."""

    a: str
    b: str
    rank: int
    scale: float
    is_transposed: bool


class Adapter:
    """An adapter's settings and tensors: low-rank updates, and whole tensors that it replaces."""

    def __init__(self, source: Source) -> None:
        """Reads the settings and the tensors' headers, and refuses all but plain LoRA."""
        self.source, self._path = source, source.folder / ADAPTER_CONFIG
        self._settings: Json = _PEFT_DEFAULTS | read_json(self._path)
        self._refuse_unimplemented()
        require(
            (source.folder / ADAPTER_FILE).is_file(),
            f"{source.folder} has no {ADAPTER_FILE}; if the adapter is in PyTorch's .bin file, "
            "load it with peft and call save_pretrained(FOLDER) to make safetensors",
        )
        stored = read_headers([source.folder / ADAPTER_FILE]).items()
        self._headers = {
            name.removeprefix("base_model.model."): header
            for name, header in stored
            if not _SPARE_COPY.search(name)
        }
        require(self._headers, f"{source.folder / ADAPTER_FILE} holds no tensors")
        factors = {name: found for name in self._headers if (found := _FACTOR.fullmatch(name))}
        self._updates = {
            f"{found['module']}.weight": self._update(found["module"], "lora_embedding_" in name)
            for name, found in factors.items()
        }
        whole = (name for name in self._headers if name not in factors)
        self._replacements = {name.replace(".base_layer.", "."): name for name in whole}

    @property
    def base(self) -> str:
        """The name of the model that it was trained on."""
        name, revision = map(self._settings.get, ("base_model_name_or_path", "revision"))
        if not (name and isinstance(name, str)):
            raise DlmjaxError(f"{self._path} names no base; set its base_model_name_or_path")
        return f"{name}@{revision}" if revision and not Path(name).is_dir() else name

    def config_changes(self, base: ModelConfig, family: Family) -> Json:
        """Returns what it changes in `config.json`: it may untie the head, and add tokens."""
        changes: Json = {}
        for tensor in filter(self.changes, vocabulary_tensors(family)):
            if base.tied_head:
                changes[family.config_keys["tied_head"]] = False
            if tensor in self._replacements:
                rows, *_ = self._headers[self._replacements[tensor]].shape or [0]
                if rows != base.vocab_size:
                    changes[family.config_keys["vocab_size"]] = rows
        return changes

    def fit(self, config: ModelConfig, base: ModelConfig, family: Family) -> None:
        """Matches its tensors to those of the merged model, and refuses any that does not fit."""
        tied = vocabulary_tensors(family) if base.tied_head else []
        # A LoRA layer's own copy of a tied matrix is that of the other layer too.
        for name in [self._replacements.get(tensor, "") for tensor in tied]:
            if ".base_layer." in name:
                self._replacements = dict.fromkeys(tied, name) | self._replacements
        resized = vocabulary_tensors(family) if config.vocab_size != base.vocab_size else []
        expected = {}
        for tensor, shape in tensor_shapes(config, family).items():
            if tensor in self._replacements or tensor in resized:
                expected[self._replacements.get(tensor, tensor)] = shape
            if (update := self._updates.get(tensor)) and len(shape) == 2:
                rows, columns = shape[::-1] if update.is_transposed else shape
                expected |= {update.a: (update.rank, columns), update.b: (rows, update.rank)}
        check_headers(f"{self.source.folder}, on its base {self.base}", self._headers, expected)

    def changes(self, tensor: str) -> bool:
        return tensor in self._updates or tensor in self._replacements

    def merge(self, tensor: str, base: np.ndarray, out: np.ndarray) -> None:
        """Writes one of the base's tensors to `out`, as the adapter changes it."""
        replacement = self._replacements.get(tensor)
        out[:] = self._read(replacement)[0] if replacement else base
        if update := self._updates.get(tensor):
            a, b = (each.astype(np.float32) for each in self._read(update.a, update.b))
            a, b = (b.T, a.T) if update.is_transposed else (a, b)
            out += (update.scale * b) @ a

    def digest(self) -> str:
        """Returns a digest of every byte of its tensors, and of their scales."""
        hashes = {name: hash_array(*self._read(name)) for name in self._headers}
        return digest([hashes, self._updates])

    def _read(self, *names: str) -> list[np.ndarray]:
        return read_tensors(self._headers[name] for name in names)

    def _refuse_unimplemented(self) -> None:
        settings = self._settings
        refused = [key for key, value in settings.items() if value and key not in _KNOWN_SETTINGS]
        if settings["init_lora_weights"] not in _PLAIN_INITIALISATIONS:
            refused.append("init_lora_weights")
        if settings.get("peft_type") != "LORA":
            refused = ["peft_type"]
        named = ", ".join(f"{key} = {json.dumps(settings.get(key))}" for key in refused)
        require(not refused, f"{self._path}: dlmjax does not implement {named}; {HOW_TO_MERGE}")

    def _update(self, module: str, is_embedding: bool) -> _Update:
        rank = self._setting("r", "rank_pattern", module)
        require_count(f"{self._path}: r", rank)
        alpha = self._setting("lora_alpha", "alpha_pattern", module)
        scale = alpha / (math.sqrt(rank) if self._settings.get("use_rslora") else rank)
        name = "{}.lora_embedding_{}" if is_embedding else "{}.lora_{}.weight"
        a, b = (name.format(module, factor) for factor in "AB")
        return _Update(a, b, int(rank), scale, is_embedding)

    def _setting(self, key: str, pattern_key: str, module: str) -> float:
        """Returns a module's own number, by the first pattern that matches, or else the default."""
        try:
            patterns = dict(self._settings.get(pattern_key) or {}).items()
            own = [value for each, value in patterns if re.fullmatch(rf"(.*\.)?({each})", module)]
        except (re.error, TypeError, ValueError) as error:
            raise DlmjaxError(f"{self._path}: cannot read {pattern_key}: {error}") from error
        value = own[0] if own else self._settings[key]
        is_valid = isinstance(value, int | float) and math.isfinite(value)
        require(is_valid, f"{self._path}: {key} must be a number, not {value!r}")
        return value


class MergedWeights:
    """A base's weights with an adapter merged in. Those that it changes are in float32.

    Rounding them to the base's precision would lose much of a small update.
    """

    def __init__(
        self, base: _Store, adapter: Adapter, config: ModelConfig, family: Family, unties: bool
    ) -> None:
        """Takes the merged `config`. If it `unties`, its head starts as the base's embedding."""
        self._base, self._adapter, self._unties = base, adapter, unties
        self._shapes, self._table = weight_shapes(config), tensor_table(config, family)

    def read(self, part: str, names: Iterable[str]) -> Weights:
        """Reads the named weights of one part, and merges each."""
        if part == "head" and self._unties:
            [embedding] = self._base.read("embedding", ["embedding.weight"]).values()
            weights = {"head.weight": embedding}
        else:
            weights = self._base.read(part, names)
        return {name: self._merged(name, weights.pop(name)) for name in list(weights)}

    def _merged(self, name: str, weight: np.ndarray) -> np.ndarray:
        tensors = self._table[name]
        if not any(map(self._adapter.changes, tensors)):
            return weight
        merged = np.empty(self._shapes[name], np.float32)
        pieces = (split_weight(each, tensors).values() for each in (weight, merged))
        for tensor, base, out in zip(tensors, *pieces, strict=True):
            self._adapter.merge(tensor, base, out)
        return merged
