"""Turns a run's records into the content of `summary.json`."""

from dataclasses import fields

import numpy as np

from dlmjax import stats
from dlmjax.files import Json
from dlmjax.models.weights import parameter_count
from dlmjax.protocols.compute_match.answers import Answers
from dlmjax.protocols.compute_match.calibration import Budget, Calibration
from dlmjax.protocols.compute_match.plan import Plan
from dlmjax.runs.folder import FORMAT, Run
from dlmjax.runtime import devices
from dlmjax.settings import MODEL_SETS, PAPER_K

_PAPER_PARAMETERS = 7_615_616_512


def summarise(plan: Plan, run: Run, calibration: Calibration, batched: Budget) -> Json:
    settings, count = plan.settings, len(plan.problems)
    budgets = calibration.budgets(batched)
    if _has_paper_shapes(plan):
        budgets = {"paper": Budget(PAPER_K[settings.task])} | budgets

    diffusion, greedy = (Answers(run, stage, [0], count, 1) for stage in ("diffusion", "ar_greedy"))
    pools = {
        method: Answers(run, stage, settings.seeds, count, size)
        for method, stage, size in (
            ("ar_best_of_k", "ar_pool", plan.pool),
            ("random", "random", plan.pool),
            ("diffusion_best_of_k", "diffusion_pool", settings.diffusion_samples),
        )
        if size
    }
    baseline = diffusion.best_of(1)[0, 0]

    def row(method: str, answers: Answers, k: int = 1, **labels: object) -> Json:
        scores = answers.vote(k) if method == "ar_vote" else answers.best_of(k)
        return {
            "method": method,
            **labels,
            "k": k,
            "samples_used": min(k, answers.pool),
            # Best-of-k can only rise with k; a vote can go either way.
            "lower_bound": k > answers.pool and method != "ar_vote",
            **_scores(scores, None if method == "diffusion" else baseline),
            "no_answer": answers.no_answer,
            "cut_off": answers.cut_off,
            "flops": answers.flops(k),
        }

    rows = [row("diffusion", diffusion), row("ar_greedy", greedy)]
    if own_pool := pools.get("diffusion_best_of_k"):
        rows.append(row("diffusion_best_of_k", own_pool, own_pool.pool))
    for method in ("ar_best_of_k", "ar_vote", "random"):
        answers = pools["ar_best_of_k" if method == "ar_vote" else method]
        for name, (k, memory_bound) in budgets.items():
            rows.append(row(method, answers, k, budget=name, memory_bound=memory_bound))

    curves = {method: _curve(answers) for method, answers in pools.items()}
    return {
        "format": FORMAT,
        "experiment": "compute_match",
        "task": settings.task,
        "models": {role: contender.describe() for role, contender in plan.contenders.items()},
        "device": devices.name(),
        "dtype": settings.dtype,
        "seeds": list(settings.seeds),
        "timed_problems": len(plan.diffusion.prompts["calibration"]),
        "rows": rows,
        "curves": curves,
        "crossover": stats.crossover(curves["ar_best_of_k"]["accuracy"], baseline.mean())._asdict(),
        "median_seconds": {
            measure: calibration.seconds(measure)
            for measure in ("diffusion", "diffusion_full", "greedy", "greedy_full")
        }
        | {"batched": calibration.seconds("batch", k=batched.k)},
        "notes": _notes(plan),
    }


def _scores(scores: np.ndarray, baseline: np.ndarray | None) -> Json:
    by_verdict, strict = scores
    by_problem = by_verdict.mean(axis=0)
    figures = {
        "n": len(by_problem),
        "accuracy": float(by_problem.mean()),
        "ci": stats.accuracy_interval(by_problem).tolist(),
        "seed_deviation": float(by_verdict.mean(axis=1).std()) if len(by_verdict) > 1 else None,
        "strict_accuracy": float(strict.mean(axis=0).mean()),
    }
    if baseline is not None:
        figures["difference"] = float(np.mean(by_problem - baseline))
        figures["difference_ci"] = stats.bootstrap_interval(by_problem - baseline).tolist()
    return figures


def _curve(answers: Answers) -> Json:
    by_problem = answers.pass_at_k[0].mean(axis=0)
    return {
        "k": list(range(1, answers.pool + 1)),
        "accuracy": by_problem.mean(axis=0).tolist(),
        "ci": stats.accuracy_interval(by_problem).tolist(),
    }


def _has_paper_shapes(plan: Plan) -> bool:
    configs = (contender.checkpoint.config for contender in plan.contenders.values())
    return all(parameter_count(config) == _PAPER_PARAMETERS for config in configs)


def _notes(plan: Plan) -> list[str]:
    """What a reader needs beside the figures, departures from the paper first."""
    settings = plan.settings
    notes = [
        f"{field.name} is {getattr(settings, field.name)}; the paper's is {field.default}."
        for field in fields(settings)
        if field.metadata["source"] in ("paper", "code")
        and getattr(settings, field.name) != field.default
    ]
    papers = list(MODEL_SETS["paper"].values())
    if not _has_paper_shapes(plan):
        notes.append("These are not the paper's models, so this is no reproduction of its figures.")
    elif [settings.ar_model, settings.diffusion_model] != papers:
        notes.append(f"The paper's figures are for the weights of {' and '.join(papers)}.")
    notes.append(
        "Unlike in the paper, best-of-k is the unbiased estimate from one pool, and a right answer "
        "in another format counts."
    )
    if plan.autoregressive.prompt_format != plan.diffusion.prompt_format:
        notes.append("The two models read different prompts, so their costs are not like for like.")
    is_trained = any(each.checkpoint.trained_tasks for each in plan.contenders.values())
    if is_trained and settings.task == "mini_sudoku":
        notes.append(
            "Mini Sudoku has only 288 solved grids, and the small models have seen them all."
        )
    notes.append(
        "Best-of-k counts a problem as solved if any sample is right: it needs a verifier."
    )
    return notes
