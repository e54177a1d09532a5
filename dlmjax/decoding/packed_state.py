"""Packs small arrays into one, since each transfer between host and device has a fixed cost."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PackedState[Content]:
    """A tree of 32-bit numbers and flags in one array, with a row a device on the host."""

    words: Any
    structure: Any = field(metadata={"static": True})
    layout: tuple[tuple[tuple[int, ...], np.dtype], ...] = field(metadata={"static": True})

    def unpack(self) -> Content:
        leaves, start, devices = [], 0, self.words.shape[:-1]
        for shape, dtype in self.layout:
            end = start + math.prod(shape)
            words = self.words[..., start:end].reshape(devices + shape)
            leaves.append(_convert(words, dtype))
            start = end
        return jax.tree.unflatten(self.structure, leaves)


def pack[Content](content: Content) -> PackedState[Content]:
    """Flattens a tree into one array, on the host or inside a program."""
    leaves, structure = jax.tree.flatten(content)
    is_on_host = isinstance(leaves[0], np.ndarray)
    devices = leaves[0].shape[:1] if is_on_host else ()
    join: Any = np.concatenate if is_on_host else jax.numpy.concatenate
    words = join([_convert(leaf, np.int32).reshape(*devices, -1) for leaf in leaves], axis=-1)
    layout = tuple((leaf.shape[len(devices) :], leaf.dtype) for leaf in leaves)
    return PackedState(words, structure, layout)


def _convert(array: Any, dtype: Any) -> Any:
    """Returns a copy of another type. Floats keep their bits."""
    has_floats = np.float32 in (array.dtype, dtype)
    return (array.view(dtype) if has_floats else array).astype(dtype)
