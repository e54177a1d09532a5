"""A run folder: its config, its stages, and the locks that let shards share it."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json, read_json, write_json
from dlmjax.runs.stage import Stage
from dlmjax.settings import WHOLE_RUN, Shard

FORMAT = 1
SUMMARY = "summary.json"
OUTCOMES = "outcomes.json"
REPORT = "report.html"
CLUSTER_LOGS = "slurm"


class Run:
    """One shard's view of the folder."""

    def __init__(self, folder: Path, config: Json, shard: Shard = WHOLE_RUN) -> None:
        self.folder = folder
        self.config = config
        self.shard = shard
        self._stages: dict[str, Stage] = {}

    def stage(self, name: str) -> Stage:
        if name not in self._stages:
            self._stages[name] = Stage(self.folder / f"{name}.jsonl", self.shard)
        return self._stages[name]

    def replace(self, stage: str, records: Iterable[Json]) -> None:
        self.stage(stage).replace(records, _folder_lock(self.folder))

    def problems(self, count: int) -> range:
        return range(self.shard.number, count, self.shard.total)

    @contextlib.contextmanager
    def whole(self) -> Iterator["Run"]:
        """All shards' records, for one shard at a time."""
        with _folder_lock(self.folder):
            yield Run(self.folder, read_json(self.folder / "config.json"))


def require_usable(folder: Path, identity: Json) -> None:
    """Refuses a folder that holds other files, or a run that differs from this one."""
    others = {path.name for path in folder.glob("[!.]*")} - {CLUSTER_LOGS}
    is_ours = not others or "config.json" in others
    require(is_ours, f"{folder} holds other files and no run; choose another --out")
    if "config.json" in others:
        _require_same(folder, read_json(folder / "config.json"), json.loads(json.dumps(identity)))


@contextlib.contextmanager
def open_run(
    folder: Path, identity: Json, details: Json, shard: Shard = WHOLE_RUN
) -> Iterator[Run]:
    """Starts or resumes a run, and holds the shard's lock.

    `identity` is all that the records depend on, and must match on resuming. `details` may
    change, and the config keeps their earlier values.
    """
    require_usable(folder, identity)
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        with _folder_lock(folder):
            held.enter_context(_claim(folder, folder / f".lock-{shard}"))
            # Shards of another count would work on some of the same problems.
            for other in folder.glob(".lock-*"):
                if not other.name.endswith(f"-of-{shard.total}"):
                    _claim(folder, other).lock.release()
            config = _updated_config(folder, identity, details)
            write_json(folder / "config.json", config)
        yield Run(folder, config, shard)


def _folder_lock(folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder / ".lock")


def _claim(folder: Path, lock: Path) -> filelock.AcquireReturnProxy:
    try:
        return filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout as error:
        shard = lock.name.removeprefix(".lock-").replace("-of-", "/")
        which = "" if shard == "0/1" else f" shard {shard}"
        raise DlmjaxError(f"another process is running{which} in {folder}") from error


def _updated_config(folder: Path, identity: Json, details: Json) -> Json:
    config = json.loads(json.dumps({"format": FORMAT, "identity": identity, **details}))
    if not (folder / "config.json").exists():
        return config | {"earlier": []}
    stored = read_json(folder / "config.json")
    _require_same(folder, stored, config["identity"])
    replaced = {key: stored.get(key) for key in details if stored.get(key) != config[key]}
    if "settings" in replaced and (summary := folder / SUMMARY).exists():
        # They are not of the run that goes on now.
        summary.replace(folder / "summary.earlier.json")
        (folder / REPORT).unlink(missing_ok=True)
    earlier = stored.get("earlier", [])
    return config | {
        "identity": stored["identity"] | config["identity"],
        "earlier": [*earlier, replaced] if replaced and replaced not in earlier else earlier,
    }


def _require_same(folder: Path, stored: Json, new: Json) -> None:
    require(
        stored.get("format") == FORMAT and "identity" in stored,
        f"{folder} is not a run folder of format {FORMAT}; choose another --out",
    )
    old = stored["identity"]
    changes = [
        f"{key} was {json.dumps(old[key])} and is now {json.dumps(new[key])}"
        for key in new
        if key in old and old[key] != new[key]
    ]
    require(
        not changes, f"{folder} holds another run: {'; '.join(changes[:3])}. Choose another --out"
    )
