"""Weights in the hub's layout: safetensors files, with an index if there are several."""

import fnmatch
import hashlib
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from dlmjax.checkpoints import tensor_files
from dlmjax.checkpoints.digests import hash_array, hash_pieces
from dlmjax.checkpoints.families import Family
from dlmjax.checkpoints.tensor_files import NUMPY_DTYPES, Shapes
from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json, read_json
from dlmjax.machine import core_count
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, weight_shapes

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
PICKLED_FILES = "pytorch_model*.bin"

# Older code saves its rotary frequencies, which the config decides.
_LEFTOVER = "rotary_emb.inv_freq"


def tensor_table(config: ModelConfig, family: Family) -> dict[str, Shapes]:
    """Returns, for each of our weights, the hub tensors that it is made of, with their shapes."""
    table = {}
    for name, shape in weight_shapes(config).items():
        layer, pattern = re.findall(r"\d+", name), re.sub(r"\d+", "{}", name)
        module, _, kind = pattern.rpartition(".")
        suffix = ".bias" if kind == "bias" else ".weight"
        sources = family.tensors.get(pattern) or [each + suffix for each in family.tensors[module]]
        experts, rows, *columns = shape if len(shape) == 3 else (1, *shape)
        shares = config.qkv_widths if len(sources) == 3 else [rows // len(sources)] * len(sources)
        table[name] = {
            source.format(*layer, expert): (share, *columns)
            for expert in range(experts)
            for source, share in zip(sources, shares, strict=True)
        }
    return table


def tensor_shapes(config: ModelConfig, family: Family) -> Shapes:
    """Returns the shape of each hub tensor that the model uses."""
    table = tensor_table(config, family)
    return {name: shape for sources in table.values() for name, shape in sources.items()}


def vocabulary_tensors(family: Family) -> list[str]:
    """Returns the names of the embedding and of the vocabulary's head."""
    return [f"{family.tensors[role][0]}.weight" for role in ("embedding", "head")]


def split_weight(weight: np.ndarray, sources: Shapes) -> dict[str, np.ndarray]:
    """Returns views of the hub tensors that one of our weights is made of."""
    ends = np.cumsum([shape[0] for shape in sources.values()])
    rows = np.reshape(np.asarray(weight), (-1, *next(iter(sources.values()))[1:]))
    return dict(zip(sources, np.split(rows, ends[:-1]), strict=True))


class HubWeights:
    """A hub-layout folder's tensors, checked against the config before any is read."""

    def __init__(self, folder: Path, config: ModelConfig, family: Family) -> None:
        self._folder = folder
        self._shapes = weight_shapes(config)
        self._table = tensor_table(config, family)
        stored = tensor_files.read_headers(_shards(folder))
        self._headers = {name: stored[name] for name in stored if not name.endswith(_LEFTOVER)}
        self._leftovers = {name: stored[name] for name in stored if name.endswith(_LEFTOVER)}
        expected = tensor_shapes(config, family)
        embedding, head = vocabulary_tensors(family)
        if config.tied_head and head in stored and embedding not in stored:
            self._headers[embedding] = self._headers.pop(head)
        # A tied model, or a reward model, may store a vocabulary head that it does not need.
        has_spare_head = head in self._headers and head not in expected
        self._copies = {head: embedding} if has_spare_head and not config.scores_steps else {}
        expected |= {head: expected[embedding]} if has_spare_head else {}
        tensor_files.check_headers(folder, self._headers, expected)

    def read(self, part: str, names: Iterable[str]) -> Weights:
        """Reads the named weights of one part, each fused from its tensors."""
        if part == "embedding":
            self._check_copies()
        return {name: self._fuse(self._table[name]).reshape(self._shapes[name]) for name in names}

    def files(self) -> list[Path]:
        return sorted({header.file for header in self._headers.values()})

    def hashes(self) -> dict[str, str]:
        """Returns the hash of each weight as `read` gives it, reading on all cores."""
        spans = {file: tensor_files.byte_spans(file) for file in self.files()}

        def hash_fused(tensors: Iterable[str]) -> str:
            headers = [self._headers[name] for name in tensors]
            dtype, *others = {header.dtype for header in headers}
            if others:
                return hash_array(self._fuse(tensors))
            # Fusing joins rows, so it joins bytes. The files are read faster than safetensors does.
            each = (tensor_files.read_pieces(file, spans[file][key]) for file, key, *_ in headers)
            return hash_pieces(NUMPY_DTYPES[dtype], itertools.chain.from_iterable(each))

        if any(hash_fused([copy]) != hash_fused([of]) for copy, of in self._copies.items()):
            self._check_copies()
        with ThreadPoolExecutor(core_count()) as pool:
            return dict(zip(self._table, pool.map(hash_fused, self._table.values()), strict=True))

    def fingerprint(self) -> str:
        """Returns a digest of every tensor's first and last rows, as run folders of 0.1 hold it."""
        digest = hashlib.sha256()
        for header, file in tensor_files.in_files(
            each for _, each in sorted(self._headers.items())
        ):
            tensor, rows = file.get_slice(header.key), header.shape[0]
            for sample in (tensor[: min(rows, 16)], tensor[max(rows - 16, 0) :]):
                digest.update(sample.tobytes())
        return digest.hexdigest()[:16]

    def describe_tensors(self) -> Json:
        """Says, for a receipt, which weight each tensor goes into. An unused one goes into None."""
        targets = {name: target for target, sources in self._table.items() for name in sources}
        targets |= {copy: targets[source] for copy, source in self._copies.items()}
        return {
            key: {"file": file.name, "shape": shape, "dtype": dtype, "into": targets.get(name)}
            for name, (file, key, shape, dtype) in sorted((self._headers | self._leftovers).items())
        }

    def _check_copies(self) -> None:
        """Refuses a tied head that is stored and differs from the embedding."""
        for copy, source in self._copies.items():
            require(
                np.array_equal(self._fuse([copy]), self._fuse([source])),
                f"{self._folder}: the config ties {copy} to {source}, but they differ",
            )

    def _fuse(self, names: Iterable[str]) -> np.ndarray:
        """Reads tensors and joins their rows, in float32 if their dtypes differ."""
        parts = tensor_files.read_tensors(self._headers[name] for name in names)
        if len(parts) == 1:
            return parts[0]
        is_mixed = len({part.dtype for part in parts}) > 1
        return np.concatenate(parts, dtype=np.float32 if is_mixed else None)


def indexed_files(folder: Path) -> list[str]:
    """Returns the names of the shards that the folder's index lists, if it has one."""
    index = folder / INDEX_FILE
    if not index.exists():
        return []
    weight_map = read_json(index).get("weight_map")
    if not (weight_map and isinstance(weight_map, Mapping)):
        raise DlmjaxError(f"{index} has no weight_map")
    names = sorted(set(map(str, weight_map.values())))
    for name in names:
        require(Path(name).name == name, f"{index} names {name}, which is outside its folder")
    return names


def weight_files(folder: Path, present: Collection[str], label: str) -> list[str]:
    """Chooses the files that hold the weights, given those `present` in a folder or repository."""
    # As in transformers, a single file wins over an index left from an earlier save.
    if names := [SINGLE_FILE] if SINGLE_FILE in present else indexed_files(folder):
        return names
    require(
        not fnmatch.filter(present, PICKLED_FILES),
        f"{label} has its weights only in PyTorch's .bin files, which dlmjax does not read; make "
        "safetensors with transformers: AutoModelForCausalLM.from_pretrained(SOURCE, dtype='auto')"
        ".save_pretrained(FOLDER), and copy the tokenizer's files there",
    )
    raise DlmjaxError(f"{label} has no weights: neither {SINGLE_FILE} nor {INDEX_FILE}")


def has_all_files(folder: Path) -> bool:
    """Says whether all of the weights' files are in the folder."""
    try:
        return bool(list(_shards(folder)))
    except DlmjaxError:
        return False


def _shards(folder: Path) -> Iterator[Path]:
    present = [path.name for path in folder.iterdir()]
    for name in weight_files(folder, present, str(folder)):
        require((folder / name).is_file(), f"{folder}: the shard {name} is missing")
        yield folder / name
