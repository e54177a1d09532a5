"""Finds the folder that a bundled name, a path or a hub id stands for."""

import contextlib
import fnmatch
import glob
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from dlmjax.checkpoints.hub_config import parse_config
from dlmjax.checkpoints.hub_weights import (
    INDEX_FILE,
    PICKLED_FILES,
    SINGLE_FILE,
    has_all_files,
    indexed_files,
    weight_files,
)
from dlmjax.checkpoints.tokenizer import TOKENIZER_FILES
from dlmjax.errors import DlmjaxError, one_line, require
from dlmjax.files import Json, read_json, user_path

BUNDLED = Path(__file__).parent.parent / "bundled"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_FILE = "adapter_model.safetensors"
NOTES_FILE = "dlmjax.json"
"""What a model's own files cannot say. Trainers would copy it from `config.json`, true or not."""
HOW_TO_MERGE = "merge it with peft's merge_and_unload() and save the result in a new folder"

_HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(@(?P<revision>[\w./-]+))?")
_SMALL_FILES = ["generation_config.json", INDEX_FILE, ADAPTER_CONFIG, NOTES_FILE, *TOKENIZER_FILES]
# The last is a converted folder's.
_FULL_WEIGHTS = ["model*.safetensors", INDEX_FILE, PICKLED_FILES, "weights"]


class _NoBar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, disable=True)


class Source(NamedTuple):
    """Where a checkpoint's files are."""

    folder: Path
    revision: str | None
    """The hub's commit, where there is one."""
    repository: str | None = None
    """Set while the weights are still on the hub."""

    @property
    def is_adapter(self) -> bool:
        return (self.folder / ADAPTER_CONFIG).exists()

    @property
    def notes(self) -> Json:
        path = self.folder / NOTES_FILE
        return read_json(path) if path.exists() else {}

    def fetch_weights(self) -> None:
        """Downloads the weights' files that are not cached yet."""
        if self.repository:
            self.snapshot([glob.escape(file.filename) for file in self._weights_on_hub()])

    def bytes_to_fetch(self) -> int:
        """Returns how much `fetch_weights` would download."""
        files = self._weights_on_hub() if self.repository else ()
        return sum(file.file_size for file in files if file.will_download)

    def _weights_on_hub(self) -> list[Any]:
        """Returns the hub's listing of each file that is needed. A repository may hold others."""
        patterns = [SINGLE_FILE, PICKLED_FILES, *map(glob.escape, indexed_files(self.folder))]
        listed = {file.filename: file for file in self.snapshot(patterns, dry_run=True)}
        names = weight_files(self.folder, listed, str(self.repository))
        for name in names:
            require(name in listed, f"{self.repository}: the shard {name} is missing")
        return [listed[name] for name in names]

    def snapshot(self, patterns: list[str], dry_run: bool = False, has_bar: bool = True) -> Any:
        """Downloads the repository's files that match, or in a dry run lists them."""
        with _hub(str(self.repository)) as hub:
            return hub.snapshot_download(
                self.repository,
                revision=self.revision,
                allow_patterns=patterns,
                dry_run=dry_run,
                tqdm_class=None if has_bar and not dry_run else _NoBar,
            )


def locate(source: str | os.PathLike[str]) -> Source:
    """Finds a model's folder, fetching a hub model's small files if need be.

    A hub id may end in `@revision`. A folder of the same name wins over the hub.
    """
    name = os.fspath(source)
    bundled = sorted(path.name for path in BUNDLED.iterdir() if path.is_dir())
    if name in bundled:
        return Source(BUNDLED / name, None)
    folder = user_path(name)
    if name and folder.is_dir():
        if (folder / ADAPTER_CONFIG).exists() or any(folder.glob("adapter_model.*")):
            present = [path.name for path in folder.iterdir()]
            _refuse_full_weights(present, name, "move the adapter_* files out of the folder")
        is_snapshot = folder.resolve().parent.name == "snapshots"
        return Source(folder, folder.resolve().name if is_snapshot else None)
    require(not folder.is_file(), f"{name} is a file; name the checkpoint's folder")
    hub_id = _HUB_ID.fullmatch(name)
    if hub_id is None:
        raise DlmjaxError(
            f"no model {name!r}: it is not a folder, a hub id or one of {', '.join(bundled)}"
        )
    return _download(**hub_id.groupdict())


def model_name(source: str) -> str:
    """Returns the part of a hub id or a path that names the model, such as `Dream-v0-Base-7B`."""
    hub_id = _HUB_ID.fullmatch(source)
    path = Path(hub_id["repository"] if hub_id else source)
    # The hub's cache has models--OWNER--NAME/snapshots/COMMIT.
    return path.parents[1].name.split("--")[-1] if path.parent.name == "snapshots" else path.name


def _download(repository: str, revision: str | None) -> Source:
    """Fetches all but a full model's weights, so that bad input is refused before gigabytes are."""
    with _hub(repository) as hub:
        config = _download_config(hub, repository, revision)
    source = Source(config.parent, config.parent.name, repository)
    source.snapshot(_SMALL_FILES, has_bar=False)
    if not source.is_adapter:
        return source._replace(repository=None) if has_all_files(source.folder) else source
    if config.name != ADAPTER_CONFIG:
        present = [file.filename for file in source.snapshot(_FULL_WEIGHTS, dry_run=True)]
        command = f"`hf download {repository} --exclude 'adapter_*' --local-dir FOLDER`"
        _refuse_full_weights(present, repository, f"name the folder made by {command}")
    if not (source.folder / ADAPTER_FILE).exists():
        source.snapshot([ADAPTER_FILE])  # Its tensors decide the merged model's shape.
    return source._replace(repository=None)


def _download_config(hub: Any, repository: str, revision: str | None) -> Path:
    """Fetches a model's config and checks it, or else an adapter's."""
    absent = hub.errors.EntryNotFoundError, FileNotFoundError
    try:
        config = Path(hub.hf_hub_download(repository, "config.json", revision=revision))
    except absent:
        with contextlib.suppress(*absent):
            return Path(hub.hf_hub_download(repository, ADAPTER_CONFIG, revision=revision))
        raise
    parse_config(read_json(config))
    return config


def _refuse_full_weights(present: Collection[str], name: str, if_merged: str) -> None:
    """Refuses full weights beside a LoRA adapter: no file says if they include it."""
    require(
        not any(fnmatch.filter(present, pattern) for pattern in _FULL_WEIGHTS),
        f"{name} holds a LoRA adapter beside a full model, whose weights may or may not include "
        f"it. If they do, {if_merged}; if not, {HOW_TO_MERGE}, or move the adapter_* files to a "
        "folder of their own and name that",
    )


@contextlib.contextmanager
def _hub(repository: str) -> Iterator[Any]:
    """Yields the hub's client, and turns its errors into ours."""
    import huggingface_hub.errors

    try:
        yield huggingface_hub
    except DlmjaxError:
        raise
    except huggingface_hub.errors.GatedRepoError as error:
        raise DlmjaxError(
            f"{repository} is gated: accept its terms on the hub, then run `hf auth login`"
        ) from error
    except Exception as error:  # The hub client passes on its HTTP library's own errors.
        require(
            not huggingface_hub.constants.HF_HUB_OFFLINE,
            f"{repository} is not a folder here or wholly in the hub's cache, and HF_HUB_OFFLINE "
            "forbids fetching it",
        )
        raise DlmjaxError(
            f"{repository} is not a folder here, and cannot be fetched from the hub: "
            + one_line(error)
        ) from error
