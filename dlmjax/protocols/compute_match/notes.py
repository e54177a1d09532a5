"""What a reader needs beside a run's figures: its departures from the paper, and its caveats."""

from collections.abc import Iterator
from dataclasses import fields

from dlmjax.models.weights import parameter_count
from dlmjax.protocols.compute_match.calibration import Calibration
from dlmjax.protocols.compute_match.plan import Plan
from dlmjax.protocols.setup import version_notes
from dlmjax.runs.folder import Run
from dlmjax.settings import MODEL_SETS
from dlmjax.tasks.gym import SPLITS

_PAPER_PARAMETERS = 7_615_616_512
_UNSTEADY = 0.15


def notes(plan: Plan, run: Run, calibration: Calibration) -> list[str]:
    return [*_departures(plan), *_caveats(plan, run, calibration)]


def has_paper_shapes(plan: Plan) -> bool:
    configs = (contender.checkpoint.config for contender in plan.contenders.values())
    return all(parameter_count(config) == _PAPER_PARAMETERS for config in configs)


def _departures(plan: Plan) -> Iterator[str]:
    settings, paper_models = plan.settings, list(MODEL_SETS["paper"].values())
    if not has_paper_shapes(plan):
        yield "These are not the paper's models, so this is no reproduction of its figures."
    elif [each.origin for each in plan.checkpoints.values()] != paper_models:
        yield f"The paper's figures are for the weights of {' and '.join(paper_models)}."
    papers = {"limit": SPLITS["test"].size, "calibration_problems": SPLITS["calibration"].size} | {
        field.name: field.default
        for field in fields(settings)
        if field.metadata["source"] in ("paper", "code")
    }
    for name, value in papers.items():
        if getattr(settings, name) != value:
            yield f"{name} is {getattr(settings, name)}; the paper's is {value}."
    if settings.data:
        yield f"The problems come from {settings.data}."
    yield (
        "Unlike in the paper, best-of-k is the unbiased estimate from one pool, a right answer in "
        "another format counts, diffusion stops with its text, and intervals are widened where "
        "nearly all problems score alike."
    )


def _caveats(plan: Plan, run: Run, calibration: Calibration) -> Iterator[str]:
    yield "Best-of-k counts a problem as solved if any sample is right: it needs a verifier."
    if plan.autoregressive.prompt_format != plan.diffusion.prompt_format:
        yield "The two models read different prompts, so their costs are not like for like."
    is_trained = any(each.checkpoint.trained_tasks for each in plan.contenders.values())
    if is_trained and plan.settings.task == "mini_sudoku":
        yield "Mini Sudoku has only 288 solved grids, and the small models have seen them all."
    if (spread := calibration.unsteadiness()) > _UNSTEADY:
        yield f"Timings of equal work spread by {spread:.0%}, so the timed budgets' k is rough."
    yield from version_notes(run)
