"""What every experiment does before it runs: choose its models and describe itself."""

import gc
import hashlib
import json
import platform
from collections.abc import Mapping
from dataclasses import asdict, fields
from importlib import metadata
from pathlib import Path
from typing import Any

import dlmjax
from dlmjax.checkpoints.checkpoint import Checkpoint
from dlmjax.files import Json
from dlmjax.runtime import devices
from dlmjax.runtime.model import Model


class OnDemand:
    """Loads a model when it is first called for, so that a finished stage loads no weights."""

    def __init__(self, checkpoint: Checkpoint, dtype: str | None) -> None:
        self.checkpoint = checkpoint
        self._dtype = dtype
        self._model: Model | None = None

    def __call__(self) -> Model:
        self._model = self._model or Model.from_checkpoint(self.checkpoint, self._dtype)
        return self._model

    def release(self) -> None:
        self._model = None
        gc.collect()


def choose_models(requested: str | None) -> tuple[str, str]:
    """The set of models, and why."""
    if requested:
        return requested, "as asked"
    if devices.has_accelerator():
        return "paper", f"since JAX sees an accelerator ({devices.name()})"
    return "small", "since JAX sees no accelerator"


def describe(checkpoint: Checkpoint) -> Json:
    return {name: getattr(checkpoint, name) for name in ("name", "revision", "fingerprint")}


def model_identity(checkpoint: Checkpoint) -> Json:
    """A model is identified by what it holds, wherever that is."""
    config = digest([asdict(checkpoint.config), sorted(checkpoint.end_ids)])
    return {"weights": checkpoint.fingerprint, "config": config}


def run_details(settings: Any, models: Mapping[str, Json]) -> Json:
    versions = {name: metadata.version(name) for name in ("jax", "flax", "tokenizers")}
    sources = {field.name: field.metadata["source"] for field in fields(settings)}
    return {
        "settings": asdict(settings),
        "default_sources": {name: source for name, source in sources.items() if source},
        "models": dict(models),
        "device": devices.name(),
        "versions": {"dlmjax": dlmjax.__version__, "python": platform.python_version()} | versions,
    }


def run_folder(out: str | None, task: str, identity: Json) -> Path:
    if out:
        return Path(out).expanduser()
    return Path("runs", f"{identity['experiment']}-{task}-{digest(identity)[:8]}")


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=repr).encode()).hexdigest()[
        :16
    ]
