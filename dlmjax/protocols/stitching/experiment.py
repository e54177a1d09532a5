"""Runs the stages in order, with one model in memory at a time unless a method needs several."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dlmjax.files import Json
from dlmjax.protocols import sampling, setup
from dlmjax.protocols.stitching import latency, reuse, stages
from dlmjax.protocols.stitching.grades import current_grades, grade
from dlmjax.protocols.stitching.plan import Plan, make_plan
from dlmjax.protocols.stitching.summary import summarise
from dlmjax.runs.folder import Run
from dlmjax.settings import Stitch
from dlmjax.tasks.code.grading import require_sandbox


def run_stitching(settings: Stitch, earlier: Sequence[Path] = ()) -> tuple[Path, Json | None]:
    """Runs or resumes a shard. Returns the run folder, and the summary once all have finished.

    It takes what it can from the `earlier` runs, as from `settings.from_run`.
    """
    plan = make_plan(settings)
    if plan.task.is_code:
        require_sandbox(settings)
    others = reuse.other_runs(plan, earlier)
    with setup.opened(plan) as run:
        sampling.list_problems(run, [asked.record() for asked in plan.questions])
        for other in others:
            reuse.copy_unchanged(plan, other, run)
        _run_models(plan, run)
        grade(plan, run)
        return setup.conclude(run, partial(_summary_if_complete, plan))


def _summary_if_complete(plan: Plan, run: Run) -> Json | None:
    count, answers = len(plan.questions), plan.answer_draws()
    stages = answers | dict.fromkeys(plan.latency_stages().values(), sampling.SINGLE)
    stages |= {"score": answers["explore"]} if plan.scores_rollouts else {}
    is_graded = sampling.are_graded(current_grades(plan, run), count, answers)
    return summarise(plan, run) if is_graded and sampling.are_recorded(run, count, stages) else None


def _run_models(plan: Plan, run: Run) -> None:
    explorer, prm, solver, draft = plan.explorer, plan.prm, plan.solver, plan.draft

    def release() -> None:
        for role in plan.roles.values():
            role.model.release()

    def make_room() -> None:
        if not plan.settings.latency:
            release()

    latency.time_methods(plan, run)
    if plan.given:
        stages.take_rollouts(plan, run, plan.given)
    if explorer:
        stages.explore(plan, run, explorer)
        make_room()
    if prm and plan.scores_rollouts:
        stages.score(plan, run, prm)
        make_room()
    if solver:
        stages.solve(plan, run, solver)
    if draft and prm and solver:
        stages.speculate(plan, run, draft, prm, solver)
    release()
