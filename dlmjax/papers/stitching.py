"""The protocol of reward-guided stitching (Miles et al.), as a list of methods."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from dlmjax import methods
from dlmjax.decoding.draws import Draw
from dlmjax.decoding.samplers import Autoregressive, Stop
from dlmjax.errors import require
from dlmjax.evaluation.experiment import Experiment, row_node
from dlmjax.evaluation.graph import Graph
from dlmjax.evaluation.sizes import with_sizes
from dlmjax.files import user_path
from dlmjax.methods.method import Method, UnsuitableError
from dlmjax.methods.prompts import UntrainedError
from dlmjax.methods.sampling import (
    CANVAS_LENGTH,
    DEFAULT_DRAW,
    REASONING_LENGTH,
    Sampling,
)
from dlmjax.methods.schedule_vote import BLOCK_LENGTHS, Schedules
from dlmjax.methods.search import Search, sampler_in_blocks
from dlmjax.methods.selectors import Selector
from dlmjax.methods.setup import Setup
from dlmjax.papers.models import STITCHING, choose_models, full_name
from dlmjax.progress import say
from dlmjax.runtime import devices
from dlmjax.settings import (
    BACKBONE_SAMPLING,
    BEST_SEARCH,
    DEFAULT_METHODS,
    SEARCHES,
    SOLVER_SEARCHES,
    STITCH_ROLES,
    Stitch,
)
from dlmjax.tasks.catalogue import task_named
from dlmjax.tasks.generations import read_rollouts
from dlmjax.tasks.task import DataFiles
from dlmjax.tasks.wording import SMALL_TASK, Template, read_wording

# The small models' default numbers of problems, which take a laptop about two minutes.
_SMALL_LIMITS = {"countdown4": 200, "linked_sums": 60}

_POOLED = {*DEFAULT_METHODS, "solver_vote"} - {"no_evidence", "solver_alone"}
_TREES = {"beam", "dvts", "smc", *SOLVER_SEARCHES}
# The rows that read each of these flags. A stray one is no error, since a run's flags.txt may be
# given again with fewer methods.
_READERS = {
    "samples": _POOLED,
    "temperature": _POOLED,
    "delta": {"above", "stitch", "solver_vote", "repair"},
    "rsd_threshold": {"rsd"},
    "candidates": _TREES,
    "branches": _TREES - {"smc", "ar_smc"},
    "search_temperature": _TREES,
    "schedules": {"schedule_vote"},
    "repair_rounds": {"repair"},
}


def resolve(settings: Stitch) -> Stitch:
    """Fills in the defaults that need no checkpoint."""
    models, _ = choose_models(settings.models)
    task = task_named(settings.task or ("gsm8k" if models == "paper" else SMALL_TASK))
    is_code = models == "paper" and task.is_code
    named = functools.partial(full_name, sets=STITCHING, chosen=models)
    return replace(
        settings,
        models=models,
        task=task.name,
        backbone=named(settings.backbone),
        prm=named(settings.prm or ("acecode" if is_code and task.style == "program" else "prm")),
        solver=named(settings.solver or ("coder" if is_code else "qwen")),
        draft=named(settings.draft),
        dtype=devices.resolve_dtype(settings.dtype),
        # A plan cannot be graded, so on its own the backbone writes the program.
        separate_single=settings.separate_single or task.style == "plan",
    )


class Protocol:
    """Makes each method when it is asked for, so that only the models in use are opened."""

    def __init__(self, settings: Stitch, setup: Setup, given: Method | None = None) -> None:
        self.settings, self.setup, self.given = settings, setup, given
        self.solver, self.prm = str(settings.solver), str(settings.prm)
        path = settings.prompts and user_path(settings.prompts)
        self.wording = read_wording(path, setup.task.wording) if path else None
        self.solver_length = settings.solver_length
        self.rows: dict[str, Callable[[], Method]] = {
            "single": lambda: self.single() if settings.separate_single else self.rollouts(),
            "vote": lambda: methods.Vote(self.rollouts()),
            "prm_best": lambda: methods.Best(self.scored()),
            "prm_vote": lambda: methods.Vote(self.scored(), weighted=True),
            "oracle": lambda: methods.Oracle(self.rollouts()),
            "no_evidence": lambda: methods.NoEvidence(self.solver, prompt=self.solve_prompt()),
            "all_cot": lambda: self.stitched(methods.AllTraces()),
            "best_cot": lambda: self.stitched(methods.BestTrace()),
            "above": lambda: self.stitched(methods.Confident(settings.delta, False)),
            "stitch": self.stitched,
            "solver_alone": self.alone,
            "solver_vote": lambda: methods.Vote(self.solver_pool()),
            "rsd": self.speculated,
            "beam": lambda: self.searched(methods.Beam, branches=settings.branches),
            "dvts": lambda: self.searched(methods.DVTS, branches=settings.branches),
            "smc": lambda: self.searched(methods.SMC),
            "schedule_vote": self.schedule_vote,
            "repair": self.repaired,
            "ar_beam": lambda: self.solver_searched(methods.Beam, branches=settings.branches),
            "ar_dvts": lambda: self.solver_searched(methods.DVTS, branches=settings.branches),
            "ar_smc": lambda: self.solver_searched(methods.SMC),
        }

    @functools.cached_property
    def sampling(self) -> Sampling:
        if self.given:
            raise UnsuitableError("it needs the backbone, which --rollouts replaces")
        settings, prompter = self.settings, self.setup.prompter(self.settings.backbone)
        is_own_block = settings.block_length != Stitch.block_length
        return Sampling(
            length=settings.length or prompter.small_length or CANVAS_LENGTH,
            block_length=settings.block_length if is_own_block else None,
            **{name: getattr(settings, name) for name in BACKBONE_SAMPLING},
        ).resolved(prompter)

    def default_methods(self) -> tuple[str, ...]:
        """Returns the paper's rows, and the best search for small models that write in blocks.

        A search holds three models in memory at once, which a device may not do for large ones.
        """
        if self.given or not self.sampling.block_length:
            return DEFAULT_METHODS
        models = self.settings.backbone, self.prm, self.solver
        are_small = all(self.setup.prompter(model).is_small for model in models)
        return (*DEFAULT_METHODS, BEST_SEARCH) if are_small else DEFAULT_METHODS

    def prompt(self, name: str, model: str) -> str | Template:
        is_refused = self.wording and self.setup.prompter(model).is_small
        require(not is_refused, f"{model} knows only its own prompts, not --prompts")
        return self.wording[name] if self.wording else name

    def solve_prompt(self) -> str | Template:
        return self.prompt("solve", self.solver)

    def rollouts(self) -> Method:
        return self.given or self._explored(self.sampling, self.settings.samples, "explore")

    def single(self) -> Method:
        """Returns one rollout: that of the paper's baseline, or else the first of the pool."""
        sampling = self.sampling.careful() if self.settings.separate_single else self.sampling
        return self._explored(sampling, 1, self._graded_prompt)

    def scored(self) -> Method:
        return methods.Score(self.rollouts(), self.prm, self.prompt("score", self.prm))

    def stitched(self, selector: Selector | None = None, scored: Method | None = None) -> Method:
        selector = selector or methods.Confident(self.settings.delta)
        scored = scored or self.scored()
        return methods.Stitch(scored, self.solver, selector, prompt=self.solve_prompt())

    def alone(self, draw: Draw | None = None) -> methods.SolverAlone:
        small_length = self.setup.prompter(self.solver).small_length
        length = self.solver_length or small_length or REASONING_LENGTH
        sampler = Autoregressive(length=length, draw=draw or Draw())
        return methods.SolverAlone(self.solver, sampler, prompt=self.prompt("alone", self.solver))

    def solver_pool(self) -> Method:
        if self.settings.resizes:
            return replace(self.alone(DEFAULT_DRAW), samples=self.settings.samples)
        if self.given:
            raise UnsuitableError("it needs the cost of --rollouts, which is unknown")
        sampled = vars(self.alone(DEFAULT_DRAW))
        return methods.SolverPool(**sampled, budget=self.stitched(), price=self.alone())

    def speculated(self) -> Method:
        return methods.Speculate(
            *(self.settings.draft, self.prm, self.solver, self.settings.rsd_threshold),
            self.solver_length or REASONING_LENGTH,
            *(self.prompt("alone", self.solver), self.prompt("score", self.prm)),
        )

    def searched(self, search: type[Search], **sizes: Any) -> Method:
        """Returns a tree search. A size of None stands for its default."""
        sampling = replace(self.sampling, temperature=self.settings.search_temperature)
        return search(**self._guided(sampling), **self._tree_sizes(sizes))

    def solver_searched(self, search: type[Search], **sizes: Any) -> Method:
        """Returns the same search over the solver's own steps."""
        alone = self.alone(replace(DEFAULT_DRAW, temperature=self.settings.search_temperature))
        return search(
            self.solver,
            self.prm,
            sampler=alone.sampler,
            prompt=alone.prompt,
            score_prompt=self.prompt("score", self.prm),
            **self._tree_sizes(sizes),
        )

    def schedule_vote(self) -> Method:
        backbone, sampling = self.settings.backbone, replace(self.sampling, temperature=0)
        if (
            sampling.block_length
        ):  # The vote has its own, and the flag's need not divide the canvas.
            sampling = replace(sampling, block_length=BLOCK_LENGTHS[0])
        return methods.ScheduleVote(
            backbone,
            sampler=sampling.sampler(self.setup.prompter(backbone)),
            schedules=self.settings.schedules,
            prompt=self.prompt(self._graded_prompt, backbone),
        )

    def repaired(self) -> Method:
        guided = self._guided(replace(self.sampling.careful(), temperature=0))
        delta, rounds = self.settings.delta, self.settings.repair_rounds
        return methods.Repair(**guided, solver=self.solver, delta=delta, rounds=rounds)

    @property
    def _graded_prompt(self) -> str:
        """The name of the backbone's prompt for an answer that is graded, which a plan is not."""
        return "alone" if self.setup.task.style == "plan" else "explore"

    def _tree_sizes(self, sizes: dict[str, Any]) -> dict[str, Any]:
        given = {name: size for name, size in sizes.items() if size}
        return given | {"candidates": self.settings.candidates}

    def _guided(self, sampling: Sampling) -> dict[str, Any]:
        """Returns the fields that all the searches with a reward model have."""
        backbone = self.settings.backbone
        return {
            "model": backbone,
            "scorer": self.prm,
            "sampler": sampler_in_blocks(sampling, self.setup.prompter(backbone)),
            "prompt": self.prompt(self._graded_prompt, backbone),
            "score_prompt": self.prompt("score", self.prm),
        }

    def _explored(self, sampling: Sampling, samples: int, prompt: str) -> Method:
        backbone = self.settings.backbone
        sampler = sampling.sampler(self.setup.prompter(backbone))
        sampler = replace(sampler, stop=Stop(early=not self.settings.whole_canvas))
        return methods.Sample(backbone, sampler, samples, self.prompt(prompt, backbone))


def experiment(settings: Stitch) -> Experiment:
    """Returns the experiment, having refused bad input before any weights are fetched."""
    settings = resolve(settings)
    protocol = _protocol(settings)
    graph, left_out = Graph(protocol.setup, str(settings.dtype)), {}
    asked = {*settings.methods, *settings.timed * settings.latency}
    if "solver_vote" in asked and not settings.resizes:
        asked |= {"stitch", "solver_alone"}  # They set its budget.
    if settings.budget and settings.methods and settings.spending.amount in protocol.rows:
        asked.add(str(settings.spending.amount))
    unasked = () if settings.methods else protocol.default_methods()
    wanted = [name for name in protocol.rows if name in asked or name in unasked]
    if {*wanted} <= {"no_evidence", "solver_alone", "rsd", *SOLVER_SEARCHES}:
        protocol.solver_length = settings.solver_length or settings.length
    rows = {}
    for name in wanted:
        try:
            rows[name] = row_node(graph, protocol.rows[name]()).method
        except UnsuitableError as error:
            require(settings.rollouts or not isinstance(error, UntrainedError), str(error))
            require(name not in asked, f"--methods cannot have {name}: {error}")
            left_out[name] = str(error)
    require(rows, f"no method can run: {next(iter(left_out.values()), '')}")
    for flag, readers in _READERS.items():
        if getattr(settings, flag) != getattr(Stitch, flag) and not rows.keys() & readers:
            say(f"No row of this run reads --{flag}.")

    nodes = [node for method in rows.values() for node in graph.node(method).lineage]
    kinds = {type(node.method): node.method for node in reversed(nodes)}
    explores = methods.Sample in kinds
    if uses_backbone := explores or any(name in SEARCHES for name in rows):
        # The searches have temperatures of their own.
        resolved = {"length", *BACKBONE_SAMPLING} - (set() if explores else {"temperature"})
        settings = replace(
            settings, **{name: getattr(protocol.sampling, name) for name in resolved}
        )
    settings = replace(settings, methods=tuple(rows), limit=len(protocol.setup.problems))
    inputs = {"explore": protocol.rollouts()} if explores or protocol.given else {}
    inputs |= {"score": kinds[methods.Score]} if methods.Score in kinds else {}
    inputs |= {"solver_vote": protocol.solver_pool()} if "solver_vote" in rows else {}
    inputs |= {"schedule_vote": kinds[Schedules]} if Schedules in kinds else {}
    timed = {**rows, "single": protocol.single()} if settings.latency and explores else rows
    roles = {role: getattr(settings, role) for role in STITCH_ROLES}
    used = {name for node in nodes for name in node.models}
    planned = Experiment(
        name="stitch",
        settings=settings,
        graph=graph,
        rows=rows,
        inputs=inputs,
        timed={name: timed[name] for name in settings.timed * settings.latency},
        baseline="stitch" if "stitch" in rows else None,
        controls=["no_evidence"],
        roles={
            role: name
            for role, name in roles.items()
            if (role != "backbone" or uses_backbone) and (role != "draft" or "rsd" in rows)
        },
        notes=list(_notes(protocol, settings, used, explores, left_out)),
        named_by=[settings.of_experiment(without="is_free"), protocol.wording, protocol.given],
    )
    return with_sizes(planned)


def _protocol(settings: Stitch) -> Protocol:
    task, files = task_named(str(settings.task)), DataFiles(settings.data, settings.base_data)
    require(task.has_steps, f"the answers of {task.name} have no steps to stitch")
    if settings.rollouts:
        problems, groups = zip(
            *read_rollouts(user_path(settings.rollouts), task, files), strict=True
        )
        given = methods.Given.of(groups, are_plans=task.style == "plan")
        return Protocol(settings, Setup(task, files, problems=problems[: settings.limit]), given)
    is_abridged = settings.models == "small" and not settings.data
    limit = settings.limit or (_SMALL_LIMITS.get(task.name) if is_abridged else None)
    return Protocol(settings, Setup(task, files, limit))


def _notes(
    protocol: Protocol, settings: Stitch, models: set[str], explores: bool, left_out: dict[str, str]
) -> Iterator[str]:
    if not {protocol.setup.checkpoint(name).origin for name in models} <= {
        *STITCHING["paper"].values()
    }:
        yield "The models are not named as the paper's, so its figures do not apply to them."
    if isinstance(protocol.given, methods.Given):
        yield f"The rollouts come from {settings.rollouts}; their cost is unknown."
        if not any(each.finish for group in protocol.given.answers.values() for each in group):
            yield "They keep no end tokens, so none can be told to have been cut off."
    elif explores and not settings.whole_canvas:
        yield "Rollouts end with their text; the paper's step counts are for --whole_canvas."
    for reason in dict.fromkeys(left_out.values()):
        yield f"No {', '.join(name for name in left_out if left_out[name] == reason)}: {reason}."
    if "single" in settings.methods and not settings.separate_single:
        yield "single is the mean over the rollouts; the paper's is --separate_single."
    yield "The grader and the prompts' wording differ from the paper's."
