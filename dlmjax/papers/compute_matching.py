"""The compute-matched comparison of diffusion and autoregression (FARS): methods, and budgets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dlmjax import methods, stats
from dlmjax.decoding import presets
from dlmjax.decoding.samplers import Autoregressive, Sampler, Stop
from dlmjax.errors import require
from dlmjax.evaluation.budgets import Budget, affordable
from dlmjax.evaluation.calibration import Calibration
from dlmjax.evaluation.experiment import Entry, Experiment, timing_stage
from dlmjax.evaluation.graph import Graph, Node
from dlmjax.evaluation.rows import Rows
from dlmjax.evaluation.runner import Models
from dlmjax.files import Json, digest
from dlmjax.methods.sampling import SHORT_LENGTH
from dlmjax.methods.setup import Setup
from dlmjax.models.weights import parameter_count
from dlmjax.papers.models import COMPUTE_MATCHING, choose_models, full_name
from dlmjax.runs.folder import Run
from dlmjax.runs.provenance import Provenance
from dlmjax.runs.records import Timing
from dlmjax.runs.stage import Stage
from dlmjax.runs.summary import Curve, ModelRecord, Summary
from dlmjax.runtime import devices
from dlmjax.settings import ComputeMatch
from dlmjax.tasks.catalogue import task_named
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.task import DataFiles
from dlmjax.tasks.wording import SMALL_LENGTHS

PAPER_K = {"countdown": 35, "mini_sudoku": 39}

_PAPER_SETTINGS = {"limit": 500, "calibration_problems": 50, "shots": 8, "length": 64, "steps": 64}
_PAPER_PARAMETERS = 7_615_616_512
_SMALL_LIMIT = 100
_SOLUTION_LENGTH = 256
_DEFAULT_POOLS = {"paper": 128, "small": 32}
_DEFAULT_TIMED = {"paper": 50, "small": 10}
_UNSTEADY = 0.15


@dataclass(frozen=True, kw_only=True)
class _Matched(Experiment):
    """An experiment whose choices among a pool get a row for each budget's k."""

    diffusion: methods.Sample
    greedy: methods.Sample
    pool: methods.Sample
    budgeted: Sequence[str]
    timed_problems: Sequence[Problem]
    paper_k: int | None

    def identity(self) -> Json:
        # Timings from two kinds of device cannot be compared.
        return super().identity() | {"device": devices.name()}

    def stages(self) -> dict[str, Provenance]:
        nodes = map(self.graph.node, (self.diffusion, self.greedy, replace(self.pool, samples=1)))
        problems = [problem.record() for problem in self.timed_problems]
        settings = {"calibration_problems": len(problems), "problems": digest(problems)}
        return super().stages() | timing_stage("calibration", list(nodes), **settings)

    def models(self) -> dict[str, ModelRecord]:
        prompter = self.graph.setup.prompter
        return {
            r: replace(m, prompt=prompter(m.name).describe()) for r, m in super().models().items()
        }

    def measure(self, run: Run, models: Models, group: Sequence[Node] | None) -> None:
        """Calibrates a model while it is in memory, in the first shard, so on one device."""
        if group is None or run.shard.number:
            return
        calibration = Calibration(Stage(run.labelled("calibration", Timing).path, Timing))
        for name, method in (("diffusion", self.diffusion), ("greedy", self.greedy)):
            if self.graph.node(method) in group:
                calibration.time_single(name, *self._call(method, models))
        if self.graph.node(self.pool) in group:
            calibration.search_batch(*self._call(self.pool, models))

    def entries(self, run: Run, rows: Rows) -> Iterator[Entry]:
        calibration = Calibration(run.labelled("calibration", Timing))
        flops = self._pool_flops(rows)
        diffusion = rows.mean_cost(self.graph.node(self.diffusion)).get("flops", 0)
        budgets = {
            **({"paper": Budget(self.paper_k)} if self.paper_k else {}),
            **calibration.sequential_budgets(),
            "batched": calibration.batched_budget(len(self.timed_problems)),
            "flops": affordable(diffusion - flops["prompt"], flops["sample"]),
        }
        for name, node, extras in super().entries(run, rows):
            if name not in self.budgeted:
                k = getattr(node.source.method, "samples", 1)
                yield name, node, extras | {"k": k, "samples_used": k, "lower_bound": False}
                continue
            assert isinstance(node.method, methods.Choice)
            for label, budget in budgets.items():
                used = min(budget.k, self.pool.samples)
                # Best-of-k can only rise with k; a vote can go either way.
                bound = {"lower_bound": used < budget.k and node.method.needs_verifier}
                own = extras | budget._asdict() | bound | {"budget": label, "samples_used": used}
                own |= rows.mean_cost(node.source, budget.k)  # Beyond the pool too
                yield name, self.graph.node(replace(node.method, k=budget.k)), own

    def completed(self, summary: Summary, run: Run, rows: Rows) -> Summary:
        calibration, curves = Calibration(run.labelled("calibration", Timing)), {}
        for name, method in self.rows.items():
            if isinstance(method, methods.Oracle):
                by_problem = stats.pass_at_k(rows.are_correct(self.graph.node(method).source))
                by_problem = by_problem.mean(axis=0)
                ks, ci = (
                    list(range(1, by_problem.shape[1] + 1)),
                    stats.interval(by_problem).tolist(),
                )
                curves[name] = Curve(ks, by_problem.mean(axis=0).tolist(), ci)
        measures = ("diffusion", "diffusion_full", "greedy", "greedy_full")
        batched = calibration.seconds(
            "batch", k=calibration.batched_budget(len(self.timed_problems)).k
        )
        spread = calibration.unsteadiness()
        rough = f"Timings of equal work spread by {spread:.0%}, so the timed budgets' k is rough."
        return replace(
            summary,
            curves=curves,
            crossover=stats.crossover(curves["ar_best_of_k"].accuracy, summary.rows[0].accuracy),
            timed_problems=len(self.timed_problems),
            median_seconds={each: calibration.seconds(each) for each in measures}
            | {"batched": batched},
            pool_flops=self._pool_flops(rows),
            notes=summary.notes + [rough] * (spread > _UNSTEADY),
        )

    def _pool_flops(self, rows: Rows) -> dict[str, float]:
        one, two = (rows.mean_cost(self.graph.node(self.pool), k).get("flops", 0) for k in (1, 2))
        return {"prompt": 2 * one - two, "sample": two - one}

    def _call(
        self, method: methods.Sample, models: Models
    ) -> tuple[Sampler, Models, str, list[np.ndarray]]:
        """Returns the call that the method makes, on the problems that are timed."""
        assert method.sampler
        prompter = self.graph.setup.prompter(method.model)
        template = prompter.template(method.prompt)
        sampler = replace(method.sampler, stop=prompter.stop(template, method.sampler.stop))
        return (
            sampler,
            models,
            method.model,
            [prompter.ids(p, template) for p in self.timed_problems],
        )


def resolve(settings: ComputeMatch) -> ComputeMatch:
    """Fills in the defaults that need no checkpoint."""
    models, _ = choose_models(settings.models)
    task, timed = task_named(settings.task), _DEFAULT_TIMED[models]
    limit = settings.limit or (_SMALL_LIMIT if models == "small" and not settings.data else None)
    length = _SOLUTION_LENGTH if task.has_steps and task.name != "countdown4" else SHORT_LENGTH
    length = SMALL_LENGTHS.get(task.name, length) if models == "small" else length
    return replace(
        settings,
        models=models,
        ar_model=full_name(settings.ar_model, COMPUTE_MATCHING, models),
        diffusion_model=full_name(settings.diffusion_model, COMPUTE_MATCHING, models),
        limit=limit,
        calibration_problems=settings.calibration_problems or min(timed, limit or timed),
        length=settings.length or length,
        steps=settings.steps or length,
        max_k=settings.max_k or _DEFAULT_POOLS[models],
        dtype=devices.resolve_dtype(settings.dtype),
    )


def experiment(settings: ComputeMatch) -> Experiment:
    """Returns the experiment, having refused bad input before any weights are fetched."""
    settings = resolve(settings)
    task = task_named(settings.task).prompted(settings.shots, settings.chat)
    setup = Setup(task, DataFiles(settings.data, settings.base_data), settings.limit)
    length, size = int(settings.length or 0), int(settings.max_k or 0)
    dream = presets.dream(length=length, steps=settings.steps, top_k=settings.diffusion_top_k)
    diffusion = methods.Sample(settings.diffusion_model, replace(dream, stop=Stop()))
    # The paper stops Qwen at any blank line, but strips Dream's output before cutting it there.
    greedy = methods.Sample(settings.ar_model, Autoregressive(length=length, stop=Stop(task.stop)))

    def sampled(method: methods.Sample, samples: int) -> methods.Sample:
        assert method.sampler
        draw = replace(method.sampler.draw, temperature=settings.temperature, top_p=settings.top_p)
        return replace(method, sampler=replace(method.sampler, draw=draw), samples=samples)

    graph, pool = Graph(setup, str(settings.dtype)), sampled(greedy, size)
    graph.node(greedy), graph.node(diffusion)
    rows: dict[str, methods.Method] = {"diffusion": diffusion, "ar_greedy": greedy}
    inputs: dict[str, methods.Method] = {"ar_pool": pool}
    if settings.diffusion_samples:
        inputs["diffusion_pool"] = sampled(diffusion, settings.diffusion_samples)
        rows["diffusion_best_of_k"] = methods.Oracle(inputs["diffusion_pool"])
    choices: dict[str, methods.Method] = {"ar_best_of_k": methods.Oracle(pool)}
    if not task.is_code:
        vote = {"ar_vote": methods.Vote(pool)}
        choices = {**choices, **vote} if task.has_verifier else {**vote, **choices}
    if task.has_verifier:
        inputs["random"] = methods.Guess(size)
        choices["random"] = methods.Oracle(inputs["random"])

    def fits(problem: Problem) -> bool:
        prompters = map(setup.prompter, (diffusion.model, greedy.model))
        rooms = (
            p.checkpoint.config.context - len(p.ids(problem, p.template("alone")))
            for p in prompters
        )
        return min(rooms) >= length

    candidates = task.timed_problems(
        setup.files, setup.problems, int(settings.calibration_problems or 0)
    )
    require(timed := list(filter(fits, candidates)), "no problem to be timed fits both models")
    settings = replace(settings, limit=len(setup.problems), calibration_problems=len(candidates))
    configs = [setup.checkpoint(method.model).config for method in (diffusion, greedy)]
    has_paper_shapes = all(parameter_count(config) == _PAPER_PARAMETERS for config in configs)
    return _Matched(
        name="compute_match",
        settings=settings,
        graph=graph,
        rows=rows | choices,
        inputs=inputs,
        baseline="diffusion",
        controls=["random"],
        roles={"ar_model": settings.ar_model, "diffusion_model": settings.diffusion_model},
        notes=list(_notes(settings, setup, has_paper_shapes)),
        named_by=settings.of_experiment(without="is_free"),
        diffusion=diffusion,
        greedy=greedy,
        pool=pool,
        budgeted=list(choices),
        timed_problems=timed,
        paper_k=PAPER_K.get(task.name) if has_paper_shapes else None,
    )


def _notes(settings: ComputeMatch, setup: Setup, has_paper_shapes: bool) -> Iterator[str]:
    prompters = [setup.prompter(name) for name in (settings.ar_model, settings.diffusion_model)]
    paper_models = list(COMPUTE_MATCHING["paper"].values())
    if not has_paper_shapes or settings.task not in PAPER_K:
        yield "These are not the paper's models and task, so its figures do not apply."
    elif [each.checkpoint.origin for each in prompters] != paper_models:
        yield f"The paper's figures are for the weights of {' and '.join(paper_models)}."
    own = vars(settings) | {"shots": setup.task.shots}
    defaults = ("diffusion_top_k", "temperature", "top_p", "seeds")
    papers = _PAPER_SETTINGS | {name: getattr(ComputeMatch, name) for name in defaults}
    changed = [
        f"{name} is {own[name]}, not {papers[name]}" for name in papers if own[name] != papers[name]
    ]
    yield (
        f"Unlike in the paper: {'; '.join([*changed, 'best-of-k is the unbiased estimate'])}; a "
        "right answer in another format counts; diffusion stops with its text; and intervals are "
        "widened where nearly all problems score alike."
    )
    if not setup.task.has_verifier:
        yield f"{setup.task.name} has no verifier at test time, so best-of-k is only a bound."
    if prompters[0].describe() != prompters[1].describe():
        yield "The two models read different prompts, so their costs are not like for like."
    if settings.task == "mini_sudoku" and any(each.is_small for each in prompters):
        yield "Mini Sudoku has only 288 solved grids, and the small models have seen them all."
