"""What each method needs, and which of them a run has."""

from dlmjax.errors import require
from dlmjax.protocols.stitching.selection import selectors
from dlmjax.settings import SEEDLESS, STITCH_METHODS, STITCH_MODELS, Stitch
from dlmjax.tasks.questions import QuestionTask

SMALL_TASK = "countdown4"

MODEL_FREE = {"single", "vote", "oracle"}
SCORED = {"prm_best", "prm_vote", *selectors(0)}
FROM_ROLLOUTS = MODEL_FREE | SCORED
ALONE = SEEDLESS | {"solver_vote"}
SOLVED = ALONE | set(selectors(0))

_ON_REQUEST = {"solver_vote", "rsd"}


def chosen(settings: Stitch, task: QuestionTask) -> tuple[str, ...]:
    refusals = _refusals(settings, task)
    wanted = set(settings.methods) or _defaults(settings) - refusals.keys()
    require(wanted, f"these rollouts need a --prm and a --solver that know {settings.task}")
    if settings.latency:
        wanted.update(settings.timed)
    if "solver_vote" in wanted:  # Its budget comes from these two.
        wanted |= {"stitch", "solver_alone"}
    for method in sorted(wanted & refusals.keys()):
        require(False, f"--methods cannot have {method}: {refusals[method]}")
    require(
        not (settings.latency and settings.rollouts),
        "--latency times the backbone, so it cannot take --rollouts",
    )
    return tuple(method for method in STITCH_METHODS if method in wanted)


def _defaults(settings: Stitch) -> set[str]:
    has_no_models = settings.task != SMALL_TASK and settings.prm in STITCH_MODELS["small"].values()
    return MODEL_FREE if settings.rollouts and has_no_models else set(STITCH_METHODS) - _ON_REQUEST


def _refusals(settings: Stitch, task: QuestionTask) -> dict[str, str]:
    refusals: dict[str, str] = {}
    if task.is_code:
        refusals |= dict.fromkeys(("vote", "prm_vote", "solver_vote"), "programs have no vote")
    if task.style == "plan":
        refusals |= dict.fromkeys(("oracle", "prm_best"), "the rollouts are plans, not programs")
    if settings.rollouts:
        refusals["solver_vote"] = "it needs the cost of --rollouts, which is unknown"
        if settings.separate_single or task.style == "plan":
            refusals["single"] = "it needs the backbone, which --rollouts replaces"
    return refusals
