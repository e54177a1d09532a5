"""Reads run folders of format 1, which release 0.1.0 wrote, as if they were of today's.

That format knew its methods by name, so this is the one place that does too.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import asdict

from dlmjax.cost import Cost
from dlmjax.files import Json
from dlmjax.runs.records import Answer

DIGESTS = ("data",)
"""The parts of a run's identity that are now computed in another way."""
CODE = {"dlmjax, since release 0.1.0,": "0.1.0"}
SEEDLESS = ("no_evidence", "solver_alone", "rsd", "diffusion", "ar_greedy")

_SOLVED = ("explore", "score")
_METHODS = {
    "single": ("one rollout", ("explore",)),
    "vote": ("the rollouts' commonest answer", ("explore",)),
    "prm_best": ("the best-scored rollout", _SOLVED),
    "prm_vote": ("the rollouts' vote, weighted by score", _SOLVED),
    "oracle": ("any rollout, by a verifier", ("explore",)),
    "no_evidence": ("solver with no steps, answering at once", ("no_evidence",)),
    "all_cot": ("solver on every step", (*_SOLVED, "all_cot")),
    "best_cot": ("solver on the best trace", (*_SOLVED, "best_cot")),
    "above": ("solver on confident steps", (*_SOLVED, "above")),
    "stitch": ("solver on best trace and confident steps", (*_SOLVED, "stitch")),
    "solver_alone": ("the solver, reasoning alone", ("solver_alone",)),
    "solver_vote": ("the solver's own vote", ("solver_vote",)),
    "rsd": ("a draft, with the solver on doubted steps", ("rsd",)),
    "diffusion": ("one diffusion sample", ("diffusion",)),
    "ar_greedy": ("one greedy autoregressive sample", ("ar_greedy",)),
    "diffusion_best_of_k": ("any of k diffusion samples, by a verifier", ("diffusion_pool",)),
    "ar_best_of_k": ("any of k samples, by a verifier", ("ar_pool",)),
    "ar_vote": ("the commonest answer of k samples", ("ar_pool",)),
    "random": ("any of k guesses, by a verifier", ("random",)),
}
_VERIFIED = ("oracle", "diffusion_best_of_k", "ar_best_of_k", "random")


def upgrade_summary(summary: Json, settings: Json) -> Json:
    if summary["format"] != 1:
        return summary
    rows = []
    for row in summary["rows"]:
        description, stages = _METHODS[method := row["method"]]
        is_separate = method == "single" and settings["separate_single"]
        rows.append(
            row
            | {"description": description, "stages": ["single"] if is_separate else list(stages)}
            | {"is_control": method in ("no_evidence", "random")}
            | {"needs_verifier": method in _VERIFIED}
        )
    baselines = (row["method"] for row in rows if row["method"] in ("stitch", "diffusion"))
    return summary | {"rows": rows, "baseline": next(baselines, None)}


def record_upgrader(stage: str, rollouts: Callable[[], Iterable[Answer]]) -> Callable[[Json], Json]:
    """Returns what upgrades a stage's records. Those of today's format pass unchanged."""

    @functools.cache
    def by_key() -> dict[tuple[int, int, int], Answer]:
        return {rollout.key: rollout for rollout in rollouts()}

    def scored(record: Json) -> Json:
        """Its steps were cleaned texts, with the scores beside them and the text elsewhere."""
        rollout = by_key().get((record["problem"], record["seed"], record["sample"]), Answer(""))
        scores = record["scores"] or [None] * len(record["steps"])
        located = zip(rollout.located(record["steps"]), scores, strict=True)
        steps = [asdict(step) | {"score": score} for step, score in located]
        finish = "too_long" if record["scores"] is None else rollout.finish
        return record | {"text": rollout.text, "finish": finish, "steps": steps}

    def speculated(record: Json) -> Json:
        located = Answer(record["text"]).located([step["text"] for step in record["steps"]])
        steps = [
            asdict(step) | {"score": old["draft_score"], "by": old["by"]}
            for step, old in zip(located, record["steps"], strict=True)
        ]
        return record | {"steps": steps}

    def upgrade(record: Json) -> Json:
        if stage == "score" and "scores" in record:
            return scored(record)
        if stage == "rsd" and any("draft_score" in step for step in record.get("steps", ())):
            return speculated(record)
        if stage == "random" and "cost" not in record:
            return record | {"cost": asdict(Cost())}
        is_solvers = "evidence" in record or stage in ("solver_alone", "solver_vote")
        if is_solvers and "inputs" not in record and "cost" in record:
            return {"solver_tokens": record["cost"]["steps"]} | record
        return record

    return upgrade
