"""Partly masked sequences, for a diffusion model to fill."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from dlmjax.decoding.samplers import Diffusion
from dlmjax.errors import require, require_count
from dlmjax.kernels.arrays import ceil_div
from dlmjax.runtime.endings import Endings
from dlmjax.runtime.generation import Infill

# In positions. Canvases up to this long all share their programs.
_LEAST_PADDED_LENGTH = 64


@dataclass(frozen=True)
class Blank:
    """A run of this many tokens for the model to fill."""

    length: int

    def __post_init__(self) -> None:
        require_count("a blank's length", self.length)


@dataclass(frozen=True, init=False)
class Canvas:
    """A prompt of texts, lists of ids and blanks. A mask among the ids is a blank too."""

    parts: tuple[str | tuple[int, ...] | Blank, ...]

    def __init__(self, *parts: str | Sequence[int] | np.ndarray | Blank) -> None:
        object.__setattr__(self, "parts", tuple(map(_checked_part, parts)))

    def ids(self, encode: Callable[[str], list[int]], mask_id: int, most: int) -> list[int]:
        """Returns the parts' ids, each encoded alone, with a mask for each token of a blank."""
        blanks = sum(part.length for part in self.parts if isinstance(part, Blank))
        require(blanks <= most, f"a canvas's {blanks} blank tokens exceed the context of {most}")
        ids: list[int] = []
        for part in self.parts:
            if isinstance(part, Blank):
                ids += [mask_id] * part.length
            else:
                ids += encode(part) if isinstance(part, str) else part
        require(mask_id in ids, "a canvas needs a Blank")
        return ids


def padded_sampler(sampler: Diffusion, length: int) -> Diffusion:
    """Returns a sampler with room for `length` positions from a canvas's first blank on.

    Its length is one of a few, so that canvases share batches. It depends on no other canvas.
    """
    has_blocks = sampler.block_length is not None or sampler.aligned
    block = sampler.block if has_blocks else 1
    blocks = ceil_div(max(length, _LEAST_PADDED_LENGTH), block)
    padded = block << (blocks - 1).bit_length()
    if length <= sampler.length <= padded:
        return sampler
    return replace(sampler, length=padded, block_length=block if has_blocks else None)


def texts(infill: Infill, ids: list[int], tail_text: str, endings: Endings) -> list[str]:
    """Returns the text in each run of blanks. That of a run at the canvas's end is `tail_text`."""
    edges = np.flatnonzero(np.diff(infill.is_blank, prepend=False, append=False))
    ends = np.cumsum(edges[1::2] - edges[::2]).tolist()
    found = [endings.text_of(ids[start:end]) or "" for start, end in pairwise([0, *ends])]
    return [*found[:-1], tail_text] if infill.is_blank[-1] else found


def _checked_part(part: Any) -> str | tuple[int, ...] | Blank:
    if isinstance(part, str | Blank):
        return part
    ids = part.tolist() if isinstance(part, np.ndarray) else part
    require(
        isinstance(ids, list | tuple | range) and all(isinstance(id_, Integral) for id_ in ids),
        f"a canvas's parts are texts, lists of ids and blanks, not {part!r:.60}",
    )
    return tuple(map(int, ids))
