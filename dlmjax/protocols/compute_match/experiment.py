"""Runs the stages in order, with one model in memory at a time."""

import functools
import gc
from collections.abc import Callable
from pathlib import Path

from dlmjax.files import Json, write_json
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
    with open_run(plan.folder(), plan.identity(), plan.details()) as run:
        stages.list_problems(run, plan.problems)
        calibration = Calibration(run.stage("calibration"))
        _run_diffusion(plan, run, calibration)
        gc.collect()  # Frees the first model's weights before the second's load.
        batched = _run_autoregressive(plan, run, calibration)
        stages.guess(run, stages.pool(settings.seeds, plan.pool), plan.problems)
        stages.grade(run, _ANSWER_STAGES, plan.problems)
        summary = summarise(plan, run, calibration, batched)
        write_json(run.folder / "summary.json", summary)
    return run.folder, summary


def _run_diffusion(plan: Plan, run: Run, calibration: Calibration) -> None:
    model = _on_demand(plan, plan.diffusion)
    calibration.time_single("diffusion", plan.diffusion, model)
    names = ("diffusion", "diffusion_pool")
    _answer(plan, run, plan.diffusion, model, names, plan.settings.diffusion_samples)


def _run_autoregressive(plan: Plan, run: Run, calibration: Calibration) -> Budget:
    model = _on_demand(plan, plan.autoregressive)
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
    draws = (stages.SINGLE, stages.pool(plan.settings.seeds, pool_size))
    prompts, batch_size = contender.prompts["test"], plan.settings.batch_size
    for name, wanted, sampler in zip(
        names, draws, (contender.greedy, contender.sampled), strict=True
    ):
        stages.generate(run, name, wanted, model, prompts, sampler, batch_size)


def _on_demand(plan: Plan, contender: Contender) -> Callable[[], Model]:
    """A finished run loads no weights."""
    return functools.cache(lambda: Model.from_checkpoint(contender.checkpoint, plan.settings.dtype))
