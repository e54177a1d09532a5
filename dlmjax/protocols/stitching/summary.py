"""Turns a run's records into the content of `summary.json`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dlmjax import stats
from dlmjax.files import Json
from dlmjax.protocols.sampling import key_of
from dlmjax.protocols.stitching.plan import MODEL_FREE, Plan
from dlmjax.protocols.stitching.selection import best_trace, trace_score
from dlmjax.protocols.stitching.stages import read_pools
from dlmjax.runs.folder import FORMAT, Run
from dlmjax.runtime import devices
from dlmjax.settings import STITCH_MODELS

_OUTCOMES = ("correct", "wrong", "no_answer", "cut_off", "timeout")
_COSTS = ("steps", "passes", "flops", "seconds", "solver_tokens")
_UNANSWERED = {"verdict": "no_answer", "strict": False}
_SEEDLESS = ("no_evidence", "solver_alone")


class _Attempt(NamedTuple):
    """One method on one problem and seed."""

    answers: Sequence[Json]
    """Graded records, of which the method scores the mean."""
    cost: np.ndarray


class _Records:
    def __init__(self, run: Run, stages: Sequence[str]) -> None:
        self._pools = read_pools(run)
        grades = {(record["stage"], *key_of(record)): record for record in run.stage("grades")}
        self._groups: dict[tuple[str, int, int], list[Json]] = defaultdict(list)
        for name in (*stages, "score"):
            for record in run.stage(name):
                kept = {key: record[key] for key in ("sample", "finish", "cost") if key in record}
                key = (name, *key_of(record))
                self._groups[key[:3]].append(kept | grades.get(key, {}))
        for group in self._groups.values():
            group.sort(key=lambda record: record["sample"])

    def attempt(self, method: str, problem: int, seed: int) -> _Attempt:
        rollouts, tie_break = self._groups["explore", problem, seed], f"{seed}/{problem}"
        if method == "single":
            return _Attempt(rollouts, np.mean([_cost([rollout]) for rollout in rollouts], axis=0))
        if method == "vote":
            return _Attempt([_vote(rollouts, tie_break)], _cost(rollouts))
        if method == "oracle":
            best = min(rollouts, key=lambda r: (_OUTCOMES.index(_outcome(r)), not r["strict"]))
            return _Attempt([best], _cost(rollouts))

        own = self._groups[method, problem, 0 if method in _SEEDLESS else seed]
        solving = _cost(own, is_solver=True)
        if method == "solver_vote":
            return _Attempt([_vote(own, tie_break)], solving)
        if method in _SEEDLESS:
            return _Attempt(own, solving)

        pool = self._pools[problem, seed]
        cost = _cost(rollouts) + _cost(self._groups["score", problem, seed])
        if method == "prm_best":
            trace = best_trace(pool)
            return _Attempt([rollouts[trace[0].trace] if trace else _UNANSWERED], cost)
        if method == "prm_vote":
            return _Attempt([_vote(rollouts, tie_break, list(map(trace_score, pool)))], cost)
        return _Attempt(own, cost + solving)


def summarise(plan: Plan, run: Run, stages: Sequence[str]) -> Json:
    settings, records = plan.settings, _Records(run, stages)
    attempts = {
        method: [
            [records.attempt(method, problem, seed) for problem in range(len(plan.questions))]
            for seed in settings.seeds
        ]
        for method in settings.methods
    }
    solved = {method: _shares(each, "correct") for method, each in attempts.items()}
    rows = []
    for method, each in attempts.items():
        costs = np.mean([attempt.cost for of_seed in each for attempt in of_seed], axis=0)
        strict = np.mean([np.mean([a["strict"] for a in t.answers]) for row in each for t in row])
        rows.append(
            {"method": method}
            | stats.accuracy_figures(
                solved[method], None if method == "stitch" else solved.get("stitch")
            )
            | {"strict_accuracy": float(strict)}
            | {outcome: float(_shares(each, outcome).mean()) for outcome in _OUTCOMES[1:]}
            | {
                name: None if np.isnan(cost) else cost
                for name, cost in zip(_COSTS, costs.tolist(), strict=True)
            }
        )
    latencies = [record["seconds"] for record in run.stage("latency")]
    return {
        "format": FORMAT,
        "experiment": "stitch",
        "task": settings.task,
        "models": plan.models(),
        "device": devices.name(),
        "dtype": settings.dtype,
        "seeds": list(settings.seeds),
        "rows": rows,
        "median_latency": float(np.median(latencies)) if latencies else None,
        "notes": list(_notes(plan, run)),
    }


def _outcome(answer: Json) -> str:
    is_cut_off = answer.get("finish") == "length" and answer["verdict"] in ("wrong", "no_answer")
    return "cut_off" if is_cut_off else answer["verdict"]


def _shares(attempts: Sequence[Sequence[_Attempt]], outcome: str) -> np.ndarray:
    return np.array(
        [[np.mean([_outcome(a) == outcome for a in t.answers]) for t in row] for row in attempts]
    )


def _vote(answers: Sequence[Json], seed: str, weights: Sequence[float] | None = None) -> Json:
    groups = [answer["group"] for answer in answers]
    winner = stats.majority(groups, seed, weights)
    return next((each for each in answers if each["group"] == each["answer"] == winner), answers[0])


def _cost(records: Sequence[Json], is_solver: bool = False) -> np.ndarray:
    """Samples run side by side, so their steps are the slowest one's. Unknown costs are NaN."""
    if not all("cost" in record for record in records):
        return np.array([np.nan] * (len(_COSTS) - 1) + [0])
    steps = [record["cost"]["steps"] for record in records]
    sums = [sum(record["cost"][name] for record in records) for name in _COSTS[1:-1]]
    return np.array([max(steps, default=0), *sums, sum(steps) * is_solver], float)


def _notes(plan: Plan, run: Run) -> Iterator[str]:
    settings = plan.settings
    if not {model["name"] for model in plan.models().values()} <= {
        *STITCH_MODELS["paper"].values()
    }:
        yield "The models are not named as the paper's, so its figures do not apply to them."
    if plan.given is not None:
        yield f"The rollouts come from {settings.rollouts}; their cost is unknown."
        if not any("finish" in record for record in run.stage("explore")):
            yield "They keep no end tokens, so those that were cut off count as wrong."
        if settings.methods == MODEL_FREE:
            yield "The other methods need a --prm and a --solver that know this task."
    elif not settings.whole_canvas:
        yield "Rollouts end with their text; the paper's step counts are for --whole_canvas."
    if settings.from_run or any("device" in earlier for earlier in run.config["earlier"]):
        yield "Reused stages keep the seconds of the device that ran them."
    if "single" in settings.methods:
        yield "single is the mean over the rollouts; the paper ran one more, at a high threshold."
    if too_long := sum(record["scores"] is None for record in run.stage("score")):
        yield f"{too_long} traces were too long for the reward model, and gave no evidence."
    if trimmed := sum(bool(record["dropped"]) for record in run.stage("stitch")):
        yield f"Evidence was trimmed for {trimmed} answers; stitch.jsonl lists what was dropped."
    yield "The grader and the prompts' wording differ from the paper's; strict needs the exact box."
