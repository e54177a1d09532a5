"""The tasks that the small models work out in steps: their solutions, and their steps' labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dlmjax.grading.countdown_steps import check_steps
from dlmjax.tasks import linked_sums
from dlmjax.tasks.linked_sums import LinkedSums
from dlmjax.tasks.wording import COMPACT
from dlmjax.training.examples import Example, SmallProblem, countdown4_chains


class Solved(NamedTuple):
    problem: SmallProblem
    steps: list[str]
    """The last is the boxed answer."""

    def answer_from(self, evidence: str) -> Example:
        """Returns the solver's prompt with this evidence, and the right answer."""
        solve = COMPACT["solve"]
        prompt = solve.filled(self.problem.compact_prompt, evidence) + solve.opening
        return Example(self.problem, prompt, self.steps[-1].removeprefix(solve.opening))


@dataclass(frozen=True)
class WorkedTask:
    name: str
    solved: Callable[[np.random.Generator], Iterator[Solved]]
    check_steps: Callable[[Any, Sequence[str]], list[bool]]
    """Labels a problem's steps by rule."""

    def traces(self, generator: np.random.Generator) -> Iterator[Example]:
        """Yields problems, each with its steps."""
        for problem, steps in self.solved(generator):
            prompt = COMPACT["explore"].filled(problem.compact_prompt)
            yield Example(problem, prompt, "\n".join(steps))

    def bare_answers(self, generator: np.random.Generator) -> Iterator[Example]:
        """Yields the solver's prompts with no evidence in them."""
        return (each.answer_from("") for each in self.solved(generator))


def _solved_countdowns(generator: np.random.Generator) -> Iterator[Solved]:
    return (Solved(each.problem(), each.steps()) for each in countdown4_chains(generator))


def _solved_sums(generator: np.random.Generator) -> Iterator[Solved]:
    return (Solved(each, each.steps()) for each in _sums(generator))


def _sums(generator: np.random.Generator) -> Iterator[LinkedSums]:
    return linked_sums.draw_problems(int(generator.integers(2**62)))


COUNTDOWN4 = WorkedTask("countdown4", _solved_countdowns, check_steps)
LINKED_SUMS = WorkedTask("linked_sums", _solved_sums, LinkedSums.check_steps)
WORKED_TASKS = {task.name: task for task in (COUNTDOWN4, LINKED_SUMS)}
