"""Resolves settings into questions, methods and models, refusing bad input before weights load."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from dlmjax.errors import require, require_choice
from dlmjax.files import Json
from dlmjax.protocols import setup
from dlmjax.protocols.stitching.roles import Explorer, RewardModel, Role, Solver, resolve
from dlmjax.protocols.stitching.selection import selectors
from dlmjax.runtime.model import checked_ids
from dlmjax.settings import STITCH_METHODS, STITCH_MODELS, Stitch
from dlmjax.tasks.generations import read_groups
from dlmjax.tasks.questions import QUESTION_TASKS, Question

MODEL_FREE = ("single", "vote", "oracle")
_SCORED = {"prm_best", "prm_vote", *selectors(0)}
_SOLVED = {"no_evidence", "solver_alone", "solver_vote", *selectors(0)}
# These add or move records, or name things that are identified by what they hold.
_FREE = {"methods", "latency", "batch_size", "from_run", "out"}
_FREE |= {"models", "backbone", "prm", "solver", "data", "rollouts", "prompts"}
_SMALL_TASK = "countdown4"
_SMALL_LIMIT = 200


@dataclass(frozen=True)
class Plan:
    settings: Stitch
    """With every default resolved."""
    questions: list[Question]
    given: list[list[str]] | None
    """Each question's traces, if they were made elsewhere."""
    explorer: Explorer | None
    prm: RewardModel | None
    solver: Solver | None

    @property
    def roles(self) -> dict[str, Role]:
        roles = {"backbone": self.explorer, "prm": self.prm, "solver": self.solver}
        return {name: role for name, role in roles.items() if role is not None}

    def models(self) -> dict[str, Json]:
        return {name: setup.describe(role.checkpoint) for name, role in self.roles.items()}

    def identity(self) -> Json:
        """All that the records depend on. More methods only add stages."""
        return {
            "experiment": "stitch",
            **{name: value for name, value in asdict(self.settings).items() if name not in _FREE},
            "data": setup.digest([self.questions, self.given]),
            **{name: self._role_identity(name) for name in self.roles},
        }

    def stage_keys(self) -> dict[str, str]:
        """A digest of what each stage depends on; another run's stage with the same is reusable."""
        whole = self.identity()
        explore = {key: whole[key] for key in whole.keys() - {"delta", "prm", "solver"}}
        keys: Json = {"explore": explore}
        if self.prm:
            keys["score"] = [explore, whole["prm"]]
        if self.solver:
            alone = [whole["data"], whole["dtype"], whole["solver"]]
            keys |= {"no_evidence": alone, "solver_alone": alone}
        if self.prm and self.solver:
            for method, selector in selectors(self.settings.delta).items():
                keys[method] = [keys["score"], whole["solver"], selector]
        return {stage: setup.digest(key) for stage, key in keys.items()}

    def _role_identity(self, name: str) -> Json:
        role = self.roles[name]
        prefix = {"backbone": ("explore",), "prm": ("score",), "solver": ("solve", "alone")}[name]
        wording = {k: v for k, v in asdict(role.prompter.wording).items() if k.startswith(prefix)}
        # A prompt's ids stand for the tokenizer and its chat template.
        prompts = setup.digest([wording, role.prompter.ids(self.questions[0].text, "")])
        return setup.model_identity(role.checkpoint) | {"prompts": prompts}


def make_plan(settings: Stitch) -> Plan:
    settings = resolve(settings)
    require_choice("task", settings.task, QUESTION_TASKS)
    task = QUESTION_TASKS[str(settings.task)]
    data = Path(settings.data).expanduser() if settings.data else None
    methods = _methods(settings)
    given = None
    if settings.rollouts:
        require(not settings.latency, "--latency times the backbone, so it cannot take --rollouts")
        require(
            "solver_vote" not in methods,
            "solver_vote needs the cost of --rollouts, which is unknown",
        )
        for name in ("samples", "length", "temperature", "threshold", "cache"):
            is_default = getattr(settings, name) == getattr(Stitch(), name)
            require(is_default, f"--{name} sets how rollouts are made, so not with --rollouts")
        groups = read_groups(Path(settings.rollouts).expanduser(), task, data)[: settings.limit]
        questions, given = [asked for asked, _ in groups], [traces for _, traces in groups]
    explorer = None if settings.rollouts else Explorer(settings)
    prm = RewardModel(settings) if _SCORED.intersection(methods) else None
    solver = Solver(settings) if _SOLVED.intersection(methods) else None
    if explorer is not None:
        settings = explorer.settings
        is_abridged = settings.models == "small" and data is None
        questions = task.questions(data, settings.limit or (_SMALL_LIMIT if is_abridged else None))
        for ids in map(explorer.prompter.explore, questions):
            checked_ids(ids, explorer.sampler.length, explorer.config, settings.backbone)
    if solver is not None and "solver_alone" in methods:
        solver.alone_sampler(max(len(solver.prompter.alone(asked)) for asked in questions))
    settings = replace(settings, limit=len(questions), methods=tuple(methods))
    return Plan(settings, questions, given, explorer, prm, solver)


def _methods(settings: Stitch) -> Sequence[str]:
    if not settings.methods:
        small = STITCH_MODELS["small"].values()
        has_no_models = settings.task != _SMALL_TASK and settings.prm in small
        if settings.rollouts and has_no_models:
            return MODEL_FREE
        return [method for method in STITCH_METHODS if method != "solver_vote"]
    wanted = set(settings.methods)
    if settings.latency or "solver_vote" in wanted:
        wanted.add("stitch")
    if "solver_vote" in wanted:  # Its budget comes from these two.
        wanted.add("solver_alone")
    return [method for method in STITCH_METHODS if method in wanted]
