"""The runs behind exhibits. Cells with the same settings share a run, and runs share stages."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from dlmjax.checkpoints.checkpoint import open_checkpoint
from dlmjax.errors import require, require_choice, require_count
from dlmjax.evaluation.execution import Execution
from dlmjax.files import Json, user_path
from dlmjax.papers import compute_matching, stitching
from dlmjax.papers.exhibit import Exhibit, Row, Settings
from dlmjax.papers.released import recognise
from dlmjax.progress import say
from dlmjax.reports.pages import write_report
from dlmjax.runs.folder import REPORT, Run, has_run
from dlmjax.runs.summary import Summary
from dlmjax.settings import STITCH_ROLES, ComputeMatch, Stitch, flag_value

# How the stitching paper counts steps and makes its baseline.
_AS_IN_THE_PAPER = {"whole_canvas": True, "separate_single": True}
_ROLES = ("ar_model", "diffusion_model", *STITCH_ROLES)

Experiment = ComputeMatch | Stitch


class Sweep:
    def __init__(
        self,
        exhibits: Iterable[Exhibit],
        folder: Path,
        shared: Settings,
        data: Mapping[str, str],
        stand_ins: Mapping[str, str],
    ) -> None:
        """Every run takes those of the `shared` settings that it has.

        `data` has a file for a task, and `stand_ins` a checkpoint for a hub id.
        """
        self._folder, self._shared, self._data = folder / "runs", shared, data
        self.limit: int | None = shared.get("limit")
        if self.limit is not None:
            require_count("limit", self.limit)
        self._summaries: dict[str, Summary | None] = {}
        self._as_published: dict[str, Experiment] = {}
        methods = defaultdict(set)
        for exhibit in exhibits:
            for name, row, column in self._cells(exhibit):
                self._as_published[name] = self._settings(exhibit, name, {**column, **row.settings})
                methods[name].add(str(row.method).partition(" ")[0])  # Less any size or budget
        _check_data(data, self._as_published.values())
        self._unlike = _unlike_the_published(stand_ins, self._as_published.values())
        self.runs = {
            name: _with_stand_ins(_with_methods(settings, methods[name]), stand_ins)
            for name, settings in self._as_published.items()
        }

    def run(self, exhibit: Exhibit) -> bool:
        """Runs or resumes what the exhibit needs, and says whether every shard has done so."""
        names = dict.fromkeys(name for name, _, _ in self._cells(exhibit))
        # The largest pool of rollouts comes first, and the others are parts of it.
        for name in sorted(names, key=lambda name: -getattr(self.runs[name], "samples", 0)):
            if name not in self._summaries:
                self._summaries[name] = self._run(name)
        return all(self._summaries[name] for name in names)

    def summary(self, exhibit: Exhibit, row: Row, column: Settings) -> Summary:
        summary = self._summaries[_name(exhibit, {**column, **row.settings})]
        assert summary
        return summary

    def model_names(self, exhibit: Exhibit, row: Row, column: Settings) -> dict[str, str]:
        settings = self._as_published[_name(exhibit, {**column, **row.settings})]
        return {
            role: "a stand-in for " * (name in self._unlike) + name.rpartition("/")[2]
            for role, name in _models(settings).items()
        }

    def _cells(self, exhibit: Exhibit) -> list[tuple[str, Row, Settings]]:
        return [
            (_name(exhibit, {**column, **row.settings}), row, column)
            for column in exhibit.columns.values()
            for row in exhibit.rows
            if row.method
        ]

    def _settings(self, exhibit: Exhibit, name: str, own: Settings) -> Experiment:
        task = own["task"]
        given: Json = {**self._shared, **_AS_IN_THE_PAPER, **own, "out": str(self._folder / name)}
        given["limit"] = min(filter(None, (own.get("limit"), self.limit)), default=None)
        given["data"] = self._data.get(task)
        given["base_data"] = self._data.get("humaneval") if task == "humanevalplus" else None
        taken = {each.name for each in fields(exhibit.experiment)}
        settings = exhibit.experiment(**{key: given[key] for key in given.keys() & taken})
        return _protocol(settings).resolve(settings)

    def _run(self, name: str) -> Summary | None:
        settings = self.runs[name]
        say(f"Run {len(self._summaries) + 1} of {len(self.runs)}: {name}")
        earlier = sorted(self._folder.glob(f"stitch-{settings.task}*/config.json"))
        others = [config.parent for config in earlier if config.parent.name != name]
        execution = Execution(_protocol(settings).experiment(settings), recognise, others)
        if not execution.run():
            return None
        summary = write_report(execution.folder).run.summary
        say(f"Report: {execution.folder / REPORT}")
        return summary


def _protocol(settings: Experiment) -> Any:
    return stitching if isinstance(settings, Stitch) else compute_matching


def _check_data(data: Mapping[str, str], runs: Iterable[Experiment]) -> None:
    """Checks the files now, since the run that reads one may be hours away."""
    tasks = {str(settings.task) for settings in runs}
    tasks |= {"humaneval"} if "humanevalplus" in tasks else set()
    for task, file in data.items():
        require_choice("here the task of --data", task, sorted(tasks))
        require(user_path(file).is_file(), f"cannot read {file}: it is not a file")


def _unlike_the_published(stand_ins: Mapping[str, str], runs: Iterable[Experiment]) -> set[str]:
    """Returns the replaced models whose checkpoint is not known to be a conversion of them."""
    used = sorted({name for settings in runs for name in _models(settings).values()})
    for name in stand_ins:
        require_choice("here the model to replace", name, used)
    return {name for name, source in stand_ins.items() if open_checkpoint(source).origin != name}


def _name(exhibit: Exhibit, settings: Settings) -> str:
    kind = "stitch" if exhibit.experiment is Stitch else "match"
    changed = (
        f"{name}={flag_value(value)}"
        for name, value in sorted(settings.items())
        if name != "task" and value != _AS_IN_THE_PAPER.get(name, getattr(exhibit.experiment, name))
    )
    return "-".join([kind, settings["task"], *changed])


def _with_methods(settings: Experiment, wanted: set[Any]) -> Experiment:
    """Returns the settings with these methods, and those that the run has had before."""
    if not isinstance(settings, Stitch):
        return settings
    if has_run(folder := Path(str(settings.out))):
        wanted = wanted.union(Run(folder).config.settings.get("methods", ()))
    methods = tuple(sorted(wanted))
    return replace(settings, methods=methods, timed=methods if settings.latency else Stitch.timed)


def _models(settings: Experiment) -> dict[str, str]:
    return {role: getattr(settings, role) for role in _ROLES if hasattr(settings, role)}


def _with_stand_ins(settings: Experiment, stand_ins: Mapping[str, str]) -> Experiment:
    models: Json = {role: stand_ins.get(name, name) for role, name in _models(settings).items()}
    return replace(settings, **models)
