"""Defines a grade, and what every puzzle offers."""

import random
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from dlmjax.files import Json

Verdict = Literal["correct", "wrong", "no_answer", "timeout"]

BLANK_LINE = "\n\n"


class Grade(NamedTuple):
    verdict: Verdict
    answer: str | None = None
    """The answer as read, to show and to vote on. None if it could not be read."""
    strict: bool = False
    """Whether it is correct and also written exactly as the question asks."""

    @classmethod
    def of(cls, answer: str, is_correct: bool, *, is_exact: bool) -> Self:
        return cls("correct" if is_correct else "wrong", answer, is_correct and is_exact)

    @classmethod
    def unreadable(cls, text: str) -> Self:
        """Grades text that holds no answer. With a digit in it, it is a wrong attempt."""
        return cls("wrong" if any(map(str.isdigit, text)) else "no_answer", None, False)


@dataclass(frozen=True)
class Puzzle(ABC):
    """A problem whose answers can be checked without a gold."""

    question: str
    answer: str

    @classmethod
    @abstractmethod
    def from_metadata(cls, question: str, answer: str, metadata: Json) -> Self:
        """Reads reasoning-gym's metadata."""

    @property
    @abstractmethod
    def content(self) -> Hashable:
        """Returns a key that is equal for two wordings of one problem."""

    @property
    @abstractmethod
    def compact_prompt(self) -> str:
        """Returns the zero-shot form that the small models read."""

    @abstractmethod
    def grade(self, output: str) -> Grade: ...

    @abstractmethod
    def guess(self, generator: random.Random) -> str:
        """Returns a legal answer, chosen blindly."""
