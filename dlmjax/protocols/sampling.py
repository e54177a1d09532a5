"""Stages that hold a record for each problem, seed and sample. None on disk is made again."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product

from dlmjax.decoding.samplers import Diffusion, Sampler
from dlmjax.files import Json
from dlmjax.progress import track
from dlmjax.runs.folder import Run
from dlmjax.runtime.model import Model, Prompt, Request
from dlmjax.runtime.slots import Generation

Draws = Sequence[tuple[int, int]]
"""A seed and a sample number for each answer to a problem."""

SINGLE: Draws = [(0, 0)]


def pool(seeds: Sequence[int], size: int) -> Draws:
    return list(product(seeds, range(size)))


def list_problems(run: Run, problems: Sequence[Json]) -> None:
    stage = run.stage("problems")
    listed = {record["problem"] for record in stage}
    stage.append(
        {"problem": i} | problems[i] for i in run.problems(len(problems)) if i not in listed
    )


def generate(
    run: Run,
    name: str,
    draws: Draws | Mapping[int, Draws],
    model: Callable[[], Model],
    prompts: Sequence[Prompt],
    sampler: Sampler,
    batch_size: int | None,
) -> None:
    stage = run.stage(name)
    wanted = missing(stage, run.problems(len(prompts)), draws)
    if not wanted:
        return
    requests = [Request(prompts[problem], draws) for problem, draws in wanted]
    finished = model().stream(requests, sampler, batch_size=batch_size)
    for index, generations in track(finished, name, len(requests)):
        problem, draws = wanted[index]
        stage.append(
            label(problem, *draw) | record_of(generation, sampler)
            for draw, generation in zip(draws, generations, strict=True)
        )


def record_of(generation: Generation, sampler: Sampler) -> Json:
    order = {"fill_order": generation.fill_order} if isinstance(sampler, Diffusion) else {}
    text = {"text": generation.text, "finish": generation.finish, "ids": generation.ids}
    return text | order | {"cost": vars(generation.cost)}


def label(problem: int, seed: int, sample: int) -> Json:
    return {"problem": problem, "seed": seed, "sample": sample}


def key_of(record: Json) -> tuple[int, int, int]:
    return record["problem"], record["seed"], record["sample"]


def missing(
    records: Iterable[Json], problems: range, draws: Draws | Mapping[int, Draws]
) -> list[tuple[int, Draws]]:
    """The draws that each problem lacks, of those wanted for all problems or for each."""
    done = defaultdict(set)
    for problem, seed, sample in map(key_of, records):
        done[problem].add((seed, sample))
    wanted = draws if isinstance(draws, Mapping) else dict.fromkeys(problems, draws)
    lacking = {p: [draw for draw in wanted[p] if draw not in done[p]] for p in problems}
    return [(problem, draws) for problem, draws in lacking.items() if draws]


def is_complete(
    run: Run, problems: int, graded: Mapping[str, Draws], ungraded: Mapping[str, Draws]
) -> bool:
    """Whether every problem has these draws in these stages, whichever shard made them."""
    grades: dict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
    for grade in run.stage("grades"):
        grades[grade["stage"]][grade["seed"], grade["sample"]] += 1
    if any(grades[name][draw] < problems for name, draws in graded.items() for draw in draws):
        return False
    stages = {**graded, **ungraded}
    return not any(missing(run.stage(name), range(problems), stages[name]) for name in stages)
