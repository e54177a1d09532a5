"""The stages that run a model. Each reads records and adds those that its file lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dlmjax.files import Json
from dlmjax.progress import track
from dlmjax.protocols import sampling
from dlmjax.protocols.sampling import key_of, label
from dlmjax.protocols.stitching.explorer import Explorer
from dlmjax.protocols.stitching.plan import Plan
from dlmjax.protocols.stitching.roles import OTHER_DRAW, RewardModel, Solver, Writer
from dlmjax.protocols.stitching.rsd import Speculation
from dlmjax.protocols.stitching.selection import Confident, Selector, Trace, as_trace, selectors
from dlmjax.protocols.stitching.splitting import steps_of
from dlmjax.runs.folder import Run
from dlmjax.runs.stage import Stage
from dlmjax.runtime.ledger import Cost
from dlmjax.runtime.model import Request
from dlmjax.tasks.final_answers import before_end

_TRACES_AT_ONCE = 256

Pools = dict[tuple[int, int], list[Trace]]
"""The scored traces of each problem and seed."""
_Unsolved = tuple[Stage, Json, np.ndarray]


def explore(plan: Plan, run: Run, explorer: Explorer) -> None:
    draws, batch_size = plan.answer_draws(), plan.settings.batch_size
    for name, prompt, sampler in (
        ("explore", explorer.prompter.explore, explorer.sampler),
        ("single", explorer.single_prompt, explorer.single_sampler),
    ):
        if name in draws:
            prompts = list(map(prompt, plan.questions))
            sampling.generate(run, name, draws[name], explorer.model, prompts, sampler, batch_size)


def take_rollouts(plan: Plan, run: Run, given: Sequence[Sequence[str]]) -> None:
    stage = run.stage("explore")
    draws = {p: sampling.pool(plan.settings.seeds, len(traces)) for p, traces in enumerate(given)}
    has_ends = any(before_end(trace) != trace for traces in given for trace in traces)
    stage.append(
        label(problem, seed, sample) | _given_record(given[problem][sample], has_ends)
        for problem, wanted in sampling.missing(stage, run.problems(len(given)), draws)
        for seed, sample in wanted
    )


def score(plan: Plan, run: Run, prm: RewardModel) -> None:
    stage = run.stage("score")
    done = set(map(key_of, stage))
    traces = {
        key_of(r): steps_of(r["text"], plan.task.style)
        for r in run.stage("explore")
        if key_of(r) not in done
    }
    # Batches of like length waste the least on padding, and the widest compiles the others too.
    keys = sorted(traces, key=lambda key: (-sum(map(len, traces[key])), key))
    for start in track(range(0, len(keys), _TRACES_AT_ONCE), "score"):
        batch = keys[start : start + _TRACES_AT_ONCE]
        results = prm.score([(plan.questions[key[0]], traces[key]) for key in batch])
        stage.append(
            label(*key) | {"steps": traces[key], "scores": scores} | sampling.spent(cost)
            for key, (scores, cost) in zip(batch, results, strict=True)
        )


def read_pools(run: Run) -> Pools:
    pools = defaultdict(list)
    for record in sorted(run.stage("score"), key=key_of):
        trace = as_trace(record["sample"], record["steps"], record["scores"])
        pools[record["problem"], record["seed"]].append(trace)
    return pools


def solve(plan: Plan, run: Run, solver: Solver) -> None:
    """All methods' prompts go through the solver together, and so share its compiled programs."""
    settings, pools = plan.settings, read_pools(run)
    no_pools: Pools = {(problem, 0): [] for problem in run.problems(len(plan.questions))}
    briefs: list[_Unsolved] = []
    for method, selector in (selectors(settings.delta) | {"no_evidence": Confident()}).items():
        if method in settings.methods:
            own = no_pools if method == "no_evidence" else pools
            briefs += _briefs(plan, run.stage(method), solver, own, selector)
    if briefs:
        requests = [Request(prompt, sampling.SINGLE) for _, _, prompt in briefs]
        finished = solver.model().stream(requests, solver.sampler, batch_size=settings.batch_size)
        for index, [solution] in track(finished, "solve", len(requests)):
            stage, record, _ = briefs[index]
            text = {"text": solver.opening + str(solution.text)}
            stage.append([record | sampling.record_of(solution) | text])
    if "solver_alone" in settings.methods:
        _reason_alone(plan, run, solver)


def speculate(plan: Plan, run: Run, draft: Writer, prm: RewardModel, solver: Solver) -> None:
    stage, settings = run.stage("rsd"), plan.settings
    wanted = sampling.missing(stage, run.problems(len(plan.questions)), sampling.SINGLE)
    speculation = Speculation(draft, prm, solver, settings.rsd_threshold, settings.batch_size)
    solved = (
        each
        for start in range(0, len(wanted), _TRACES_AT_ONCE)
        for each in speculation.solve(
            {p: plan.questions[p] for p, _ in wanted[start : start + _TRACES_AT_ONCE]}
        )
    )
    for problem, record in track(solved, "rsd", len(wanted)):
        stage.append([label(problem, 0, 0) | record])


def _given_record(trace: str, has_ends: bool) -> Json:
    """In a file that keeps end tokens, a trace without one was cut off."""
    text = before_end(trace)
    return {"text": text} | (
        {"finish": "length" if text == trace else "end_token"} if has_ends else {}
    )


def _briefs(
    plan: Plan, stage: Stage, solver: Solver, pools: Pools, selector: Selector
) -> Iterator[_Unsolved]:
    """The records that the stage lacks, each with its prompt. One too long is written at once."""
    done = {key_of(record)[:2] for record in stage}
    for problem, seed in sorted(pools.keys() - done):
        evidence, prompt = solver.brief(plan.questions[problem], pools[problem, seed], selector)
        record = label(problem, seed, 0) | {
            "evidence": [step[:2] for step in evidence.kept],
            "dropped": [step[:2] for step in evidence.dropped],
        }
        if prompt is None:
            stage.append([record | {"text": "", "finish": "length"} | sampling.spent(Cost())])
        else:
            record["prompt"] = solver.prompter.tokenizer.decode(prompt)
            yield stage, record, np.array(prompt, np.int32)


def _reason_alone(plan: Plan, run: Run, solver: Solver) -> None:
    settings = plan.settings
    prompts, sampler = list(map(solver.prompter.alone, plan.questions)), plan.alone_sampler
    sampling.generate(
        run, "solver_alone", sampling.SINGLE, solver.model, prompts, sampler, settings.batch_size
    )
    if "solver_vote" in settings.methods:
        stitching, alone = _flops(run, "explore", "score", "stitch"), _flops(run, "solver_alone")
        counts = {p: stitching[p] // (len(settings.seeds) * alone[p]) for p in alone}
        draws = {p: sampling.pool(settings.seeds, max(1, count)) for p, count in counts.items()}
        sampled = replace(sampler, draw=OTHER_DRAW)
        sampling.generate(
            run, "solver_vote", draws, solver.model, prompts, sampled, settings.batch_size
        )


def _flops(run: Run, *stages: str) -> Counter[int]:
    """By problem."""
    flops: Counter[int] = Counter()
    for name in stages:
        for record in run.stage(name):
            flops[record["problem"]] += record["cost"]["flops"]
    return flops
