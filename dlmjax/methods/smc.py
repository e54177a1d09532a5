"""Sequential Monte Carlo with the difference potential of Fk-Diffusion-Steering."""

import math
import random
from dataclasses import dataclass
from numbers import Real
from typing import Self

from dlmjax.errors import require
from dlmjax.methods.attempt import Attempt
from dlmjax.methods.search import Candidate, Search, Tree
from dlmjax.methods.setup import Setup
from dlmjax.runs.records import Answer


@dataclass(frozen=True, kw_only=True)
class SMC(Search):
    """After each move, resamples the N particles with weights exp(λ(r - previous r))."""

    strength: float = 10.0
    """λ."""

    def prepared(self, setup: Setup) -> Self:
        is_valid = isinstance(self.strength, Real) and 0 <= self.strength < math.inf
        require(is_valid, f"strength must be a number of 0 or more, not {self.strength!r}")
        return super().prepared(setup)

    async def answer(self, attempt: Attempt) -> Answer:
        tree, finished = Tree(self, attempt), list[Candidate]()
        chance = random.Random(f"{attempt.seed}/{attempt.problem.text}".encode(errors="replace"))
        particles, previous = await tree.start(), [0.0] * self.candidates
        while True:
            finished += [each for each in particles if each.is_finished and each not in finished]
            if all(each.is_finished for each in particles):
                return tree.answer(finished)
            gains = [each.score - before for each, before in zip(particles, previous, strict=True)]
            weights = [math.exp(self.strength * (gain - max(gains))) for gain in gains]
            drawn = chance.choices(particles, weights, k=self.candidates)
            particles, previous = await tree.extend(drawn), [each.score for each in drawn]

    def describe(self) -> str:
        return f"{self.candidates} resampled particle{'s' * (self.candidates > 1)}"
