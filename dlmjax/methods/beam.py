"""Beam search under a reward model, as in Hugging Face's search-and-learn."""

from dataclasses import dataclass
from itertools import cycle, islice

from dlmjax.methods.attempt import Attempt
from dlmjax.methods.search import Branching, Candidate, Tree
from dlmjax.runs.records import Answer


@dataclass(frozen=True)
class Beam(Branching):
    """After each move, keeps the best N/M different texts and copies them back up to N."""

    async def answer(self, attempt: Attempt) -> Answer:
        tree, finished = Tree(self, attempt), list[Candidate]()
        candidates = await tree.start()
        while True:
            finished += [each for each in candidates if each.is_finished]
            different: dict[str, Candidate] = {}
            for each in candidates:
                if not each.is_finished:
                    different.setdefault(each.answer.text, each)
            if not different:
                return tree.answer(finished)
            kept = sorted(different.values(), key=lambda each: -each.score)[: self.width]
            candidates = await tree.extend(list(islice(cycle(kept), self.candidates)))

    def describe(self) -> str:
        return f"beam search, keeping {self.width} of {self.candidates}"
