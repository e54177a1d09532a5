"""Countdown: reach the target with + - * /, using each number exactly once."""

import random
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from dlmjax.errors import require
from dlmjax.files import Json
from dlmjax.grading.arithmetic import read_expression
from dlmjax.grading.final_answers import Stated
from dlmjax.grading.puzzle import Grade, Puzzle

_BOX = re.compile(r"\$*\\boxed\{(.*)\}\$*")
# Powers, factorials and decimals belong to the run, so that it is refused and not cut short.
_RUN = re.compile(r"(?:[0-9+\-*/() ^!]|\.(?=[0-9]))+")
_FRACTION = re.compile(r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}")
_SIGNS = {
    r"(?<![0-9)])\*\*(?! )([^\n]*?)(?<! )\*\*(?![0-9(])": r"\1",  # Bold, and not a power.
    r"\\times|\\cdot|\u00d7": "*",
    r"\\div|\u00f7": "/",
    r"\u2212": "-",
    r"\\left|\\right|\\[,;! ()\[\]]|\$": " ",
}


@dataclass(frozen=True)
class Countdown(Puzzle):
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

    def grade(self, output: str) -> Grade:
        """Grades the first line. A box around it or `= result` after it fails only `strict`."""
        line = output.strip().partition("\n")[0].strip()
        boxed = _BOX.fullmatch(line)
        text = (boxed[1] if boxed else line).partition("=")[0].strip()
        expression = read_expression(text)
        if expression is None:
            return Grade.unreadable(line)
        uses_numbers = sorted(expression.numbers) == sorted(self.numbers)
        is_correct = uses_numbers and expression.value == self.target
        return Grade.of("".join(text.split()), is_correct, is_exact=text == line)

    def grade_stated(self, places: Iterable[Stated]) -> Grade:
        """Grades a worked solution by the first place with an expression. LaTeX signs count."""
        for text, place in places:
            plain = _without_latex(text)
            if place == "box":
                # The expression may stand on either side of an equation.
                answer = max(plain.split("="), key=lambda side: len(re.findall("[0-9]+", side)))
            else:
                runs = _RUN.findall(plain)
                in_order = runs if place in ("hashes", "phrase") else reversed(runs)
                answer = next(filter(self._uses_enough, in_order), "")
            if answer or place == "box" or (place == "hashes" and re.search("[0-9]", text)):
                grade = self.grade(" ".join((answer or text).split()))
                return grade._replace(strict=grade.strict and place == "box" and answer == text)
        return Grade("no_answer", None, False)

    def _uses_enough(self, text: str) -> bool:
        expression = read_expression(text)
        return expression is not None and len(expression.numbers) >= len(self.numbers)

    def guess(self, generator: random.Random) -> str:
        """Combines the numbers in random order, from left to right, by random operations."""
        first, *rest = generator.sample(self.numbers, len(self.numbers))
        steps = (f"{generator.choice('+-*/')}{number}" for number in rest)
        return "(" * (len(rest) - 1) + str(first) + ")".join(steps)


def _without_latex(text: str) -> str:
    for pattern, sign in _SIGNS.items():
        text = re.sub(pattern, sign, text)
    for _ in range(3):  # Fractions within fractions, from the inside out.
        text = _FRACTION.sub(r"((\1)/(\2))", text)
    return text
