"""Small arrays travel between host and device as one, since each transfer has a fixed cost."""

import math
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import jax
import numpy as np

Content = TypeVar("Content")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Parcel(Generic[Content]):
    """A tree of 32-bit integers and flags, in NumPy or in JAX."""

    words: Any
    structure: Any = field(metadata={"static": True})
    layout: tuple[tuple[tuple[int, ...], np.dtype], ...] = field(metadata={"static": True})

    def unpack(self) -> Content:
        leaves, start = [], 0
        for shape, dtype in self.layout:
            end = start + math.prod(shape)
            leaves.append(self.words[start:end].reshape(shape).astype(dtype))
            start = end
        return jax.tree.unflatten(self.structure, leaves)


def pack(content: Content) -> Parcel[Content]:
    leaves, structure = jax.tree.flatten(content)
    join = np.concatenate if isinstance(leaves[0], np.ndarray) else jax.numpy.concatenate
    words = join([leaf.astype(np.int32).ravel() for leaf in leaves])
    return Parcel(words, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))
