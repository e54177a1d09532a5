"""Resolves settings into questions, methods and models, refusing bad input before weights load."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from dlmjax.checkpoints.checkpoint import Checkpoint
from dlmjax.decoding.samplers import Autoregressive
from dlmjax.errors import require
from dlmjax.files import Json, digest, user_path
from dlmjax.protocols import sampling, setup
from dlmjax.protocols.stitching import methods as kinds
from dlmjax.protocols.stitching.explorer import Explorer
from dlmjax.protocols.stitching.roles import RewardModel, Role, Solver, Writer, resolve
from dlmjax.protocols.stitching.selection import selectors
from dlmjax.runtime.model import checked_ids
from dlmjax.settings import EXPLORING, SEEDLESS, Stitch
from dlmjax.tasks.generations import read_groups
from dlmjax.tasks.questions import QUESTION_TASKS, DataFiles, Question, QuestionTask

_SMALL_LIMIT = 200


@dataclass(frozen=True)
class Plan:
    settings: Stitch
    """With every default resolved."""
    task: QuestionTask
    questions: list[Question]
    given: list[list[str]] | None
    """Each question's traces, if they were made elsewhere."""
    explorer: Explorer | None
    prm: RewardModel | None
    solver: Solver | None
    draft: Writer | None

    @property
    def roles(self) -> dict[str, Role]:
        roles = {
            "backbone": self.explorer,
            "prm": self.prm,
            "solver": self.solver,
            "draft": self.draft,
        }
        return {name: role for name, role in roles.items() if role is not None}

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        return {name: role.checkpoint for name, role in self.roles.items()}

    @property
    def resident_together(self) -> Sequence[str]:
        if self.settings.latency:
            return list(self.roles)
        return ("draft", "prm", "solver") if self.draft else ()

    @property
    def has_rollouts(self) -> bool:
        return bool(kinds.FROM_ROLLOUTS.intersection(self.settings.methods) - self._own_stages())

    @property
    def scores_rollouts(self) -> bool:
        return not kinds.SCORED.isdisjoint(self.settings.methods)

    @cached_property
    def alone_sampler(self) -> Autoregressive:
        """The solver's, when it reasons for itself: as long as the longest question allows."""
        assert self.solver
        prompts = map(self.solver.prompter.alone, self.questions)
        return self.solver.alone_sampler(max(map(len, prompts)))

    def answer_draws(self) -> dict[str, sampling.Draws]:
        """The stages that hold answers, each with draws that every problem must have in it."""
        settings = self.settings
        one_a_seed = sampling.pool(settings.seeds, 1)
        stages = {}
        if self.has_rollouts:
            stages["explore"] = sampling.pool(settings.seeds, 1 if self.given else settings.samples)
        for name in settings.methods:
            if name in self._own_stages() or name in selectors(0):
                stages[name] = sampling.SINGLE if name in SEEDLESS else one_a_seed
        return stages

    def latency_stages(self) -> dict[str, str]:
        """By the method that each one times."""
        methods = self.settings.timed if self.settings.latency else ()
        return {each: "latency" if each == "stitch" else f"latency_{each}" for each in methods}

    def models(self) -> dict[str, Json]:
        return {name: setup.describe(checkpoint) for name, checkpoint in self.checkpoints.items()}

    def details(self) -> Json:
        return {"models": self.models(), "stage_keys": self.stage_keys()}

    def identity(self) -> Json:
        """More methods only add stages."""
        left_out = () if self.explorer or self.given else EXPLORING
        settings = self.settings.identifying()
        return {
            "experiment": "stitch",
            **{name: value for name, value in settings.items() if name not in left_out},
            **({"rsd_threshold": self.settings.rsd_threshold} if self.draft else {}),
            "data": digest([[asked.identity() for asked in self.questions], self.given]),
            **{name: self._role_identity(name) for name in self.roles},
        }

    def stage_keys(self) -> dict[str, str]:
        """A digest of what each stage depends on; another run's stage with the same is reusable."""
        whole = self.identity()
        later = {"delta", "prm", "solver", "draft", "rsd_threshold"}
        explore = {key: whole[key] for key in whole.keys() - later}
        keys: Json = {"explore": explore} if self.has_rollouts else {}
        if "single" in self._own_stages():
            keys["single"] = explore
        if self.scores_rollouts:
            keys["score"] = [explore, whole["prm"]]
        if self.solver:
            alone = [whole["data"], whole["dtype"], whole["solver"]]
            keys |= {"no_evidence": alone, "solver_alone": alone}
        if self.solver and self.scores_rollouts:
            for method, selector in selectors(self.settings.delta).items():
                keys[method] = [keys["score"], whole["solver"], selector]
        if self.draft:
            keys["rsd"] = [alone, whole["prm"], whole["draft"], whole["rsd_threshold"]]
        return {stage: digest(key) for stage, key in keys.items()}

    def _own_stages(self) -> set[str]:
        """The methods that need no rollouts."""
        separate = {"single"} if self.settings.separate_single else set()
        return (kinds.ALONE | separate).intersection(self.settings.methods)

    def _role_identity(self, name: str) -> Json:
        role = self.roles[name]
        read = {
            "backbone": ("explore", "alone") if self.task.style == "plan" else ("explore",),
            "prm": ("score",),
            "solver": ("solve", "alone"),
            "draft": ("alone",),
        }[name]
        wording = {k: v for k, v in asdict(role.prompter.wording).items() if k.startswith(read)}
        # A prompt's ids stand for the tokenizer and its chat template.
        prompts = digest([wording, role.prompter.ids(self.questions[0].text, "")])
        return setup.model_identity(role.checkpoint) | {"prompts": prompts}


def make_plan(settings: Stitch) -> Plan:
    settings = resolve(settings)
    task, files = QUESTION_TASKS[str(settings.task)], DataFiles(settings.data, settings.base_data)
    methods = kinds.chosen(settings, task)
    settings = replace(
        settings, methods=methods, separate_single=settings.separate_single or task.style == "plan"
    )
    given = explorer = None
    if settings.rollouts:
        for name in EXPLORING:
            is_default = getattr(settings, name) == getattr(Stitch, name)
            require(is_default, f"--{name} sets how rollouts are made, so not with --rollouts")
    elif not kinds.FROM_ROLLOUTS.isdisjoint(methods):
        explorer = Explorer(settings)
        settings = explorer.settings
    prm = RewardModel(settings) if (kinds.SCORED | {"rsd"}).intersection(methods) else None
    solver = Solver(settings) if kinds.SOLVED.intersection(methods) else None
    draft = Writer(settings.draft, settings) if "rsd" in methods else None
    if settings.rollouts:
        groups = read_groups(user_path(settings.rollouts), task, files)[: settings.limit]
        questions, given = [asked for asked, _ in groups], [traces for _, traces in groups]
    else:
        is_abridged = (
            settings.task == kinds.SMALL_TASK and settings.models == "small" and not settings.data
        )
        questions = task.questions(files, settings.limit or (_SMALL_LIMIT if is_abridged else None))
    if explorer:
        for number, ids in enumerate(map(explorer.prompter.explore, questions)):
            name = f"problem {number}"
            checked_ids(ids, explorer.sampler.length, explorer.config, settings.backbone, name)
    settings = replace(settings, limit=len(questions))
    plan = Plan(settings, task, questions, given, explorer, prm, solver, draft)
    if {"solver_alone", "rsd"}.intersection(methods):
        _ = plan.alone_sampler  # It refuses a question that leaves no room.
    return plan
