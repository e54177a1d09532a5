"""Finds the folder that a bundled name, a path or a hub id stands for."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from dlmjax.checkpoints.hub_config import parse_config
from dlmjax.checkpoints.hub_weights import INDEX_FILE
from dlmjax.checkpoints.tokenizer import TOKENIZER_FILES
from dlmjax.errors import DlmjaxError, require
from dlmjax.files import read_json

BUNDLED = Path(__file__).parent.parent / "bundled"

_HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(@(?P<revision>[\w./-]+))?")
_HUB_FILES = ["generation_config.json", "model*.safetensors", INDEX_FILE, *TOKENIZER_FILES]


class Source(NamedTuple):
    folder: Path
    revision: str | None
    """The hub's commit, where there is one."""


def locate(source: str | os.PathLike[str]) -> Source:
    """A hub id may end in `@revision`. A folder of the same name wins over the hub."""
    name = os.fspath(source)
    bundled = sorted(path.name for path in BUNDLED.iterdir() if path.is_dir())
    if name in bundled:
        return Source(BUNDLED / name, None)
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        is_snapshot = folder.resolve().parent.name == "snapshots"
        return Source(folder, folder.resolve().name if is_snapshot else None)
    require(not folder.is_file(), f"{name} is a file; name the checkpoint's folder")
    hub_id = _HUB_ID.fullmatch(name)
    if hub_id is None:
        raise DlmjaxError(
            f"no model {name!r}: it is not a folder, a hub id or one of {', '.join(bundled)}"
        )
    return _download(**hub_id.groupdict())


def _download(repository: str, revision: str | None) -> Source:
    import huggingface_hub

    try:
        config = Path(huggingface_hub.hf_hub_download(repository, "config.json", revision=revision))
        parse_config(read_json(config))  # Refuse before fetching gigabytes.
        commit = config.parent.name
        folder = huggingface_hub.snapshot_download(
            repository, revision=commit, allow_patterns=_HUB_FILES
        )
    except DlmjaxError:
        raise
    except Exception as error:  # The hub client passes on its HTTP library's own errors.
        reason = " ".join(str(error).split())
        raise DlmjaxError(
            f"{repository} is not a folder here, and cannot be fetched from the hub: {reason}"
        ) from error
    return Source(Path(folder), commit)
