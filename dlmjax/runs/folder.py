"""A run folder: its config, its stages, and the locks that let shards share it."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import filelock

from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json, read_json
from dlmjax.runs import encoding, format_1
from dlmjax.runs.provenance import Provenance, differences, merge_provenance
from dlmjax.runs.records import Answer, GradeRecord, ProblemRecord, Record
from dlmjax.runs.stage import Stage
from dlmjax.runs.summary import FORMAT, ModelRecord
from dlmjax.settings import WHOLE_RUN, Shard

CONFIG = "config.json"
PROVENANCE = "provenance.json"
SUMMARY = "summary.json"
EARLIER_SUMMARY = "summary.earlier.json"
OUTCOMES = "outcomes.json"
REPORT = "report.html"
CLUSTER_LOGS = "slurm"


@dataclass(frozen=True, kw_only=True)
class Config:
    format: int = FORMAT
    identity: Json
    """What all the records depend on. It must match to resume."""
    settings: Json = field(default_factory=dict)
    default_sources: dict[str, str] = field(default_factory=dict)
    models: dict[str, ModelRecord] = field(default_factory=dict)
    device: str = ""
    device_count: int = 1
    versions: dict[str, str] = field(default_factory=dict)
    earlier: list[Json] = field(default_factory=list)
    """The values that resuming replaced."""


class Run:
    """One shard's view of a run folder."""

    def __init__(self, folder: Path, shard: Shard = WHOLE_RUN) -> None:
        self.folder, self.shard = folder, shard
        self.config = _read_config(folder)
        self.provenance: dict[str, Provenance] = {}
        """By stage. Format 1 has none."""
        if self.config.format == FORMAT:
            self.provenance = encoding.read(folder / PROVENANCE, dict[str, Provenance])
        self._stages: dict[str, Stage] = {}

    @property
    def problems(self) -> Stage[ProblemRecord]:
        return self.stage("problems", ProblemRecord)

    @property
    def grades(self) -> Stage[GradeRecord]:
        return self.stage("grades", GradeRecord)

    def answers(self, name: str) -> Stage[Answer]:
        return self.stage(name, Answer)

    def stage[Kind: Record](self, name: str, kind: type[Kind]) -> Stage[Kind]:
        if name not in self._stages:
            upgrade = format_1.record_upgrader(name, lambda: self.answers("explore"))
            self._stages[name] = Stage(self.folder / f"{name}.jsonl", kind, self.shard, upgrade)
        return self._stages[name]

    def labelled[Kind: Record](self, label: str, kind: type[Kind]) -> Stage[Kind]:
        """Returns the stage that has this label, whatever its file is called."""
        return self.stage(
            next(n for n, each in self.provenance.items() if each.label == label), kind
        )

    def replace[Kind: Record](self, stage: Stage[Kind], records: Iterable[Kind]) -> None:
        stage.replace(records, _folder_lock(self.folder))

    @contextlib.contextmanager
    def whole(self) -> Iterator["Run"]:
        """Yields all shards' records, to one shard at a time."""
        with _folder_lock(self.folder):
            yield Run(self.folder)


@dataclass(frozen=True)
class Opening:
    """What a run wants of its folder."""

    config: Config
    stages: Mapping[str, Provenance]
    """By the name that each would like to have, inputs first."""
    keeps_records: bool = False
    """Whether records that other code made may stay."""
    format_1_stages: Mapping[str, Provenance] = field(default_factory=dict)
    """What the stages of a folder of format 1 are known to be."""
    owner: Path | None = None
    """For a calibration, the run that it serves. A refusal names that, since the user did."""

    def checked(self, folder: Path, is_shared: bool = False) -> dict[str, Provenance]:
        """Returns the folder's stages with ours, or refuses a folder that holds something else."""
        stored: Mapping[str, Provenance] = {}
        named = self.owner or folder
        if has_run(folder):
            run = Run(folder)
            stored = run.provenance or self.format_1_stages
            # Format 1 knew its problems and models by other digests; its stages vouch for those.
            unlike = format_1.DIGESTS if run.config.format == 1 else ()
            old = {name: run.config.identity[name] for name in run.config.identity.keys() - unlike}
            new = {name: value for name, value in self.config.identity.items() if name in old}
            changes = differences({name: old[name] for name in new}, new)
            require(not changes, f"{named} holds another run: {changes}. Choose another --out")

        def has_records(name: str) -> bool:
            return not Stage(folder / f"{name}.jsonl", Answer).is_empty()

        return merge_provenance(
            named, stored, self.stages, has_records, self.keeps_records, is_shared
        )


def has_run(folder: Path) -> bool:
    """Whether a run has begun in the folder. One that holds other files is refused."""
    names = {path.name for path in folder.glob("[!.]*")} - {CLUSTER_LOGS}
    is_begun = (folder / ".lock").exists() and names <= {PROVENANCE}
    is_ours = not names or is_begun or CONFIG in names
    require(is_ours, f"{folder} holds other files and no run; choose another --out")
    return CONFIG in names


@contextlib.contextmanager
def opened(folder: Path, opening: Opening, shard: Shard = WHOLE_RUN) -> Iterator[Run]:
    """Starts or resumes a run, and holds the shard's lock."""
    opening.checked(folder)  # So that a folder which is refused is not written to.
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        with _folder_lock(folder):
            others = [lock for lock in folder.glob(".lock-*") if _is_held(lock)]
            for lock in others:
                # Shards of another count would work on some of the same problems.
                if lock.name == f".lock-{shard}" or not lock.name.endswith(f"-of-{shard.total}"):
                    which = lock.name.removeprefix(".lock-").replace("-of-", "/")
                    which = "" if which == "0/1" else f" shard {which}"
                    raise DlmjaxError(f"another process is running{which} in {folder}")
            held.enter_context(filelock.FileLock(folder / f".lock-{shard}"))
            encoding.write(folder / PROVENANCE, opening.checked(folder, is_shared=bool(others)))
            encoding.write(folder / CONFIG, _resumed(folder, opening.config))
        yield Run(folder, shard)


def _read_config(folder: Path) -> Config:
    content = read_json(folder / CONFIG)
    is_known = "identity" in content and content.get("format") in (1, FORMAT)
    require(
        is_known,
        f"{folder / CONFIG} is not that of a run of format 1 or {FORMAT}; choose another folder",
    )
    return encoding.read(folder / CONFIG, Config)


def _resumed(folder: Path, config: Config) -> Config:
    """Returns the config, with the stored values that it replaces under `earlier`."""
    if not (folder / CONFIG).exists():
        return config
    stored, new = read_json(folder / CONFIG), encoding.as_json(config)
    replaced = {key: stored.get(key) for key in new if stored.get(key) != new[key]}
    earlier = replaced.pop("earlier", None) or []
    if "settings" in replaced and (summary := folder / SUMMARY).exists():
        # They are not of the run that goes on now.
        summary.replace(folder / EARLIER_SUMMARY)
        (folder / REPORT).unlink(missing_ok=True)
    is_new = replaced and replaced not in earlier
    return replace(config, earlier=[*earlier, replaced] if is_new else earlier)


def _folder_lock(folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder / ".lock")


def _is_held(lock: Path) -> bool:
    try:
        with filelock.FileLock(lock).acquire(blocking=False):
            return False
    except filelock.Timeout:
        return True
