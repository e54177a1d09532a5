"""Times methods as a user would wait for them: one problem at a time, all models in memory."""

from functools import partial

from dlmjax.progress import track
from dlmjax.protocols import sampling
from dlmjax.protocols.stitching import pipeline
from dlmjax.protocols.stitching.plan import Plan
from dlmjax.protocols.stitching.selection import Confident
from dlmjax.protocols.timing import warm_seconds
from dlmjax.runs.folder import Run
from dlmjax.tasks.questions import Question


def time_methods(plan: Plan, run: Run) -> None:
    for method, name in plan.latency_stages().items():
        stage = run.stage(name)
        wanted = sampling.missing(stage, run.problems(len(plan.questions)), sampling.SINGLE)
        for problem, _ in track(wanted, name):
            models = [role.model() for role in plan.roles.values()]
            answer = partial(_ANSWERS[method], plan, plan.questions[problem])
            text, seconds = warm_seconds(answer, models)
            stage.append([sampling.label(problem, 0, 0) | {"seconds": seconds, "text": text}])


def _stitch(plan: Plan, question: Question) -> str | None:
    assert plan.explorer and plan.prm and plan.solver
    roles, selector = (plan.explorer, plan.prm, plan.solver), Confident(plan.settings.delta)
    return pipeline.answer(question, *roles, selector, plan.settings, keeps_models=True).text


def _single(plan: Plan, question: Question) -> str | None:
    assert plan.explorer
    explorer, settings = plan.explorer, plan.settings
    sampler = explorer.single_sampler if settings.separate_single else explorer.sampler
    prompts = [explorer.single_prompt(question)]
    return explorer.model().generate(prompts, sampler, seed=settings.seeds[0])[0][0].text


def _solver_alone(plan: Plan, question: Question) -> str | None:
    assert plan.solver
    prompts = [plan.solver.prompter.alone(question)]
    return plan.solver.model().generate(prompts, plan.alone_sampler)[0][0].text


_ANSWERS = {"stitch": _stitch, "single": _single, "solver_alone": _solver_alone}
