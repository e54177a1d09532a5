"""Linked sums: six steps of arithmetic that form a tree, and a number for an answer."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from dlmjax.files import Json
from dlmjax.tasks.splits import SPLITS, SplitSource, split_size

_COMPACT = "a={}+{} b={}+{} c=a+b d={}*{} e=c+d f=e+{}:"
_QUESTION = "Given a={}+{}, b={}+{}, c=a+b, d={}*{}, e=c+d and f=e+{}, what is f?"
_TERM, _FACTOR = range(10, 100), range(2, 10)
_RANGES = (_TERM, _TERM, _TERM, _TERM, _TERM, _FACTOR, _TERM)
_LARGEST_VALUE = 999
_FORMS = [
    re.compile(re.escape(form[:-1]).replace(r"\{\}", "([0-9]{1,2})") + "[:?]?")
    for form in (_COMPACT, _QUESTION)
]


@dataclass(frozen=True)
class LinkedSums:
    """One problem, by the seven numbers in its question."""

    numbers: tuple[int, ...]

    @classmethod
    def asked_in(cls, text: str) -> Self | None:
        """Reads either form of the question. Numbers out of the task's ranges give None."""
        found = next(filter(None, (form.fullmatch(text.strip()) for form in _FORMS)), None)
        problem = found and cls(tuple(map(int, found.groups())))
        return problem if problem and problem.is_in_range else None

    @property
    def question(self) -> str:
        return _QUESTION.format(*self.numbers)

    @property
    def compact_prompt(self) -> str:
        """The form that the small models read."""
        return _COMPACT.format(*self.numbers)

    @property
    def answer(self) -> int:
        *terms, left, right, last = self.numbers
        return sum(terms) + left * right + last

    @property
    def content(self) -> tuple[int, ...]:
        """A key that is equal for problems that differ only in the order of their terms."""
        *terms, left, right, last = self.numbers
        return left, right, *sorted([*terms, last])

    @property
    def is_in_range(self) -> bool:
        are_allowed = (n in allowed for n, allowed in zip(self.numbers, _RANGES, strict=True))
        return all(are_allowed) and self.answer <= _LARGEST_VALUE

    def steps(self) -> list[str]:
        """Returns a line for each letter, then the boxed answer."""
        a1, a2, b1, b2, d1, d2, last = self.numbers
        a, b, d = a1 + a2, b1 + b2, d1 * d2
        return [
            f"a={a1}+{a2}={a}",
            f"b={b1}+{b2}={b}",
            f"c={a}+{b}={a + b}",
            f"d={d1}*{d2}={d}",
            f"e={a + b}+{d}={a + b + d}",
            f"f={a + b + d}+{last}={self.answer}",
            f"\\boxed{{{self.answer}}}",
        ]

    def check_steps(self, steps: Sequence[str]) -> list[bool]:
        """Labels steps: one is right if it is a line of the solution, whatever came before it."""
        solution = self.steps()
        return [step in solution for step in steps]


def draw_problems(seed: int) -> Iterator[LinkedSums]:
    """Yields problems without end. It uses only `random()`, which Python keeps stable."""
    uniform = random.Random(seed).random
    while True:
        problem = LinkedSums(tuple(each[int(uniform() * len(each))] for each in _RANGES))
        if problem.answer <= _LARGEST_VALUE:
            yield problem


class _Splits(SplitSource):
    """The task's splits. Each leaves out the contents of those before it."""

    def generate(self, split: str, limit: int | None = None) -> list[LinkedSums]:
        seen: set[tuple[int, ...]] = set()

        def unseen(seed: int) -> Iterator[LinkedSums]:
            for problem in draw_problems(seed):
                if problem.content not in seen:
                    seen.add(problem.content)
                    yield problem

        # The shots come last, since there may be any number of them.
        for name in sorted(SPLITS, key=lambda name: name == "fewshot"):
            size = split_size(name, limit if name == split else None)
            problems = list(islice(unseen(SPLITS[name].seed), size))
            if name == split:
                break
        return problems

    def rows(self, split: str, limit: int | None = None) -> Iterable[Json]:
        return [
            {
                "question": each.question,
                "answer": str(each.answer),
                "solution": "\n".join(each.steps()),
            }
            for each in self.generate(split, limit)
        ]


LINKED_SUMS = _Splits()
