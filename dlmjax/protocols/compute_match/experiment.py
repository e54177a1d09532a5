"""Runs the stages in order, with one model in memory at a time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from dlmjax.files import Json
from dlmjax.protocols import sampling, setup
from dlmjax.protocols.compute_match import stages
from dlmjax.protocols.compute_match.calibration import Calibration
from dlmjax.protocols.compute_match.plan import Contender, Plan, make_plan
from dlmjax.protocols.compute_match.summary import summarise
from dlmjax.runs.folder import Run
from dlmjax.runs.stage import Stage
from dlmjax.runtime.model import Model
from dlmjax.settings import ComputeMatch


def compute_match(settings: ComputeMatch) -> tuple[Path, Json | None]:
    """Runs or resumes a shard. Returns the run folder, and the summary once all have finished."""
    plan = make_plan(settings)
    draws = plan.answer_draws()
    with setup.opened(plan) as run:
        sampling.list_problems(run, list(map(vars, plan.problems)))
        _run_models(plan, run)
        stages.guess(run, draws["random"], plan.problems)
        stages.grade(run, draws, plan.problems)
        return setup.conclude(run, partial(_summary_if_complete, plan))


def _summary_if_complete(plan: Plan, run: Run) -> Json | None:
    count, draws = len(plan.problems), plan.answer_draws()
    is_graded = sampling.are_graded(run.stage("grades"), count, draws)
    return summarise(plan, run) if is_graded and sampling.are_recorded(run, count, draws) else None


def _run_models(plan: Plan, run: Run) -> None:
    """The first shard alone calibrates, so that all timings come from one device."""
    is_first = run.shard.number == 0
    calibration = Calibration(Stage(run.folder / "calibration.jsonl")) if is_first else None
    model = setup.OnDemand(plan.diffusion.checkpoint, plan.settings.dtype)
    if calibration:
        calibration.time_single("diffusion", plan.diffusion, model)
    _answer(plan, run, plan.diffusion, model, ("diffusion", "diffusion_pool"))
    model.release()
    model = setup.OnDemand(plan.autoregressive.checkpoint, plan.settings.dtype)
    if calibration:
        calibration.time_single("greedy", plan.autoregressive, model)
        calibration.search_batch(plan.autoregressive, model)
    _answer(plan, run, plan.autoregressive, model, ("ar_greedy", "ar_pool"))
    model.release()


def _answer(
    plan: Plan,
    run: Run,
    contender: Contender,
    model: Callable[[], Model],
    names: tuple[str, str],
) -> None:
    """One greedy answer to each problem, then a pool of samples for each seed."""
    prompts, draws = contender.prompts["test"], plan.answer_draws()
    for name, sampler in zip(names, (contender.greedy, contender.sampled), strict=True):
        sampling.generate(run, name, draws[name], model, prompts, sampler, plan.settings.batch_size)
