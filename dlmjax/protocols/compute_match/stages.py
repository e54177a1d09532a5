"""The stages that write and grade answers. No answer on disk is made again."""

import functools
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import product

from dlmjax.decoding.samplers import Diffusion, Sampler
from dlmjax.files import Json
from dlmjax.progress import track
from dlmjax.runs.folder import Run
from dlmjax.runtime.model import Model, Prompt, Request
from dlmjax.tasks.problem import Problem

Draws = Sequence[tuple[int, int]]
"""A seed and a sample number for each answer to a problem."""

SINGLE: Draws = [(0, 0)]


def pool(seeds: Sequence[int], size: int) -> Draws:
    return list(product(seeds, range(size)))


def list_problems(run: Run, problems: Sequence[Problem]) -> None:
    stage = run.stage("problems")
    listed = {record["problem"] for record in stage}
    stage.append({"problem": i} | vars(each) for i, each in enumerate(problems) if i not in listed)


def generate(
    run: Run,
    name: str,
    draws: Draws,
    model: Callable[[], Model],
    prompts: Sequence[Prompt],
    sampler: Sampler,
    batch_size: int | None,
) -> None:
    stage = run.stage(name)
    missing = _missing(stage, len(prompts), draws)
    if not missing:
        return
    requests = [Request(prompts[problem], wanted) for problem, wanted in missing]
    finished = model().stream(requests, sampler, batch_size=batch_size)
    for index, generations in track(finished, name, len(requests)):
        problem, wanted = missing[index]
        stage.append(
            _label(problem, draw)
            | {"text": answer.text, "finish": answer.finish, "ids": answer.ids}
            | ({"fill_order": answer.fill_order} if isinstance(sampler, Diffusion) else {})
            | {"cost": vars(answer.cost)}
            for draw, answer in zip(wanted, generations, strict=True)
        )


def guess(run: Run, draws: Draws, problems: Sequence[Problem]) -> None:
    stage = run.stage("random")
    stage.append(
        _label(index, draw) | {"text": problems[index].guess(random.Random(f"{index}/{draw}"))}
        for index, wanted in _missing(stage, len(problems), draws)
        for draw in wanted
    )


def grade(run: Run, names: Iterable[str], problems: Sequence[Problem]) -> None:
    """Grades everything afresh, so that no verdict outlives its text or its grader."""
    grades = run.stage("grades")
    grades.clear()

    @functools.lru_cache(4096)
    def verdict(problem: int, text: str) -> Json:
        return problems[problem].grade(text)._asdict()

    grades.append(
        {"stage": name}
        | _label(record["problem"], (record["seed"], record["sample"]))
        | verdict(record["problem"], record["text"])
        for name in names
        for record in run.stage(name)
    )


def _label(problem: int, draw: tuple[int, int]) -> Json:
    return {"problem": problem, "seed": draw[0], "sample": draw[1]}


def _missing(records: Iterable[Json], problems: int, draws: Draws) -> list[tuple[int, Draws]]:
    done = defaultdict(set)
    for record in records:
        done[record["problem"]].add((record["seed"], record["sample"]))
    wanted = ([draw for draw in draws if draw not in done[problem]] for problem in range(problems))
    return [(problem, draws) for problem, draws in enumerate(wanted) if draws]
