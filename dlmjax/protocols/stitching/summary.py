"""Turns a run's records into the content of `summary.json`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dlmjax import stats
from dlmjax.files import Json
from dlmjax.protocols.sampling import key_of
from dlmjax.protocols.setup import version_notes
from dlmjax.protocols.stitching.methods import MODEL_FREE
from dlmjax.protocols.stitching.plan import Plan
from dlmjax.protocols.stitching.selection import best_trace, trace_score
from dlmjax.protocols.stitching.stages import read_pools
from dlmjax.runs.folder import FORMAT, Run
from dlmjax.runtime import devices
from dlmjax.settings import SEEDLESS, STITCH_MODELS
from dlmjax.tasks.code.problems import Tests
from dlmjax.tasks.verdicts import grading_limits

_OUTCOMES = ("correct", "wrong", "no_answer", "cut_off", "timeout")
_COSTS = ("steps", "passes", "flops", "seconds", "solver_tokens")
_KEPT = ("sample", "cost", "solver_tokens")
_UNANSWERED = {"outcome": "no_answer", "strict": False, "base_verdict": "no_answer"}


class _Attempt(NamedTuple):
    """One method on one problem and seed."""

    answers: Sequence[Json]
    """Graded records, of which the method scores the mean."""
    cost: np.ndarray


class _Records:
    def __init__(self, run: Run, stages: Collection[str]) -> None:
        self._has_separate_single = "single" in stages
        self._pools = read_pools(run)
        grades = {(record["stage"], *key_of(record)): record for record in run.stage("grades")}
        self._groups: dict[tuple[str, int, int], list[Json]] = defaultdict(list)
        self.devices: set[str] = set()
        for name in (*stages, "score"):
            for record in run.stage(name):
                self.devices.update(_devices_of(record, run.config))
                kept = {key: record[key] for key in _KEPT if key in record}
                key = (name, *key_of(record))
                self._groups[key[:3]].append(kept | grades.get(key, {}))
        for group in self._groups.values():
            group.sort(key=lambda record: record["sample"])

    def attempt(self, method: str, problem: int, seed: int) -> _Attempt:
        rollouts, tie_break = self._groups["explore", problem, seed], f"{seed}/{problem}"
        if method == "single":
            own = self._groups["single", problem, seed] if self._has_separate_single else rollouts
            return _Attempt(own, _cost_of_one(own))
        if method == "vote":
            return _Attempt([_vote(rollouts, tie_break)], _cost(rollouts))
        if method == "oracle":
            best = min(
                rollouts,
                key=lambda r: (
                    _OUTCOMES.index(r["outcome"]),
                    not r.get("strict"),
                    r.get("base_verdict") != "correct",
                ),
            )
            return _Attempt([best], _cost(rollouts))

        own = self._groups[method, problem, 0 if method in SEEDLESS else seed]
        solving = _cost(own, is_solver=True)
        if method == "solver_vote":
            return _Attempt([_vote(own, tie_break)], solving)
        if method in SEEDLESS:
            return _Attempt(own, solving)

        pool = self._pools[problem, seed]
        cost = _cost(rollouts) + _cost(self._groups["score", problem, seed])
        if method == "prm_best":
            trace = best_trace(pool)
            return _Attempt([rollouts[trace[0].trace] if trace else _UNANSWERED], cost)
        if method == "prm_vote":
            return _Attempt([_vote(rollouts, tie_break, list(map(trace_score, pool)))], cost)
        return _Attempt(own, cost + solving)


def summarise(plan: Plan, run: Run) -> Json:
    settings, records = plan.settings, _Records(run, plan.answer_draws())
    attempts = {
        method: [
            [records.attempt(method, problem, seed) for problem in range(len(plan.questions))]
            for seed in settings.seeds
        ]
        for method in settings.methods
    }
    solved = {method: _shares(each, "correct") for method, each in attempts.items()}
    latencies = {
        method: float(np.median([record["seconds"] for record in run.stage(name)]))
        for method, name in plan.latency_stages().items()
    }
    rows = []
    for method, each in attempts.items():
        costs = np.mean([attempt.cost for of_seed in each for attempt in of_seed], axis=0)
        rows.append(
            {"method": method}
            | stats.accuracy_figures(
                solved[method], None if method == "stitch" else solved.get("stitch")
            )
            | _second_score(plan, each)
            | {outcome: float(_shares(each, outcome).mean()) for outcome in _OUTCOMES[1:]}
            | {
                name: None if np.isnan(cost) else cost
                for name, cost in zip(_COSTS, costs.tolist(), strict=True)
            }
            | ({"latency": latencies[method]} if method in latencies else {})
            | {"by_problem": _by_problem(solved[method], each[0])}
        )
    return {
        "format": FORMAT,
        "experiment": "stitch",
        "task": settings.task,
        "models": plan.models(),
        "device": " and ".join(sorted(records.devices)) or devices.name(),
        "dtype": settings.dtype,
        "seeds": list(settings.seeds),
        "grading_limits": grading_limits(plan.task, settings),
        "rows": rows,
        "notes": list(_notes(plan, run, records.devices)),
    }


def _devices_of(record: Json, config: Json) -> list[str]:
    """A model's record that names none may be from any that has opened the folder."""
    if "device" in record:
        return [record["device"]]
    known = [each["device"] for each in (config, *config["earlier"]) if "device" in each]
    return known if "cost" in record else []


def _by_problem(solved: np.ndarray, first_seed: Sequence[_Attempt]) -> Json:
    answers = [
        each.answers[0].get("answer") if len(each.answers) == 1 else None for each in first_seed
    ]
    return {"scores": solved.mean(axis=0).tolist(), "answers": answers}


def _second_score(plan: Plan, attempts: Sequence[Sequence[_Attempt]]) -> Json:
    """The exact box for a solution; for a program with plus tests, the base tests alone."""

    def share(key: str, wanted: object) -> float:
        each = [np.mean([a[key] == wanted for a in t.answers]) for row in attempts for t in row]
        return float(np.mean(each))

    if not plan.task.is_code:
        return {"strict_accuracy": share("strict", True)}
    has_both = all(isinstance(t, Tests) and t.base and t.plus for _, t in plan.questions)
    return {"base_accuracy": share("base_verdict", "correct")} if has_both else {}


def _shares(attempts: Sequence[Sequence[_Attempt]], outcome: str) -> np.ndarray:
    return np.array(
        [[np.mean([a["outcome"] == outcome for a in t.answers]) for t in row] for row in attempts]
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
    tokens = sum(r.get("solver_tokens", r["cost"]["steps"]) for r in records) if is_solver else 0
    return np.array([max(steps, default=0), *sums, tokens], float)


def _cost_of_one(rollouts: Sequence[Json]) -> np.ndarray:
    """The mean for a rollout made alone, which would not share its first pass."""
    cost = np.mean([_cost([rollout]) for rollout in rollouts], axis=0)
    if shared := rollouts[0].get("cost", {}).get("prompt_flops"):
        unshared = 1 - 1 / len(rollouts)
        cost[_COSTS.index("passes")] += unshared
        cost[_COSTS.index("flops")] += unshared * shared
    return cost


def _notes(plan: Plan, run: Run, kinds: set[str]) -> Iterator[str]:
    settings = plan.settings
    if not {each.origin for each in plan.checkpoints.values()} <= {
        *STITCH_MODELS["paper"].values()
    }:
        yield "The models are not named as the paper's, so its figures do not apply to them."
    if plan.given is not None:
        yield f"The rollouts come from {settings.rollouts}; their cost is unknown."
        if not any("finish" in record for record in run.stage("explore")):
            yield "They keep no end tokens, so none can be told to have been cut off."
        if MODEL_FREE.issuperset(settings.methods):
            yield "The other methods need a --prm and a --solver that know this task."
    elif plan.explorer and not settings.whole_canvas:
        yield "Rollouts end with their text; the paper's step counts are for --whole_canvas."
    if settings.data:
        yield f"The problems come from {settings.data}."
    if len(kinds) > 1:
        yield f"Records come from {' and '.join(sorted(kinds))}, whose rounding and speed differ."
    yield from version_notes(run)
    if "single" in settings.methods and not settings.separate_single:
        yield "single is the mean over the rollouts; the paper's is --separate_single."
    if too_long := sum(record["scores"] is None for record in run.stage("score")):
        yield f"{too_long} traces were too long for the reward model, and gave no evidence."
    if trimmed := sum(bool(record["dropped"]) for record in run.stage("stitch")):
        yield f"Evidence was trimmed for {trimmed} answers; its records list what was dropped."
    if "rsd" in settings.methods:
        yield "rsd reads its text again for every step, and its FLOPs and seconds include that."
    if plan.task.base and settings.data and not settings.base_data:
        yield "Give --base_data for the score on the base tests."
    strict = "" if plan.task.is_code else "; strict needs the exact box"
    yield f"The grader and the prompts' wording differ from the paper's{strict}."
