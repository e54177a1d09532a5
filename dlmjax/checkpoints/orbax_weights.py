"""Weights in a converted folder: one uncompressed Orbax checkpoint for each part of the model.

One save of a whole model does not stream, and compression slows a restore more than twofold.
"""

import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp

from dlmjax.errors import DlmjaxError, require
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, weight_shapes


class OrbaxWeights:
    """A converted folder's weights, each held to a CRC-32."""

    def __init__(self, folder: Path, config: ModelConfig, checksums: dict[str, int]) -> None:
        """Keeps `checksums`, which writing adds to and reading checks against."""
        self._folder = folder.resolve() / "weights"
        self._shapes = weight_shapes(config)
        self._checksums = checksums

    def check(self, part_bytes: Mapping[str, int]) -> None:
        """Refuses, without reading weights, a folder whose config or parts have been changed."""
        differing = sorted(self._shapes.keys() ^ self._checksums.keys())
        require(
            not differing,
            f"{self._folder.parent}: config.json and the weights disagree on {differing[:4]}",
        )
        for part, size in part_bytes.items():
            require(self.size(part) >= size, f"{self._folder / part} is missing or cut off")

    def size(self, part: str) -> int:
        """Returns the bytes in one part's files."""
        files = filter(Path.is_file, (self._folder / part).rglob("*"))
        return sum(file.stat().st_size for file in files)

    def files(self) -> list[Path]:
        return sorted(filter(Path.is_file, self._folder.rglob("*")))

    def write(self, part: str, weights: Weights) -> None:
        self._checksums.update({name: _checksum(weight) for name, weight in weights.items()})
        try:
            _checkpointer().save(self._folder / part, weights)
        except ValueError as error:  # TensorStore's error for a full disk
            raise DlmjaxError(f"cannot write {part}: {_first_clause(error)}") from error

    def read(self, part: str, names: Iterable[str]) -> Weights:
        """Reads the named weights of one part, and refuses any that is damaged."""
        path = self._folder / part
        as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
        try:
            weights = _checkpointer().restore(path, restore_args=as_numpy)
        except Exception as error:  # Orbax raises plain Exception for a failed read.
            raise DlmjaxError(f"{path} is missing or damaged: {_first_clause(error)}") from error
        for name in as_numpy:
            shape = self._shapes[name]
            require(np.shape(weights.get(name)) == shape, f"{path}: {name} is not {list(shape)}")
            is_intact = _checksum(weights[name]) == self._checksums[name]
            require(is_intact, f"{path}: {name} is damaged; convert the checkpoint again")
        return weights


def _checksum(weight: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(weight).view(np.uint8).data)


def _checkpointer() -> ocp.Checkpointer:
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_compression=False))


def _first_clause(error: Exception) -> str:
    return re.split(r" \[|\n", str(error))[0]
