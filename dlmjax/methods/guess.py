"""Blind guesses, which show how much of best-of-k's accuracy needs no model."""

import random
from dataclasses import dataclass
from typing import Self

from dlmjax.grading.puzzle import Puzzle
from dlmjax.methods.attempt import Attempt
from dlmjax.methods.method import Method, UnsuitableError, sizing
from dlmjax.methods.setup import Setup


@dataclass(frozen=True)
class Guess(Method):
    """A legal answer to a puzzle, chosen blindly."""

    samples: int = sizing(1)

    size_field = "samples"

    def prepared(self, setup: Setup) -> Self:
        if not all(isinstance(problem.gold, Puzzle) for problem in setup.problems):
            raise UnsuitableError("only puzzles have blind guesses")
        return self

    def answer_count(self, attempt: Attempt) -> int:
        return self.samples

    async def answer(self, attempt: Attempt) -> str:
        puzzle, draw = attempt.problem.gold, (attempt.seed, attempt.sample)
        assert isinstance(puzzle, Puzzle)
        return puzzle.guess(random.Random(f"{attempt.number}/{draw}"))

    @property
    def pool_name(self) -> str:
        return f"{self.samples} guesses"
