"""Turns a run's records into the content of `summary.json`."""

from dlmjax import stats
from dlmjax.files import Json
from dlmjax.protocols.compute_match.answers import Answers
from dlmjax.protocols.compute_match.budgets import Budget, affordable
from dlmjax.protocols.compute_match.calibration import Calibration
from dlmjax.protocols.compute_match.notes import has_paper_shapes, notes
from dlmjax.protocols.compute_match.plan import Plan
from dlmjax.runs.folder import FORMAT, Run
from dlmjax.runtime import devices
from dlmjax.settings import PAPER_K


def summarise(plan: Plan, run: Run) -> Json:
    calibration = Calibration(run.stage("calibration"))
    batched = calibration.batched_budget()
    settings, count = plan.settings, len(plan.problems)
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
    sampled = pools["ar_best_of_k"]
    budgets = {
        **({"paper": Budget(PAPER_K[settings.task])} if has_paper_shapes(plan) else {}),
        **calibration.sequential_budgets(),
        "batched": batched,
        "flops": affordable(diffusion.flops(1) - sampled.prompt_flops, sampled.sample_flops),
    }
    baseline = diffusion.best_of(1)[0]

    def row(method: str, answers: Answers, k: int = 1, **labels: object) -> Json:
        solved, strict = answers.vote(k) if method == "ar_vote" else answers.best_of(k)
        return {
            "method": method,
            **labels,
            "k": k,
            "samples_used": min(k, answers.pool),
            # Best-of-k can only rise with k; a vote can go either way.
            "lower_bound": k > answers.pool and method != "ar_vote",
            **stats.accuracy_figures(solved, None if method == "diffusion" else baseline),
            "strict_accuracy": float(strict.mean(axis=0).mean()),
            "no_answer": answers.no_answer,
            "cut_off": answers.cut_off,
            "flops": answers.flops(k),
            "by_problem": {"scores": solved.mean(axis=0).tolist(), "answers": answers.lone()},
        }

    rows = [row("diffusion", diffusion), row("ar_greedy", greedy)]
    if own_pool := pools.get("diffusion_best_of_k"):
        rows.append(row("diffusion_best_of_k", own_pool, own_pool.pool))
    for method in ("ar_best_of_k", "ar_vote", "random"):
        answers = pools["ar_best_of_k" if method == "ar_vote" else method]
        rows += [row(method, answers, budget=name, **b._asdict()) for name, b in budgets.items()]

    curves = {method: _curve(answers) for method, answers in pools.items()}
    return {
        "format": FORMAT,
        "experiment": "compute_match",
        "task": settings.task,
        "models": plan.models(),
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
        "notes": notes(plan, run, calibration),
    }


def _curve(answers: Answers) -> Json:
    by_problem = answers.pass_at_k[0].mean(axis=0)
    return {
        "k": list(range(1, answers.pool + 1)),
        "accuracy": by_problem.mean(axis=0).tolist(),
        "ci": stats.interval(by_problem).tolist(),
    }
