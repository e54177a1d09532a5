"""Runs the stages in order, with one model in memory at a time unless a method needs several."""

from pathlib import Path

from dlmjax.files import Json, write_json
from dlmjax.protocols import sampling, setup
from dlmjax.protocols.stitching import reuse, stages
from dlmjax.protocols.stitching.grades import current_grades, grade
from dlmjax.protocols.stitching.plan import Plan, make_plan
from dlmjax.protocols.stitching.summary import summarise
from dlmjax.runs.folder import Run
from dlmjax.settings import Stitch
from dlmjax.tasks.code.grading import require_sandbox


def run_stitching(settings: Stitch) -> tuple[Path, Json | None]:
    """Runs or resumes a shard. Returns the run folder, and the summary once all have finished."""
    plan = make_plan(settings)
    if plan.task.is_code:
        require_sandbox(settings)
    other = reuse.other_run(settings)
    with setup.opened(plan) as run:
        sampling.list_problems(run, [asked.record() for asked in plan.questions])
        if other:
            reuse.copy_unchanged(plan, other, run)
        _run_models(plan, run)
        grade(plan, run)
        with run.whole() as whole:
            if not _is_complete(plan, whole):
                return run.folder, None
            write_json(run.folder / "summary.json", summary := summarise(plan, whole))
    return run.folder, summary


def _is_complete(plan: Plan, run: Run) -> bool:
    count, answers = len(plan.questions), plan.answer_draws()
    others = {"score": answers["explore"]} if plan.scores_rollouts else {}
    others |= {"latency": sampling.SINGLE} if plan.settings.latency else {}
    return sampling.are_graded(current_grades(plan, run), count, answers) and sampling.are_recorded(
        run, count, answers | others
    )


def _run_models(plan: Plan, run: Run) -> None:
    explorer, prm, solver, draft = plan.explorer, plan.prm, plan.solver, plan.draft

    def make_room() -> None:
        for role in () if plan.settings.latency else plan.roles.values():
            role.model.release()

    if plan.settings.latency and explorer and prm and solver:
        stages.time_answers(plan, run, explorer, prm, solver)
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
