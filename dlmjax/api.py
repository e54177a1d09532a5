"""`dlmjax.evaluate` and `dlmjax.stitch`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dlmjax import methods
from dlmjax.errors import require, require_choice
from dlmjax.evaluation import grid
from dlmjax.evaluation.execution import Execution
from dlmjax.evaluation.graph import Graph
from dlmjax.evaluation.runner import Models
from dlmjax.evaluation.timing import answer_alone
from dlmjax.grading.code.programs import program_in
from dlmjax.grading.final_answers import last_box
from dlmjax.interrupts import interruptible
from dlmjax.methods.selectors import ScoredStep, Selector, Trace, scored_pool
from dlmjax.methods.setup import Setup
from dlmjax.papers import stitching
from dlmjax.papers.models import choose_models
from dlmjax.papers.released import recognise
from dlmjax.reports.pages import write_report
from dlmjax.reports.result import Result
from dlmjax.runs.records import Answer
from dlmjax.settings import BACKBONE_SAMPLING, Evaluate, Stitch
from dlmjax.tasks.catalogue import task_named
from dlmjax.tasks.linked_sums import LinkedSums
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.task import DataFiles, Task

_EVALUATE_SETTINGS = (
    *("data", "base_data", "limit", "shots", "chat", "seeds", "baseline", "dtype", "batch_size"),
    *("out", "from_run", "keep_records", "shard", "time_limit", "unsafe_no_sandbox"),
    *("sizes", "budget", "calibration_problems", "max_size"),
)
_STITCH_SETTINGS = (
    *("models", "task", "backbone", "prm", "solver", "prompts", "dtype", "batch_size", "seeds"),
    *("samples", "length", "block_length", "delta", *BACKBONE_SAMPLING),
)


def evaluate(
    task: str | Task,
    methods: Mapping[str, methods.Method],
    *,
    stop: str | Collection[str] = (),
    controls: Collection[str] = (),
    **settings: Any,
) -> Result | None:
    """Runs or resumes the methods on a task, and returns their table.

    The settings are the flags of `dlmjax evaluate`, such as `limit`, `data`, `baseline` and `out`.
    A `shard` that is not the last to finish returns None.
    """
    for name in settings:
        require_choice("a setting", name, _EVALUATE_SETTINGS)
    stop = [stop] if isinstance(stop, str) else stop
    experiment = grid.of_methods(Evaluate(**settings), task, methods or {}, stop, controls)
    execution = Execution(experiment, recognise)
    return write_report(execution.folder) if execution.run() else None


@dataclass(frozen=True)
class Stitched:
    """One question's answer, and how stitching got to it."""

    answer: str | None
    """The content of the solver's box, or its program."""
    text: str
    rollouts: list[Answer]
    pool: list[Trace]
    """Each rollout's scored steps; none for one too long for the reward model."""
    evidence: list[ScoredStep]


@interruptible()
def stitch(
    question: str,
    *,
    scorer: Callable[[str, Sequence[str]], Sequence[float]] | None = None,
    selector: Selector | None = None,
    **settings: Any,
) -> Stitched:
    """Answers one question by stitching, with one model in memory at a time."""
    require(isinstance(question, str) and question.strip(), "the question must be a text")
    for name in settings:
        require_choice("a setting", name, _STITCH_SETTINGS)
    is_paper = choose_models(settings.get("models"))[0] == "paper"
    small_task = "linked_sums" if LinkedSums.asked_in(question) else "countdown4"
    settings.setdefault("task", "custom" if is_paper else small_task)
    resolved = stitching.resolve(Stitch(**settings))
    setup = Setup(task_named(str(resolved.task)), DataFiles(), problems=[Problem(question, "")])
    protocol, selected = stitching.Protocol(resolved, setup), list[ScoredStep]()

    def score(problem: Problem, rollout: Answer, steps: Sequence[methods.Step]) -> Sequence[float]:
        return scorer(problem.text, [step.cleaned for step in steps]) if scorer else ()

    def select(pool: Sequence[Trace]) -> Sequence[ScoredStep]:
        selected.extend((selector or methods.Confident(resolved.delta))(pool))
        return selected

    scored = methods.Score(protocol.rollouts(), score) if scorer else None
    node = Graph(setup, str(resolved.dtype)).node(protocol.stitched(select, scored))
    store = answer_alone(node, 0, Models(setup, str(resolved.dtype)), resolved, keeps_models=False)
    rollouts, scored_answers, [solution] = (
        store.answers_of(each, 0, resolved.seeds[0]) for each in node.lineage
    )
    require(solution.finish != "too_long", f"the question exceeds the context of {resolved.solver}")
    stated = program_in(solution.text) if setup.task.is_code else last_box(solution.text)
    evidence = [step for step in selected if (step.trace, step.number) in (solution.evidence or ())]
    return Stitched(stated, solution.text, rollouts, scored_pool(scored_answers), evidence)
