"""Runs an experiment into its folder, with as few models in memory as its methods allow."""

import functools
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from importlib import metadata
from pathlib import Path

import dlmjax
from dlmjax.errors import require
from dlmjax.evaluation.experiment import Experiment
from dlmjax.evaluation.grades import IncompleteError
from dlmjax.evaluation.identity import Description
from dlmjax.evaluation.reuse import Reuse, find_reusable
from dlmjax.evaluation.runner import Models, Runner, model_groups
from dlmjax.evaluation.sizes import first_probes, within_budget
from dlmjax.evaluation.store import Store
from dlmjax.files import digest, user_path, write_text
from dlmjax.interrupts import interruptible
from dlmjax.progress import say
from dlmjax.runs import encoding
from dlmjax.runs.finished import FinishedRun
from dlmjax.runs.folder import (
    CONFIG,
    EARLIER_SUMMARY,
    OUTCOMES,
    SUMMARY,
    Config,
    Opening,
    Run,
    has_run,
    opened,
)
from dlmjax.runs.provenance import Provenance, differences, other_run
from dlmjax.runs.records import ProblemRecord
from dlmjax.runs.summary import AllOutcomes, Summary
from dlmjax.runtime import devices, memory
from dlmjax.settings import Evaluate, Sized
from dlmjax.tasks.verdicts import require_grader

Recogniser = Callable[[Run, Experiment], Mapping[str, Provenance]]
"""Says what the stages of a run of format 1 are."""

_SIZING = ("budget", "calibration_problems", "max_size")


class Execution:
    """An experiment and the folder that it goes into."""

    def __init__(
        self,
        experiment: Experiment,
        recognise: Recogniser,
        earlier: Sequence[Path] = (),
        owner: Path | None = None,
    ) -> None:
        """It takes what it can from the `earlier` runs, as from `from_run`.

        A calibration's `owner` is the run that it serves.
        """
        self.experiment, self.settings = experiment, experiment.settings
        self._recognise, self._earlier, self._owner = recognise, earlier, owner
        self._problems = [
            encoding.decode({"problem": number} | problem.record(), ProblemRecord)
            for number, problem in enumerate(experiment.graph.setup.problems)
        ]

    @property
    def has_all_weights(self) -> bool:
        """Whether the run's identity can be read without a download."""
        return not any(each.source.repository for each in self.experiment.checkpoints.values())

    @functools.cached_property
    def folder(self) -> Path:
        if self.settings.out:
            return user_path(self.settings.out)
        experiment, identity = self.experiment, self.experiment.identity()
        methods = Description().of(experiment.named_by) or [
            (each.key, node.size, {k: v for k, v in each.code.items() if "/" not in k})
            for node in experiment.nodes
            for each in [node.provenance]
        ]
        models = [each.identity for each in experiment.checkpoints.values()]
        task = re.sub(r"[^\w-]+", "-", identity["task"])[:40]
        return Path(
            "runs",
            f"{experiment.name}-{task}-{digest([identity, models, methods, self._budget])[:8]}",
        )

    @property
    def _budget(self) -> str | None:
        """The budget, as long as the methods have not been sized to it."""
        settings, is_matched = self.settings, self.experiment.matched
        return settings.budget if isinstance(settings, Sized) and not is_matched else None

    def require_room(self) -> None:
        for models in self.experiment.resident_models():
            held = [(checkpoint.name, checkpoint.config) for checkpoint in models]
            memory.require_room(held, str(self.settings.dtype))

    def check_folder(self) -> None:
        """Refuses a folder that the run could not go into, as a job on another device sees it."""
        if self._budget:  # The stages are not known before their sizes are.
            opening = replace(self._opening(Reuse({}, {})), stages={})
        else:
            opening = self._opening(self._reuse())
        if self.settings.slurm:
            opening.config.identity.pop("device", None)
        opening.checked(self.folder)
        if self._budget:
            self._require_same_budget()
            self._calibration(first_probes(self.experiment)).check_folder()

    @interruptible()
    def run(self) -> bool:
        """Runs or resumes a shard. Returns whether all shards are done, and the summary written."""
        experiment, settings, setup = self.experiment, self.settings, self.experiment.graph.setup
        require_grader(setup.task, settings)
        # A finished run opens on a machine that could not hold its models.
        if not (self.has_all_weights and (self.folder / SUMMARY).exists()):
            self.require_room()
        if self._budget:
            self.check_folder()  # Calibrating takes long.
            self.experiment = experiment = within_budget(experiment, self._calibrate)
        reuse, share = self._reuse(), settings.share
        with opened(self.folder, self._opening(reuse), share) as run:
            if flags := settings.flags():
                write_text(self.folder / "flags.txt", "".join(f"{flag}\n" for flag in flags))
            owned, listed = share.problems(len(self._problems)), set(run.problems)
            require(listed <= set(self._problems), self._other_problems)
            run.problems.append(self._problems[p] for p in owned if self._problems[p] not in listed)
            store = Store(experiment.graph, owned, settings.seeds, settings, run, reuse.answers)
            self._run_models(run, store)
            run.replace(run.grades, store.verdicts.grade(experiment.nodes))
            with run.whole() as whole:
                return self._conclude(whole)

    def _require_same_budget(self) -> None:
        stored = Run(self.folder).config.settings if has_run(self.folder) else {}
        if stored.get("budget"):
            old, new = ({n: each[n] for n in _SIZING} for each in (stored, vars(self.settings)))
            if old != new:
                raise other_run(self.folder, differences(old, new))

    def _calibrate(self, probes: Experiment) -> Summary:
        calibration = self._calibration(probes)
        calibration.run()
        return FinishedRun(calibration.folder).summary

    def _calibration(self, probes: Experiment) -> "Execution":
        """Returns the run of a budget's probes, in a folder beside ours. Each shard has its own."""
        settings, share = self.settings, self.settings.share
        assert isinstance(settings, Sized)

        def beside(folder: Path) -> Path:
            return Path(f"{folder.resolve()}-calibration" + f"-{share}" * (share.total > 1))

        theirs = [beside(each.folder) for each in self._others()]
        earlier = [folder for folder in theirs if (folder / CONFIG).exists()]
        if settings.spending.unit == "seconds":  # Their times may be of another device.
            earlier = []
        shared = "task", "dtype", "batch_size", "time_limit", "unsafe_no_sandbox", "keep_records"
        own = Evaluate(
            **{name: getattr(settings, name) for name in shared},
            seeds=settings.seeds[:1],
            out=str(beside(self.folder)),
        )
        return Execution(replace(probes, settings=own), self._recognise, earlier, self.folder)

    def _run_models(self, run: Run, store: Store) -> None:
        experiment = self.experiment
        models = Models(experiment.graph.setup, str(self.settings.dtype))
        experiment.measure(run, models, None)
        for group in model_groups(experiment.nodes):
            models.keep_only(list(models.loaded) if experiment.timed else group[0].models)
            experiment.measure(run, models, group)
            Runner(store, models, self.settings.batch_size).run(group)
        models.keep_only()

    def _conclude(self, whole: Run) -> bool:
        experiment, settings = self.experiment, self.settings
        store = Store(experiment.graph, range(len(self._problems)), settings.seeds, settings, whole)
        store.verdicts.take(experiment.nodes, whole.grades)
        try:
            summary, outcomes = experiment.summarise(whole, store)
        except IncompleteError:
            return False
        # Rows that need no records of their own, or a new grader, change a table at once.
        if (path := self.folder / SUMMARY).exists() and path.read_bytes().strip() != encoding.dumps(
            summary, 2
        ).encode():
            path.replace(self.folder / EARLIER_SUMMARY)
        encoding.write(self.folder / OUTCOMES, AllOutcomes(outcomes), indent=None)
        encoding.write(self.folder / SUMMARY, summary)
        return True

    @property
    def _other_problems(self) -> str:
        return f"{self.folder} holds a run of other problems; choose another --out"

    def _others(self) -> list[Run]:
        """Opens the runs that may have answers to reuse."""
        named = [user_path(self.settings.from_run)] if self.settings.from_run else []
        return [Run(folder, self.settings.share) for folder in (*named, *self._earlier)]

    def _reuse(self) -> Reuse:
        others = self._others()
        for other in others:
            other.provenance = dict(other.provenance or self._recognise(other, self.experiment))
        reuse = find_reusable(self.experiment, self._problems, others)
        if self.settings.from_run and not reuse.answers:
            named = others[0].folder
            say(f"Nothing in {named} has the same problems, models and settings as this run.")
        return reuse

    def _opening(self, reuse: Reuse) -> Opening:
        experiment, settings = self.experiment, self.settings
        stages = {
            name: functools.reduce(Provenance.keeping, reuse.provenance.get(each.key, ()), each)
            for name, each in experiment.stages().items()
        }
        released: Mapping[str, Provenance] = {}
        if has_run(self.folder) and (run := Run(self.folder)).config.format == 1:
            require(set(run.problems) <= set(self._problems), self._other_problems)
            released = self._recognise(run, experiment)
        sources = {field.name: field.metadata["source"] for field in fields(settings)}
        libraries = {name: metadata.version(name) for name in ("jax", "flax", "tokenizers")}
        config = Config(
            identity=experiment.identity(),
            settings=settings.of_experiment(),
            default_sources={name: source for name, source in sources.items() if source},
            models=experiment.models(),
            device=devices.name(),
            device_count=devices.count(),
            versions={"dlmjax": dlmjax.__version__, "python": platform.python_version()}
            | libraries,
        )
        return Opening(config, stages, settings.keep_records, released, self._owner)
