"""Weights in the hub's layout: safetensors files, with an index if there are several."""

import contextlib
import fnmatch
import functools
import hashlib
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import safetensors
import safetensors.numpy

from dlmjax.checkpoints.digests import hash_array, hash_pieces
from dlmjax.checkpoints.families import Family
from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json, read_json
from dlmjax.machine import core_count
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, weight_shapes

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
PICKLED_FILES = "pytorch_model*.bin"

_NUMPY_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}
# Small enough to be hashed while it is still in a core's cache.
_PIECE_BYTES = 2**19

Shapes = dict[str, tuple[int, ...]]


class _Header(NamedTuple):
    file: Path
    shape: tuple[int, ...]
    dtype: str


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


class HubWeights:
    """A hub-layout folder's tensors, checked against the config before any is read."""

    def __init__(self, folder: Path, config: ModelConfig, family: Family) -> None:
        self._folder = folder
        self._shapes = weight_shapes(config)
        self._table = tensor_table(config, family)
        self._headers = _read_headers(folder)
        expected = {name: shape for each in self._table.values() for name, shape in each.items()}
        # A tied model, or a reward model, may store a vocabulary head that it does not need.
        head, embedding = (f"{family.tensors[role][0]}.weight" for role in ("head", "embedding"))
        has_spare_head = head in self._headers and head not in expected
        self._copies = {head: embedding} if has_spare_head and not config.scores_steps else {}
        self._check(expected | ({head: expected[embedding]} if has_spare_head else {}))

    def read(self, part: str, names: Iterable[str]) -> Weights:
        """Reads the named weights of one part, each fused from its tensors."""
        if part == "embedding":
            self._check_copies()
        return {name: self._fuse(self._table[name]).reshape(self._shapes[name]) for name in names}

    def files(self) -> list[Path]:
        return sorted({header.file for header in self._headers.values()})

    def hashes(self) -> dict[str, str]:
        """Returns the hash of each weight as `read` gives it, reading on all cores."""
        spans = {name: span for file in self.files() for name, span in _byte_spans(file).items()}

        def hash_fused(tensors: Iterable[str]) -> str:
            dtype, *others = {self._headers[name].dtype for name in tensors}
            if others:
                return hash_array(self._fuse(tensors))
            # Fusing joins rows, so it joins bytes. The files are read faster than safetensors does.
            each = (_read_pieces(self._headers[name].file, spans[name]) for name in tensors)
            return hash_pieces(_NUMPY_DTYPES[dtype], itertools.chain.from_iterable(each))

        if any(hash_fused([copy]) != hash_fused([of]) for copy, of in self._copies.items()):
            self._check_copies()
        with ThreadPoolExecutor(core_count()) as pool:
            return dict(zip(self._table, pool.map(hash_fused, self._table.values()), strict=True))

    def fingerprint(self) -> str:
        """Returns a digest of every tensor's first and last rows, as run folders of 0.1 hold it."""
        digest = hashlib.sha256()
        for name, file in self._in_files(sorted(self._headers)):
            tensor, rows = file.get_slice(name), self._headers[name].shape[0]
            for sample in (tensor[: min(rows, 16)], tensor[max(rows - 16, 0) :]):
                digest.update(sample.tobytes())
        return digest.hexdigest()[:16]

    def describe_tensors(self) -> Json:
        """Says, for a receipt, which weight each tensor goes into. An unused one goes into None."""
        targets = {name: target for target, sources in self._table.items() for name in sources}
        targets |= {copy: targets[source] for copy, source in self._copies.items()}
        return {
            name: {"file": file.name, "shape": shape, "dtype": dtype, "into": targets.get(name)}
            for name, (file, shape, dtype) in sorted(self._headers.items())
        }

    def _check(self, expected: Shapes) -> None:
        found = self._headers
        self._refuse("missing", [name for name in expected if name not in found])
        self._refuse("unexpected", [name for name in found if name not in expected])
        misshapen = [
            f"{name} is {list(found[name].shape)} where the config implies {list(shape)}"
            for name, shape in expected.items()
            if found[name].shape != shape
        ]
        self._refuse("misshapen", misshapen)
        quantised = [
            f"{name} is {header.dtype}"
            for name, header in found.items()
            if header.dtype not in _NUMPY_DTYPES
        ]
        self._refuse("unsupported", quantised)

    def _refuse(self, fault: str, tensors: list[str]) -> None:
        more = f" and {len(tensors) - 4} more" if len(tensors) > 4 else ""
        require(not tensors, f"{self._folder}: {fault} tensors: {', '.join(tensors[:4])}{more}")

    def _check_copies(self) -> None:
        """Refuses a tied head that is stored and differs from the embedding."""
        for copy, source in self._copies.items():
            require(
                np.array_equal(self._fuse([copy]), self._fuse([source])),
                f"{self._folder}: the config ties {copy} to {source}, but they differ",
            )

    def _fuse(self, names: Iterable[str]) -> np.ndarray:
        """Reads tensors and joins their rows, in float32 if their dtypes differ."""
        parts = [file.get_tensor(name) for name, file in self._in_files(names)]
        if len(parts) == 1:
            return parts[0]
        is_mixed = len({part.dtype for part in parts}) > 1
        return np.concatenate(parts, dtype=np.float32 if is_mixed else None)

    def _in_files(self, names: Iterable[str]) -> Iterator[tuple[str, Any]]:
        """Yields each name with its open file. Closing a file unmaps its pages, freeing them."""
        with contextlib.ExitStack() as stack:
            opened = functools.cache(lambda path: stack.enter_context(_open(path)))
            yield from ((name, opened(self._headers[name].file)) for name in names)


def write_hub_weights(folder: Path, weights: Weights, config: ModelConfig, family: Family) -> None:
    """Splits our weights into the family's tensors, and writes them as one file."""
    tensors: dict[str, np.ndarray] = {}
    for name, sources in tensor_table(config, family).items():
        ends = np.cumsum([shape[0] for shape in sources.values()])
        rows = np.reshape(np.asarray(weights[name]), (-1, *next(iter(sources.values()))[1:]))
        tensors |= zip(sources, np.split(rows, ends[:-1]), strict=True)
    safetensors.numpy.save_file(tensors, folder / SINGLE_FILE, metadata={"format": "pt"})
    # safetensors makes its files private, whatever the umask.
    (folder / SINGLE_FILE).chmod(folder.stat().st_mode & 0o666)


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


def _read_headers(folder: Path) -> dict[str, _Header]:
    headers: dict[str, _Header] = {}
    for path in _shards(folder):
        with _open(path) as file:
            for name in file.keys():  # noqa: SIM118  (not a dictionary)
                require(name not in headers, f"{folder}: the tensor {name} is in two shards")
                tensor = file.get_slice(name)
                headers[name] = _Header(path, tuple(tensor.get_shape()), tensor.get_dtype())
    return headers


def _byte_spans(path: Path) -> dict[str, range]:
    """Finds where each tensor lies in a safetensors file that the library has already checked."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    header.pop("__metadata__", None)
    return {
        name: range(*(start + offset for offset in tensor["data_offsets"]))
        for name, tensor in header.items()
    }


def _read_pieces(path: Path, span: range) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(span.start)
        for at in span[::_PIECE_BYTES]:
            yield file.read(min(_PIECE_BYTES, span.stop - at))


def _shards(folder: Path) -> Iterator[Path]:
    present = [path.name for path in folder.iterdir()]
    for name in weight_files(folder, present, str(folder)):
        require((folder / name).is_file(), f"{folder}: the shard {name} is missing")
        yield folder / name


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except safetensors.SafetensorError as error:
        raise DlmjaxError(f"{path} is cut off or damaged: {error}") from error
