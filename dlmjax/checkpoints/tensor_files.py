"""Reads safetensors files, under the names that their tensors had before a trainer wrapped them."""

import contextlib
import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import safetensors

from dlmjax.errors import DlmjaxError, require

NUMPY_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}

# What torch.compile, DDP, FSDP and activation checkpointing add, around a model or its layers.
_WRAPPER = re.compile(r"\b(_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
# Small enough to be hashed while it is still in a core's cache.
_PIECE_BYTES = 2**19

Shapes = dict[str, tuple[int, ...]]


class Header(NamedTuple):
    """Where a tensor is, and what it is like."""

    file: Path
    key: str
    """Its name in the file."""
    shape: tuple[int, ...]
    dtype: str


def read_headers(paths: Iterable[Path]) -> dict[str, Header]:
    """Returns the header of each tensor in these files, by its name without wrappers."""
    headers: dict[str, Header] = {}
    for path in paths:
        with _open(path) as file:
            for key in file.keys():  # noqa: SIM118  (not a dictionary)
                name, tensor = _WRAPPER.sub("", key), file.get_slice(key)
                require(name not in headers, f"{path.parent}: the tensor {name} is stored twice")
                headers[name] = Header(path, key, tuple(tensor.get_shape()), tensor.get_dtype())
    return headers


def check_headers(source: Path | str, found: Mapping[str, Header], expected: Shapes) -> None:
    """Refuses tensors that are missing, unexpected, misshapen or quantised, and names them."""

    def refuse(fault: str, tensors: list[str]) -> None:
        more = f" and {len(tensors) - 4} more" if len(tensors) > 4 else ""
        require(not tensors, f"{source}: {fault} tensors: {', '.join(tensors[:4])}{more}")

    refuse("missing", [name for name in expected if name not in found])
    refuse("unexpected", [name for name in found if name not in expected])
    misshapen = [
        f"{name} is {list(found[name].shape)} where the config implies {list(shape)}"
        for name, shape in expected.items()
        if found[name].shape != shape
    ]
    refuse("misshapen", misshapen)
    quantised = [name for name, header in found.items() if header.dtype not in NUMPY_DTYPES]
    refuse("unsupported", [f"{name} is {found[name].dtype}" for name in quantised])


def in_files(headers: Iterable[Header]) -> Iterator[tuple[Header, Any]]:
    """Yields each header with its open file. Closing a file unmaps its pages, freeing them."""
    with contextlib.ExitStack() as stack:
        opened = functools.cache(lambda path: stack.enter_context(_open(path)))
        yield from ((header, opened(header.file)) for header in headers)


def read_tensors(headers: Iterable[Header]) -> list[Any]:
    return [file.get_tensor(header.key) for header, file in in_files(headers)]


def byte_spans(path: Path) -> dict[str, range]:
    """Finds where each key's tensor lies in a file that the library has already checked."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    header.pop("__metadata__", None)
    return {
        key: range(*(start + offset for offset in tensor["data_offsets"]))
        for key, tensor in header.items()
    }


def read_pieces(path: Path, span: range) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(span.start)
        for at in span[::_PIECE_BYTES]:
            yield file.read(min(_PIECE_BYTES, span.stop - at))


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except safetensors.SafetensorError as error:
        raise DlmjaxError(f"{path} is cut off or damaged: {error}") from error
