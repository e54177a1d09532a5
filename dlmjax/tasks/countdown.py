"""Countdown: reach the target with + - * /, using each number exactly once."""

import random
import re
from dataclasses import dataclass
from typing import Self

from dlmjax.errors import require
from dlmjax.files import Json
from dlmjax.tasks.arithmetic import read_expression
from dlmjax.tasks.problem import Grade, Problem

_BOX = re.compile(r"\$*\\boxed\{(.*)\}\$*")


@dataclass(frozen=True)
class Countdown(Problem):
    numbers: tuple[int, ...]
    """Largest first."""
    target: int

    @classmethod
    def from_metadata(cls, question: str, answer: str, metadata: Json) -> Self:
        numbers, target = metadata.get("numbers"), metadata.get("target")
        require(
            isinstance(numbers, list)
            and numbers
            and all(type(number) is int and number >= 0 for number in numbers)
            and type(target) is int,
            "its metadata needs `numbers`, a list of whole numbers, and a whole `target`",
        )
        return cls(question, answer, tuple(sorted(metadata["numbers"])[::-1]), metadata["target"])

    @property
    def content(self) -> tuple[tuple[int, ...], int]:
        return self.numbers, self.target

    @property
    def compact_prompt(self) -> str:
        return f"{self.target} from {' '.join(map(str, self.numbers))}:"

    @property
    def compact_trace_prompt(self) -> str:
        """Asks a small model for one operation a line, then the boxed expression."""
        return f"steps to {self.compact_prompt}"

    def grade(self, output: str) -> Grade:
        """Reads the first line. A box around it or `= result` after it fails only `strict`."""
        line = output.strip().partition("\n")[0].strip()
        boxed = _BOX.fullmatch(line)
        text = (boxed[1] if boxed else line).partition("=")[0].strip()
        expression = read_expression(text)
        if expression is None:
            return Grade.unreadable(line)
        uses_numbers = sorted(expression.numbers) == sorted(self.numbers)
        is_correct = uses_numbers and expression.value == self.target
        return Grade.of("".join(text.split()), is_correct, is_exact=text == line)

    def guess(self, generator: random.Random) -> str:
        """The numbers in random order, combined from left to right by random operations."""
        first, *rest = generator.sample(self.numbers, len(self.numbers))
        steps = (f"{generator.choice('+-*/')}{number}" for number in rest)
        return "(" * (len(rest) - 1) + str(first) + ")".join(steps)
