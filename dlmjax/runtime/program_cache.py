"""Keeps compiled programs on disk.

JAX's cache finds a program by its code, so it must be traced first, which takes most of a warm
start. Where only dlmjax's own source runs, that source and a call's description name the program.
"""

import contextlib
import math
import os
import pickle
import shutil
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import NamedTuple

import jax
from jax.experimental.compilation_cache import compilation_cache
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled

from dlmjax import own_source
from dlmjax.files import digest, staged
from dlmjax.machine import cache_folder
from dlmjax.models import hardware

_LIBRARIES = ("jax", "flax", "numpy", "nvidia")
# Every change to the source starts a shelf.
_MOST_SHELVES = 8
_LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs"


class Shelf(NamedTuple):
    """The programs of one source, set of libraries and set of devices."""

    folder: Path | None
    """None keeps nothing."""
    on: Sequence[jax.Device]

    def load(self, description: str) -> Compiled | None:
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
        """Saving a program holds up all other threads, so JAX is kept from doing it too."""
        before = jax.config.values[_LEAST_SECONDS]
        jax.config.update(_LEAST_SECONDS, math.inf if self.folder else before)
        try:
            yield
        finally:
            jax.config.update(_LEAST_SECONDS, before)

    def save(self, description: str, executable: Compiled) -> None:
        if self.folder is None:
            return
        with (
            contextlib.suppress(OSError, jax.errors.JaxRuntimeError),
            staged(self.folder / digest(description)) as draft,
        ):
            draft.write_bytes(zlib.compress(pickle.dumps(serialize(executable)), level=1))
            shelves = sorted(self.folder.parent.iterdir(), key=os.path.getmtime)
            for old in shelves[:-_MOST_SHELVES]:
                shutil.rmtree(old, ignore_errors=True)


def enable() -> None:
    if _folder() is not None:
        return
    compilation_cache.set_cache_dir(str(cache_folder() / "compiled"))
    jax.config.update(_LEAST_SECONDS, 0.02)
    # JAX decides at its first compilation whether it has a cache; make it look again.
    compilation_cache.reset_cache()


def open_shelf(on: Sequence[jax.Device], precision: str) -> Shelf:
    root, source = _folder(), own_source.fingerprint()
    is_local = root and "://" not in root and jax.config.values["jax_enable_compilation_cache"]
    if not (root and is_local and source and _can_shelve(on[0])):
        return Shelf(None, on)
    if hardware.has_hopper_kernels("bfloat16"):
        import_module("jax.experimental.pallas.mosaic_gpu")  # It tells XLA where its library is.
    flags = {name: value for name, value in os.environ.items() if name.startswith(("JAX_", "XLA_"))}
    kinds = [(each.id, each.device_kind, each.client.platform_version) for each in on]
    folder = Path(root, "by-source", digest([source, _versions(), flags, kinds, precision]))
    with contextlib.suppress(OSError):
        os.utime(folder)  # So that a shelf in use is not the next to be pruned.
    return Shelf(folder, on)


def _can_shelve(device: jax.Device) -> bool:
    """A CPU's program that came from JAX's cache loses its code when it is saved again."""
    return device.platform == "gpu"


@cache
def _versions() -> list[str]:
    used = (each for each in metadata.distributions() if (each.name or "").startswith(_LIBRARIES))
    return sorted({f"{each.name} {each.version}" for each in used})


def _folder() -> str | None:
    return jax.config.values["jax_compilation_cache_dir"]
