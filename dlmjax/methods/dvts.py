"""Diverse verifier tree search, as in Hugging Face's search-and-learn."""

from dataclasses import dataclass

from dlmjax.methods.attempt import Attempt
from dlmjax.methods.search import Branching, Tree
from dlmjax.runs.records import Answer


@dataclass(frozen=True, kw_only=True)
class DVTS(Branching):
    """Grows N/M independent trees, each of which draws M moves and keeps its best."""

    branches: int = 2

    async def answer(self, attempt: Attempt) -> Answer:
        tree = Tree(self, attempt)
        candidates = await tree.start()
        # Candidates are dealt to the subtrees in turn, so any that are left over are used too.
        subtrees = [candidates[number :: self.width] for number in range(self.width)]
        pool = []
        while subtrees:
            growing = []
            for own in subtrees:
                best = max(own, key=lambda each: each.score)
                if best.is_finished:
                    pool += [each for each in own if each.is_finished]
                else:
                    growing.append([best] * len(own))
            children = iter(await tree.extend([parent for own in growing for parent in own]))
            subtrees = [[next(children) for _ in own] for own in growing]
        return tree.answer(pool)

    def describe(self) -> str:
        return f"{self.candidates} candidates in {self.width} tree{'s' * (self.width > 1)}"
