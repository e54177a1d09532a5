"""Grades a run's answers, and groups the equal ones that a vote counts together."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations

from dlmjax.evaluation.graph import Node
from dlmjax.evaluation.identity import Description, module_digests
from dlmjax.files import digest
from dlmjax.grading.code.programs import has_closed_block
from dlmjax.grading.final_answers import has_marked_answer
from dlmjax.grading.puzzle import Grade
from dlmjax.grading.solutions import equal_answers
from dlmjax.methods.setup import Setup
from dlmjax.runs.records import Answer, GradeRecord, Outcome, SampleKey
from dlmjax.settings import Grading
from dlmjax.tasks.verdicts import AnyGrade, grade_answers, grading_limits


class IncompleteError(Exception):
    """A record is missing, since another shard has yet to write it."""


class Grades:
    """Grades a stage when its verdicts are first needed, so that none outlives its grader."""

    def __init__(
        self,
        setup: Setup,
        settings: Grading,
        name: Callable[[Node], str],
        pools: Callable[[Node], Iterator[list[Answer]]],
    ) -> None:
        self._setup, self._settings, self._name, self._pools = setup, settings, name, pools
        self._by_text: dict[tuple[int, str], AnyGrade] = {}
        self._by_node: dict[Node, dict[SampleKey, GradeRecord]] = {}
        self._votes: dict[Node, dict[SampleKey, str | None]] = {}

    @functools.cached_property
    def grader(self) -> str:
        """A digest of all that a verdict depends on, besides its text."""
        task, description = self._setup.task, Description()
        own = description.of([task.grade, [problem.gold for problem in self._setup.problems]])
        code = module_digests("dlmjax.tasks.verdicts", ignored=("settings", "errors"))
        return digest([grading_limits(task, self._settings), own, description.code, code])[:8]

    def take(self, nodes: Sequence[Node], stored: Iterable[GradeRecord]) -> None:
        """Uses the verdicts that the shards have stored, unless another grader gave them."""
        by_name: dict[str, dict[SampleKey, GradeRecord]] = {self._name(node): {} for node in nodes}
        for record in stored:
            if record.grader == self.grader and record.stage in by_name:
                by_name[record.stage][record.key[1:]] = record
        self._by_node |= {node: by_name[self._name(node)] for node in nodes}

    def grade(self, nodes: Sequence[Node]) -> list[GradeRecord]:
        """Grades all answers of these nodes in one go. Each distinct text is graded once."""
        new = {
            node: [answer for pool in self._pools(node) for answer in pool]
            for node in nodes
            if node not in self._by_node
        }
        texts = {(a.problem, a.text) for n in new if not n.method.writes_plans for a in new[n]}
        cases = sorted(texts - self._by_text.keys())
        pairs = [(text, self._setup.problems[problem].gold) for problem, text in cases]
        self._by_text |= zip(
            cases, grade_answers(self._setup.task, pairs, self._settings), strict=True
        )
        for node, answers in new.items():
            name, is_plan = self._name(node), node.method.writes_plans
            self._by_node[node] = {each.key: self._record(name, each, is_plan) for each in answers}
        return [record for node in nodes for record in self._by_node[node].values()]

    def of(self, node: Node, answers: Sequence[Answer]) -> list[GradeRecord]:
        if node not in self._by_node:
            self.grade([node])
        try:
            return [self._by_node[node][answer.key] for answer in answers]
        except KeyError:
            raise IncompleteError from None

    def votes(self, node: Node, answers: Sequence[Answer]) -> list[str | None]:
        if node not in self._votes:
            self._votes[node] = self._all_votes(node)
        return [self._votes[node][answer.key] for answer in answers]

    def _record(self, stage: str, answer: Answer, is_plan: bool) -> GradeRecord:
        grade = Grade("no_answer") if is_plan else self._by_text[answer.problem, answer.text]
        outcome: Outcome | None = None if is_plan else grade.verdict
        if answer.finish == "too_long":
            grade, outcome = Grade("no_answer"), "too_long"
        elif answer.finish == "length" and outcome in ("wrong", "no_answer"):
            is_whole = self._setup.task.is_code and has_closed_block(answer.text)
            outcome = outcome if is_whole else "cut_off"
        problem, seed, sample = answer.key
        return GradeRecord(
            **{"stage": stage, "problem": problem, "seed": seed, "sample": sample},  # type: ignore[arg-type]
            **grade._asdict(),
            outcome=outcome,
            grader=self.grader,
        )

    def _all_votes(self, node: Node) -> dict[SampleKey, str | None]:
        task, ballots = self._setup.task, []
        for pool in self._pools(node):
            # The last number of a text that was cut off is no vote.
            is_open = [a.finish == "length" and task.has_steps for a in pool]
            ballots.append(
                {
                    answer.key: None if cut and not has_marked_answer(answer.text) else grade.answer
                    for answer, grade, cut in zip(pool, self.of(node, pool), is_open, strict=True)
                }
            )
        counts = [Counter(filter(None, ballot.values())) for ballot in ballots]
        # A puzzle votes on the answer as written, since every right one has the same value.
        compared = counts if task.is_maths else []
        pairs = list({pair for count in compared for pair in combinations(sorted(count), 2)})
        are_equal = equal_answers(pairs, self._settings.time_limit)
        equal = {frozenset(pair) for pair, same in zip(pairs, are_equal, strict=True) if same}
        leaders = [_leaders(count, equal) for count in counts]
        return {
            key: leader.get(answer or "")
            for ballot, leader in zip(ballots, leaders, strict=True)
            for key, answer in ballot.items()
        }


def _leaders(counts: Counter[str], equal: set[frozenset[str]]) -> dict[str, str]:
    """Groups answers that all equal each other, and returns the commonest of each one's group."""
    groups: list[list[str]] = []
    for answer, _ in counts.most_common():
        for group in groups if equal else ():
            if all(frozenset((answer, other)) in equal for other in group):
                group.append(answer)
                break
        else:
            groups.append([answer])
    return {answer: group[0] for group in groups for answer in group}
