"""Runs methods on all problems at once: gathers their requests into batches, and charges them."""

import gc
import inspect
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from dlmjax.cost import Cost
from dlmjax.errors import require
from dlmjax.evaluation.graph import Node
from dlmjax.evaluation.store import Store
from dlmjax.methods.attempt import Attempt, TooLongError
from dlmjax.methods.requests import GenerationRequest, Request, Round
from dlmjax.methods.setup import Setup
from dlmjax.progress import track_batches
from dlmjax.runs.records import Answer
from dlmjax.runtime import devices
from dlmjax.runtime import model as runtime

_TRACES_AT_ONCE = 256
# A method that goes back and forth between models has no record until its end, so this bounds
# what a kill can lose.
_EXCHANGES_AT_ONCE = 256


class Models:
    """Loads a model when it is first asked for, so that finished work loads no weights."""

    def __init__(self, setup: Setup, dtype: str) -> None:
        self._setup, self._dtype = setup, dtype
        self.loaded: dict[str, runtime.Model] = {}

    def __getitem__(self, name: str) -> runtime.Model:
        if name not in self.loaded:
            checkpoint = self._setup.checkpoint(name)
            self.loaded[name] = runtime.Model.from_checkpoint(checkpoint, self._dtype)
        return self.loaded[name]

    def keep_only(self, names: Sequence[str] = ()) -> None:
        if self.loaded.keys() - set(names):
            self.loaded = {name: self.loaded[name] for name in names if name in self.loaded}
            gc.collect()


@dataclass(eq=False)
class _Job:
    """An attempt under way, and its ledger."""

    node: Node
    attempt: Attempt
    coroutine: Coroutine[Round, None, Answer | str]
    waiting: list[Request] = field(default_factory=list)
    unanswered: int = 0
    cost: Cost = field(default_factory=Cost)


_Asked = list[tuple[_Job, Any]]


def model_groups(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    """Yields the stored nodes in groups that need the same models, loading each set seldom."""
    waiting = [node for node in nodes if node.is_stored]

    def is_ready(node: Node) -> bool:
        return all(needed not in waiting and is_ready(needed) for needed in node.needs)

    last: set[str] = set()
    while ready := list(filter(is_ready, waiting)):
        # Models that a later node needs again can wait for it.
        needed_later = [set(node.models) for node in waiting if node not in ready]
        sets = [set(node.models) for node in ready]
        last = min(sets, key=lambda models: (not models <= last, models in needed_later))
        yield (group := [node for node in ready if set(node.models) == last])
        waiting = [node for node in waiting if node not in group]


class Runner:
    """Makes the answers that the store lacks."""

    def __init__(self, store: Store, models: Models, batch_size: int | None) -> None:
        self._store, self._models, self._batch_size = store, models, batch_size
        self._queues: dict[object, _Asked] = defaultdict(list)
        self._finished: list[tuple[Node, Answer]] = []

    def run(self, group: Sequence[Node], track: Callable[..., Any] = track_batches) -> None:
        """Runs nodes whose inputs are complete. Each answer is stored as soon as it is made."""
        missing = {
            (self._store.stage_of(node), each.number, each.seed, each.sample): (node, each)
            for node in group
            for each in self._store.missing(node)
        }
        attempts = list(missing.values())
        size = _EXCHANGES_AT_ONCE if len(group[0].models) > 1 else len(attempts) + 1
        parts = (attempts[at : at + size] for at in range(0, len(attempts), size))
        batches = (finished for part in parts for finished in self._run(part))
        label = ", ".join(dict.fromkeys(map(self._store.name, dict(attempts))))
        for finished in track(batches, label[:40], len(attempts)):
            for node in group:
                self._store.add(node, [answer for owner, answer in finished if owner is node])

    def _run(self, attempts: Sequence[tuple[Node, Attempt]]) -> Iterator[list[tuple[Node, Answer]]]:
        last_run: dict[object, int] = {}
        has_many_problems = len({attempt.number for _, attempt in attempts}) > 1
        generate = partial(_generate, batch_size=self._batch_size, is_round=has_many_problems)
        for node, attempt in attempts:
            self._start(node, attempt)
        for turn in count():
            yield self._take_finished()
            if not self._queues:
                return
            # Taking turns lets attempts that made a detour rejoin the others' next batch.
            key = min(self._queues, key=lambda key: last_run.get(key, -1))
            last_run[key], asked = turn, self._queues.pop(key)
            _, first = asked[0]
            serve = generate if isinstance(first, GenerationRequest) else _score
            served = serve(self._models[first.model], asked)
            for jobs in served:
                for job in jobs:
                    job.unanswered -= 1
                    if not job.unanswered:
                        self._advance(job)
                yield self._take_finished()

    def _take_finished(self) -> list[tuple[Node, Answer]]:
        finished, self._finished = self._finished, []
        return finished

    def _start(self, node: Node, attempt: Attempt) -> None:
        job = _Job(node, attempt, node.method.answer(attempt))
        kind = type(node.method).__name__
        require(inspect.iscoroutine(job.coroutine), f"{kind}.answer must be an `async def`")
        if self._store.lacks_input(node, attempt):
            job.coroutine.close()
            self._finish(job, Answer("", "too_long"))
        else:
            self._advance(job)

    def _advance(self, job: _Job) -> None:
        """Charges the round that has been answered, and runs the method up to its next."""
        if costs := [cost for request in job.waiting for cost in request.costs]:
            total = sum(costs, Cost())
            # Only a pool's samples share their prompt's pass.
            is_pooled = any(getattr(request, "is_pooled", False) for request in job.waiting)
            slowest, shared = max(cost.steps for cost in costs), total.prompt_flops * is_pooled
            job.cost += replace(total, steps=slowest, prompt_flops=shared)
        try:
            asked = job.coroutine.send(None)
        except StopIteration as finished:
            return self._finish(job, finished.value)
        except TooLongError:
            return self._finish(job, Answer("", "too_long"))
        kind = type(job.node.method).__name__
        require(isinstance(asked, Round), f"{kind}.answer may await only its attempt's calls")
        job.waiting, job.unanswered = asked.requests, len(asked.requests)
        for request in asked.requests:
            require(
                any(request.model in node.models for node in job.node.lineage),
                f"{kind} uses {request.model}, so it must name that model in a field of type "
                "methods.ModelName, which makes the weights part of its identity",
            )
            self._queues[request.batch].append((job, request))
        return None

    def _finish(self, job: _Job, result: object) -> None:
        attempt, method = job.attempt, job.node.method
        answer = Answer(result) if isinstance(result, str) else result
        is_valid = isinstance(answer, Answer) and isinstance(answer.text, str)
        require(is_valid, f"{type(method).__name__}.answer must return an Answer or a text")
        assert isinstance(answer, Answer)
        record = replace(
            answer,
            finish="length" if answer.finish == "paused" else answer.finish,
            state=None,
            problem=attempt.number,
            seed=attempt.seed,
            sample=attempt.sample,
            # An input's answer that is handed on was paid for in its own stage.
            solver_tokens=answer.solver_tokens if answer.inputs is None else None,
            cost=job.cost if method.has_known_cost else None,
            device=devices.name() if job.waiting else None,
            inputs=self._store.input_digest(job.node, attempt.number, attempt.seed, attempt.sample),
        )
        self._finished.append((job.node, record))


def _generate(
    model: runtime.Model, asked: _Asked, batch_size: int | None, is_round: bool
) -> Iterator[list[_Job]]:
    """Yields the jobs whose requests each chunk of passes has completed."""
    pools: dict[object, list[tuple[_Job, GenerationRequest, int]]] = defaultdict(list)
    for job, request in asked:
        key = (job.node, job.attempt.number) if request.is_pooled else request
        pools[key] += [(job, request, number) for number in range(len(request.draws))]
    samples, requests = list(pools.values()), []
    for own in samples:
        first, draws = own[0][1], [request.draws[number] for _, request, number in own]
        requests.append(runtime.Request(first.prompt, draws, first.length, first.after))
    chunks = model.stream_samples(
        requests, first.sampler, batch_size=batch_size, pause=first.pause, is_round=is_round
    )
    for chunk in chunks:
        completed = []
        for index, sample, generation in chunk:
            job, request, number = samples[index][sample]
            request.results[number] = generation
            completed += [job] * (len(request.results) == len(request.draws))
        yield completed


def _score(model: runtime.Model, asked: _Asked) -> Iterator[list[_Job]]:
    """Yields the jobs whose traces each batch has scored."""
    # Batches of like length waste the least on padding, and the widest compiles the others too.
    asked = sorted(asked, key=lambda pair: -sum(map(len, pair[1].steps)))
    for start in range(0, len(asked), _TRACES_AT_ONCE):
        batch = asked[start : start + _TRACES_AT_ONCE]
        traces = [(request.question, request.steps) for _, request in batch]
        after = [request.after for _, request in batch] if batch[0][1].keeps_cache else None
        for (_, request), result in zip(
            batch, model.score_with_costs(traces, after=after), strict=True
        ):
            request.result = result
        yield [job for job, _ in batch]
