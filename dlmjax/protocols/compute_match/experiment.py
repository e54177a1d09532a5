"""Runs the stages in order, with one model in memory at a time."""

from collections.abc import Callable
from pathlib import Path

from dlmjax.files import Json, write_json
from dlmjax.protocols import sampling, setup
from dlmjax.protocols.compute_match import stages
from dlmjax.protocols.compute_match.budgets import Budget
from dlmjax.protocols.compute_match.calibration import Calibration
from dlmjax.protocols.compute_match.plan import Contender, Plan, make_plan
from dlmjax.protocols.compute_match.summary import summarise
from dlmjax.runs.folder import Run, open_run
from dlmjax.runtime.model import Model
from dlmjax.settings import ComputeMatch

_ANSWER_STAGES = ("diffusion", "diffusion_pool", "ar_greedy", "ar_pool", "random")


def compute_match(settings: ComputeMatch) -> tuple[Path, Json]:
    """Runs or resumes the experiment, and returns its run folder and summary."""
    plan = make_plan(settings)
    identity = plan.identity()
    folder = setup.run_folder(settings.out, settings.task, identity)
    with open_run(folder, identity, setup.run_details(plan.settings, plan.models())) as run:
        sampling.list_problems(run, list(map(vars, plan.problems)))
        calibration = Calibration(run.stage("calibration"))
        _run_diffusion(plan, run, calibration)
        batched = _run_autoregressive(plan, run, calibration)
        stages.guess(run, sampling.pool(settings.seeds, plan.pool), plan.problems)
        stages.grade(run, _ANSWER_STAGES, plan.problems)
        summary = summarise(plan, run, calibration, batched)
        write_json(run.folder / "summary.json", summary)
    return run.folder, summary


def _run_diffusion(plan: Plan, run: Run, calibration: Calibration) -> None:
    model = setup.OnDemand(plan.diffusion.checkpoint, plan.settings.dtype)
    calibration.time_single("diffusion", plan.diffusion, model)
    names = ("diffusion", "diffusion_pool")
    _answer(plan, run, plan.diffusion, model, names, plan.settings.diffusion_samples)
    model.release()


def _run_autoregressive(plan: Plan, run: Run, calibration: Calibration) -> Budget:
    model = setup.OnDemand(plan.autoregressive.checkpoint, plan.settings.dtype)
    calibration.time_single("greedy", plan.autoregressive, model)
    batched = calibration.search_batch(plan.autoregressive, model)
    _answer(plan, run, plan.autoregressive, model, ("ar_greedy", "ar_pool"), plan.pool)
    return batched


def _answer(
    plan: Plan,
    run: Run,
    contender: Contender,
    model: Callable[[], Model],
    names: tuple[str, str],
    pool_size: int,
) -> None:
    """One greedy answer to each problem, then a pool of samples for each seed."""
    draws = (sampling.SINGLE, sampling.pool(plan.settings.seeds, pool_size))
    prompts, batch_size = contender.prompts["test"], plan.settings.batch_size
    for name, wanted, sampler in zip(
        names, draws, (contender.greedy, contender.sampled), strict=True
    ):
        sampling.generate(run, name, wanted, model, prompts, sampler, batch_size)
