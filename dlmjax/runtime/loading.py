"""From a checkpoint's name to a model, and back to files."""

import os
from collections.abc import Sequence

import jax

from dlmjax.checkpoints.checkpoint import open_checkpoint
from dlmjax.checkpoints.export import export_checkpoint
from dlmjax.errors import DlmjaxError, require
from dlmjax.files import user_path
from dlmjax.runtime.devices import choose_devices, resolve_dtype
from dlmjax.runtime.model import Model


def load(
    source: str | os.PathLike[str],
    *,
    dtype: str | None = None,
    devices: Sequence[jax.Device | int] | None = None,
) -> Model:
    """Loads a hub id, a hub-layout folder, a converted folder or a bundled model.

    `dtype` is by default bfloat16 on an accelerator and float32 on a CPU. With fp8 or int8, the
    layers' matrices have eight bits and all else is bfloat16. Each of `devices`, by default all
    local ones, gets a copy.
    """
    dtype, on = resolve_dtype(dtype), choose_devices(devices)
    return Model.from_checkpoint(open_checkpoint(source), dtype, on)


def export(model: Model | str | os.PathLike[str], out: str | os.PathLike[str]) -> None:
    """Writes a model, or anything that `load` takes, to `out` in the hub's layout."""
    if not isinstance(model, Model):
        require(isinstance(model, str | os.PathLike), "export takes a model, or a model's name")
        export_checkpoint(open_checkpoint(model), user_path(out))
    elif model.checkpoint is None:
        raise DlmjaxError(f"{model.name} has no config to export, since it was not loaded")
    else:
        export_checkpoint(model.checkpoint, user_path(out), model.edited_weights())
