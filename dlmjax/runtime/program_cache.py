"""Keeps compiled programs on disk.

JAX's cache finds a program by its traced code, and tracing takes most of a warm start. Where only
dlmjax's own code is traced, its source and a call's description name the program instead.
"""

import contextlib
import dataclasses
import math
import os
import pickle
import shutil
import sys
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import jax
from jax.experimental.compilation_cache import compilation_cache
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled

from dlmjax import own_source
from dlmjax.files import digest, staged
from dlmjax.kernels import hardware
from dlmjax.machine import cache_folder

_LIBRARIES = ("jax", "flax", "ml_dtypes", "numpy", "nvidia")
# Every change to the source starts a folder of programs; only the most recently used are kept.
_MOST_FOLDERS = 8
_LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs"
_PLAIN_TYPES = (type(None), bool, int, float, str)


class ProgramCache(NamedTuple):
    """The programs of one source, set of libraries and set of devices, by their descriptions."""

    folder: Path | None
    """None keeps nothing, and leaves the programs to JAX's cache."""
    on: Sequence[jax.Device]

    def load(self, description: str | None) -> Compiled | None:
        """Returns the saved program, or None if there is none or it is damaged."""
        if self.folder is None:
            return None
        try:
            content = zlib.decompress((self.folder / digest(description)).read_bytes())
            code, inputs, outputs = pickle.loads(content)
            return deserialize_and_load(code, inputs, outputs, execution_devices=self.on)
        except (OSError, zlib.error, jax.errors.JaxRuntimeError):
            return None

    @contextlib.contextmanager
    def in_place_of_jax(self) -> Iterator[None]:
        """Keeps JAX from saving the same programs, since saving holds up all other threads."""
        before = jax.config.values[_LEAST_SECONDS]
        jax.config.update(_LEAST_SECONDS, math.inf if self.folder else before)
        try:
            yield
        finally:
            jax.config.update(_LEAST_SECONDS, before)

    def save(self, description: str | None, executable: Compiled) -> None:
        """Saves a program if it can, and deletes the folders that have gone unused longest."""
        if self.folder is None:
            return
        with (
            contextlib.suppress(OSError, jax.errors.JaxRuntimeError),
            staged(self.folder / digest(description)) as draft,
        ):
            draft.write_bytes(zlib.compress(pickle.dumps(serialize(executable)), level=1))
            folders = sorted(self.folder.parent.iterdir(), key=os.path.getmtime)
            for old in folders[:-_MOST_FOLDERS]:
                shutil.rmtree(old, ignore_errors=True)


def enable_jax_cache() -> None:
    """Points JAX's cache at the user's cache folder, unless it has a folder already."""
    if _jax_cache_folder() is not None:
        return
    compilation_cache.set_cache_dir(str(cache_folder() / "compiled"))
    jax.config.update(_LEAST_SECONDS, 0.02)
    # JAX decides at its first compilation whether it has a cache; make it look again.
    compilation_cache.reset_cache()


def open_cache(
    on: Sequence[jax.Device], precision: str, descriptions: Sequence[str | None]
) -> ProgramCache:
    """Returns the cache for these calls, which keeps nothing unless all have a description."""
    root, source = _jax_cache_folder(), own_source.digest()
    is_local = root and "://" not in root and jax.config.values["jax_enable_compilation_cache"]
    if not (root and is_local and source and all(descriptions) and _can_save(on[0])):
        return ProgramCache(None, on)
    if hardware.has_hopper_kernels("bfloat16"):
        import_module("jax.experimental.pallas.mosaic_gpu")  # It tells XLA where its library is.
    flags = {name: value for name, value in os.environ.items() if name.startswith(("JAX_", "XLA_"))}
    flags["plain"] = str(hardware.is_plain())
    kinds = [(each.id, each.device_kind, each.client.platform_version) for each in on]
    folder = Path(root, "by-source", digest([source, _versions(), flags, kinds, precision]))
    with contextlib.suppress(OSError):
        os.utime(folder)  # So that a folder in use is not the next to be deleted.
    return ProgramCache(folder, on)


def describe(value: Any) -> str | None:
    """Returns a text for a static value that is the same in every process.

    It is None unless the value consists wholly of plain values and of dlmjax's own types and
    functions, since the digest of the source covers no other code.
    """
    kind = type(value)
    if kind in _PLAIN_TYPES or kind is jax.ShapeDtypeStruct:
        return repr(value)
    if kind is FunctionType:
        return _own_name(value)
    name = kind.__name__ if kind in (tuple, list, dict) else _own_name(kind)
    if isinstance(value, tuple | list):
        parts = list(map(describe, value))
    elif kind is dict:
        parts = list(map(describe, value.items()))
    elif name and dataclasses.is_dataclass(value):
        parts = [describe(getattr(value, field.name)) for field in dataclasses.fields(value)]
    else:
        return None
    return f"{name}({', '.join(map(str, parts))})" if name and all(parts) else None


def _own_name(definition: Any) -> str | None:
    """Returns the full name of a class or function at the top level of one of dlmjax's modules."""
    module, name = str(definition.__module__), definition.__qualname__
    is_there = getattr(sys.modules.get(module), name, None) is definition
    return f"{module}.{name}" if is_there and module.startswith("dlmjax.") else None


def _can_save(device: jax.Device) -> bool:
    """Says no for a CPU, whose program loses its code if it came from JAX's cache and is saved."""
    return device.platform == "gpu"


@cache
def _versions() -> list[str]:
    used = (each for each in metadata.distributions() if (each.name or "").startswith(_LIBRARIES))
    return sorted({f"{each.name} {each.version}" for each in used})


def _jax_cache_folder() -> str | None:
    return jax.config.values["jax_compilation_cache_dir"]
