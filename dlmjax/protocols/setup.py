"""What every experiment does before it runs: choose its models, check them, and open its folder."""

import contextlib
import gc
import json
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol

import dlmjax
from dlmjax.checkpoints.checkpoint import Checkpoint
from dlmjax.files import Json, digest, user_path, write_json, write_text
from dlmjax.runs.folder import OUTCOMES, SUMMARY, Run, open_run
from dlmjax.runtime import devices, memory
from dlmjax.runtime.model import Model

# Format 1 identifies a model by these fields, and by any other only where it is set.
_ALWAYS_IDENTIFYING = ("qkv_bias", "tied_head", "mask_id", "shifted", "scores_steps")


class Plan(Protocol):
    """An experiment whose input has been checked. No weights have been fetched for it."""

    @property
    def settings(self) -> Any: ...

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        """By role."""

    @property
    def resident_together(self) -> Sequence[str]:
        """The roles whose models are in memory at once."""

    def identity(self) -> Json:
        """All that the records depend on."""

    def details(self) -> Json: ...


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
        if self._model:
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
    config = asdict(checkpoint.config)
    for field in fields(checkpoint.config):
        if config[field.name] == field.default and field.name not in _ALWAYS_IDENTIFYING:
            del config[field.name]
    return {
        "weights": checkpoint.fingerprint,
        "config": digest([config, sorted(checkpoint.end_ids)]),
    }


def require_room(plan: Plan) -> None:
    checkpoints = plan.checkpoints
    for roles in (*([role] for role in checkpoints), plan.resident_together):
        held = [(checkpoints[role].name, checkpoints[role].config) for role in roles]
        memory.require_room(held, plan.settings.dtype)


def has_all_weights(plan: Plan) -> bool:
    """Whether its identity can be read without a download."""
    return not any(each.source.repository for each in plan.checkpoints.values())


def folder_of(plan: Plan, identity: Json) -> Path:
    if plan.settings.out:
        return user_path(plan.settings.out)
    return Path("runs", f"{identity['experiment']}-{identity['task']}-{digest(identity)[:8]}")


@contextlib.contextmanager
def opened(plan: Plan) -> Iterator[Run]:
    """A finished run opens on a machine that could not hold its models."""
    if not has_all_weights(plan):
        require_room(plan)  # Before the download that the identity needs.
    settings, identity = plan.settings, plan.identity()
    folder = folder_of(plan, identity)
    if not (folder / SUMMARY).exists():
        require_room(plan)
    with open_run(folder, identity, _details(settings) | plan.details(), settings.share) as run:
        lines = (f"--{name}={value}\n" for name, value in settings.flags().items())
        write_text(folder / "flags.txt", "".join(lines))
        yield run


def conclude(run: Run, summarise: Callable[[Run], Json | None]) -> tuple[Path, Json | None]:
    """Writes the summary, unless `summarise` finds that other shards have yet to finish."""
    with run.whole() as whole:
        if summary := summarise(whole):
            outcomes = [row.pop("by_problem") for row in summary["rows"]]
            write_text(run.folder / OUTCOMES, json.dumps({"rows": outcomes}))
            write_json(run.folder / SUMMARY, summary)
    return run.folder, summary


def version_notes(run: Run) -> Iterator[str]:
    if any("versions" in earlier for earlier in run.config["earlier"]):
        yield "Some records were made with other versions; see `earlier` in config.json."


def _details(settings: Any) -> Json:
    versions = {name: metadata.version(name) for name in ("jax", "flax", "tokenizers")}
    sources = {field.name: field.metadata["source"] for field in fields(settings)}
    return {
        "settings": settings.of_experiment(),
        "default_sources": {name: source for name, source in sources.items() if source},
        "device": devices.name(),
        "device_count": devices.count(),
        "versions": {"dlmjax": dlmjax.__version__, "python": platform.python_version()} | versions,
    }
