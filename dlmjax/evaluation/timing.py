"""Times a call as a user would wait for it, but never while it compiles."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

from dlmjax.evaluation.grades import IncompleteError
from dlmjax.evaluation.graph import Node, in_order
from dlmjax.evaluation.runner import Models, Runner, model_groups
from dlmjax.evaluation.store import Store
from dlmjax.progress import track
from dlmjax.runs.records import Answer, Timing
from dlmjax.runs.stage import Stage
from dlmjax.runtime import devices
from dlmjax.runtime.model import Model
from dlmjax.settings import Running, Shard


def warm_seconds[Result](
    call: Callable[[], Result], models: Sequence[Model]
) -> tuple[Result, float]:
    """Returns the result and its time, repeating a call that used a program for the first time."""
    while True:
        known, started = sum(len(model.programs) for model in models), time.perf_counter()
        result = call()
        seconds = time.perf_counter() - started
        if known == sum(len(model.programs) for model in models):
            return result, seconds
        if devices.has_accelerator():
            call()  # A program's second run is slow too, since it builds the CUDA graph.


def answer_alone(
    node: Node, problem: int, models: Models, settings: Running, keeps_models: bool = True
) -> Store:
    """Runs a node and its inputs on one problem and the first seed, and stores nothing on disk."""
    store = Store(node.graph, [problem], settings.seeds[:1], settings)
    for group in model_groups(in_order([node])):
        if not keeps_models:
            models.keep_only(group[0].models)
        Runner(store, models, settings.batch_size).run(group, track=lambda batches, *_: batches)
    return store


def time_alone(
    node: Node, stage: Stage[Timing], shard: Shard, models: Models, settings: Running
) -> None:
    """Times the node's own code on each problem that the stage lacks, all its models in memory."""
    done = {timing.problem for timing in stage}
    wanted = [p for p in shard.problems(len(node.graph.setup.problems)) if p not in done]

    def answer(problem: int) -> Answer:
        store = answer_alone(node, problem, models, settings)
        return store.answers_of(node, problem, settings.seeds[0])[0]

    for problem in track(wanted, "latency"):
        loaded = [models[name] for each in node.lineage for name in each.models]
        result, seconds = warm_seconds(partial(answer, problem), loaded)
        taken = None if result.finish == "too_long" else seconds
        stage.append(
            [Timing(problem=problem, seconds=taken, text=result.text, device=devices.name())]
        )


def median_latency(timings: Sequence[Timing], problems: int) -> float | None:
    if len(timings) < problems:
        raise IncompleteError
    seconds = [timing.seconds for timing in timings if timing.seconds]
    return median(seconds) if seconds else None
