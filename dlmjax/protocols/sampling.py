"""Stages that hold a record for each problem, seed and sample. None on disk is made again."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product

from dlmjax.checkpoints.tokenizer import Tokenizer
from dlmjax.decoding.samplers import Diffusion, Sampler
from dlmjax.files import Json
from dlmjax.progress import track_batches
from dlmjax.runs.folder import Run
from dlmjax.runtime import devices
from dlmjax.runtime.ledger import Cost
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
    chunks = model().stream_samples(requests, sampler, batch_size=batch_size)
    replaying = model().tokenizer if isinstance(sampler, Diffusion) else None
    for finished in track_batches(chunks, name, sum(len(draws) for _, draws in wanted)):
        stage.append(
            label(wanted[index][0], *wanted[index][1][number]) | record_of(generation, replaying)
            for index, number, generation in finished
        )


def record_of(generation: Generation, replaying: Tokenizer | None = None) -> Json:
    """With a tokenizer, it holds all that a report needs to replay the order of filling."""
    record: Json = {"text": generation.text, "finish": generation.finish, "ids": generation.ids}
    if replaying:
        record["fill_order"] = generation.fill_order
        record["token_lengths"] = replaying.text_lengths(generation.ids)
    return record | spent(generation.cost)


def spent(cost: Cost) -> Json:
    """A record keeps its device, since it may be copied to another run or summarised elsewhere."""
    return {"cost": vars(cost), "device": devices.name()}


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


def are_recorded(run: Run, problems: int, stages: Mapping[str, Draws]) -> bool:
    """Whether every problem has these draws in these stages, whichever shard made them."""
    return not any(missing(run.stage(name), range(problems), stages[name]) for name in stages)


def are_graded(grades: Iterable[Json], problems: int, stages: Mapping[str, Draws]) -> bool:
    counts = Counter((grade["stage"], grade["seed"], grade["sample"]) for grade in grades)
    return all(counts[name, *draw] == problems for name in stages for draw in stages[name])
