"""Weights in a converted folder: one uncompressed Orbax checkpoint for each part of the model.

One save of a whole model does not stream, and compression slows a restore more than twofold.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp

from dlmjax.errors import DlmjaxError, require
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, weight_shapes


class OrbaxWeights:
    def __init__(self, folder: Path, config: ModelConfig) -> None:
        self._folder = folder.resolve() / "weights"
        self._shapes = weight_shapes(config)

    def write(self, part: str, weights: Weights) -> None:
        try:
            _checkpointer().save(self._folder / part, weights)
        except ValueError as error:  # TensorStore's error for a full disk
            raise DlmjaxError(f"cannot write {part}: {_first_clause(error)}") from error

    def read(self, part: str, names: Iterable[str]) -> Weights:
        path = self._folder / part
        as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
        try:
            weights = _checkpointer().restore(path, restore_args=as_numpy)
        except Exception as error:  # Orbax raises plain Exception for a failed read.
            raise DlmjaxError(f"{path} is missing or damaged: {_first_clause(error)}") from error
        for name in as_numpy:
            shape = self._shapes[name]
            require(np.shape(weights.get(name)) == shape, f"{path}: {name} is not {list(shape)}")
        return weights


def _checkpointer() -> ocp.Checkpointer:
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_compression=False))


def _first_clause(error: Exception) -> str:
    return re.split(r" \[|\n", str(error))[0]
