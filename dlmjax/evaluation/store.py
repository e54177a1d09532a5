"""The answers of a run's nodes: read from its folder, reused from others, or newly made."""

import functools
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dlmjax.errors import require
from dlmjax.evaluation.costs import Costs
from dlmjax.evaluation.grades import Grades, IncompleteError
from dlmjax.evaluation.graph import Graph, Node
from dlmjax.files import digest
from dlmjax.methods.attempt import Attempt
from dlmjax.methods.method import Choice, Method
from dlmjax.progress import say
from dlmjax.runs.folder import Run
from dlmjax.runs.records import Answer, GradeRecord, SampleKey
from dlmjax.settings import Grading

_NO_TOKENS: dict[str, Any] = dict.fromkeys(
    ["ids", "log_probs", "token_lengths", "fill_order", "revisions"]
)

Reusable = Mapping[Node, Sequence[tuple[str, list[Answer]]]]
"""For a node, where each other run has its answers to the same problems, and those answers."""


class Store:
    """Holds the answers to some problems. Without a `run`, it keeps them in memory alone."""

    def __init__(
        self,
        graph: Graph,
        problems: Sequence[int],
        seeds: Sequence[int],
        grading: Grading,
        run: Run | None = None,
        reusable: Reusable | None = None,
    ) -> None:
        self.graph, self.problems, self.seeds, self.run = graph, problems, seeds, run
        self._reusable = reusable or {}
        self._records: dict[object, dict[SampleKey, Answer]] = {}
        self.verdicts = Grades(graph.setup, grading, self.name, self.all_answers)
        self.costs = Costs(self.answers_of)
        # A node is read only once it is complete, so what follows from it can be remembered.
        self._pool = functools.cache(self._read_pool)
        self._pool_digest = functools.cache(lambda *at: _digest(self.answers_of(*at)))
        self.weights = functools.cache(self._weights)

    def name(self, node: Node) -> str:
        """Returns the name of a node's stage."""
        if self.run is None:
            return type(node.method).__name__.lower()
        key = node.provenance.key
        return next(name for name, each in self.run.provenance.items() if each.key == key)

    def stage_of(self, node: Node) -> object:
        """Returns what the nodes of one stage share, such as two sizes of one pool."""
        return node.provenance.key if self.run else node

    def missing(self, node: Node) -> list[Attempt]:
        """Returns an attempt for each answer that neither this folder nor another one has."""
        records, wanted = self._loaded(node), dict.fromkeys(self._keys(node))
        outdated = [key for key in wanted if key in records and not self._has(node, key)]
        for key in outdated:
            del records[key]
        if self.run and outdated:
            self.run.replace(self.run.answers(self.name(node)), records.values())
        for origin, answers in self._reusable.get(node, ()):
            usable = [a for a in answers if a.key in wanted and self._is_current(node, a)]
            if new := [answer for answer in usable if answer.key not in records]:
                say(f"Reusing {origin}")
                self.add(node, new)
        return [self._attempt(node, *key) for key in wanted if key not in records]

    def add(self, node: Node, answers: Sequence[Answer]) -> None:
        if answers and self.run:
            self.run.answers(self.name(node)).append(answers)
        self._loaded(node).update((answer.key, self._lean(answer)) for answer in answers)

    def answers_of(self, node: Node, problem: int, seed: int) -> list[Answer]:
        return self._pool(node, problem, seed if node.is_seeded else 0)

    def all_answers(self, node: Node) -> Iterator[list[Answer]]:
        """Yields the node's answers to each problem on each seed."""
        return (self.answers_of(node, *at) for at in self._tries(node))

    def grades_of(self, node: Node, problem: int, seed: int) -> list[GradeRecord]:
        return self.verdicts.of(node.source, self.answers_of(node, problem, seed))

    def lacks_input(self, node: Node, attempt: Attempt) -> bool:
        """Whether the problem did not fit the model of one of the node's inputs."""
        pools = (self.answers_of(each.source, attempt.number, attempt.seed) for each in node.inputs)
        return any(map(is_too_long, pools))

    def input_digest(self, node: Node, problem: int, seed: int, sample: int) -> str:
        if node.method.is_elementwise:
            return _digest(self.answers_of(node.inputs[0], problem, seed)[sample : sample + 1])
        return "+".join(self._pool_digest(each, problem, seed) for each in node.inputs)

    # What an attempt can read of its method's inputs.

    def answers(self, method: Method, problem: int, seed: int) -> list[Answer]:
        return list(self.answers_of(self.graph.input(method), problem, seed))

    def grades(self, method: Method, problem: int, seed: int) -> list[GradeRecord]:
        return self.grades_of(self.graph.input(method), problem, seed)

    def votes(self, method: Method, problem: int, seed: int) -> list[str | None]:
        node = self.graph.input(method)
        return self.verdicts.votes(node.source, self.answers_of(node, problem, seed))

    def mean_flops(self, method: Method, problem: int) -> float:
        costs = [self.costs.of(self.graph.input(method), problem, seed) for seed in self.seeds]
        return sum(cost.flops for cost in costs) / len(costs)

    def _attempt(self, node: Node, problem: int, seed: int, sample: int = 0) -> Attempt:
        return Attempt(self.graph.setup, self, problem, seed, sample, len(node.lineage))

    def _tries(self, node: Node) -> list[tuple[int, int]]:
        seeds = self.seeds if node.is_seeded else [0]
        return [(problem, seed) for problem in self.problems for seed in seeds]

    def _keys(self, node: Node) -> Iterator[SampleKey]:
        for at in self._tries(node):
            yield from ((*at, n) for n in range(node.method.answer_count(self._attempt(node, *at))))

    def _loaded(self, node: Node) -> dict[SampleKey, Answer]:
        if (stage := self.stage_of(node)) not in self._records:
            stored = self.run.answers(self.name(node)) if self.run else ()
            self._records[stage] = {answer.key: self._lean(answer) for answer in stored}
        return self._records[stage]

    def _has(self, node: Node, key: SampleKey) -> bool:
        answer = self._loaded(node).get(key)
        return answer is not None and self._is_current(node, answer)

    def _is_current(self, node: Node, answer: Answer) -> bool:
        """Whether the answer was made from its inputs as they are now. Format 1 did not say."""
        return not answer.inputs or answer.inputs == self.input_digest(node, *answer.key)

    def _lean(self, answer: Answer) -> Answer:
        """Drops tokens that no method will read, which are most of a large pool's memory."""
        is_read = not self.run or self.graph.reads_tokens
        return answer if is_read else replace(answer, **_NO_TOKENS)

    def _read_pool(self, node: Node, problem: int, seed: int) -> list[Answer]:
        if not node.is_stored:
            candidates = self.answers_of(node.inputs[0], problem, seed)
            weights = self.weights(node, problem, seed)
            chance = random.Random(f"{seed}/{problem}")
            return chance.choices(candidates, weights) if any(weights) else []
        records, attempt = self._loaded(node), self._attempt(node, problem, seed)
        keys = [(problem, seed, sample) for sample in range(node.method.answer_count(attempt))]
        if not all(self._has(node, key) for key in keys):
            raise IncompleteError
        answers = [records[key] for key in keys]
        if not node.method.is_elementwise:
            return answers
        return list(map(_with_tokens, answers, self.answers_of(node.inputs[0], problem, seed)))

    def _weights(self, node: Node, problem: int, seed: int) -> Sequence[float]:
        assert isinstance(node.method, Choice)
        given = node.method.weights(self._attempt(node, problem, seed))
        weights = list(given) if isinstance(given, Iterable) else [-1.0]
        count = len(self.answers_of(node.inputs[0], problem, seed))
        is_valid = len(weights) == count and min(weights, default=0) >= 0
        require(
            is_valid and round(sum(weights), 6) in (0, 1),
            f"{type(node.method).__name__} must give each of the {count} answers a weight, "
            "and the weights must add up to 1, or all be 0",
        )
        return weights


def is_too_long(pool: Sequence[Answer]) -> bool:
    """Whether the problem did not fit the model for any of these answers."""
    return {answer.finish for answer in pool} == {"too_long"}


def _with_tokens(answer: Answer, source: Answer) -> Answer:
    """Returns an answer with the tokens of the one that it repeats, which are stored only once."""
    if answer.ids or answer.text != source.text:
        return answer
    return replace(answer, **{name: getattr(source, name) for name in _NO_TOKENS})


def _digest(answers: Sequence[Answer]) -> str:
    return digest([(answer.text, answer.scores) for answer in answers])[:8]
