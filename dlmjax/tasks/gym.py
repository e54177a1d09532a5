"""Tasks from reasoning-gym: their splits, from the generator or from a file."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations

from dlmjax.errors import DlmjaxError, require, require_choice
from dlmjax.files import Json
from dlmjax.grading.countdown import Countdown
from dlmjax.grading.mini_sudoku import MiniSudoku
from dlmjax.grading.puzzle import Puzzle
from dlmjax.tasks.rows import cell, object_cell, optional_cell
from dlmjax.tasks.splits import SPLITS, SplitSource, split_size


@dataclass(frozen=True)
class Generator(SplitSource):
    """A reasoning-gym data set, its settings, and the class of its problems."""

    dataset: str
    kind: type[Puzzle]
    settings: Mapping[str, int] = field(default_factory=dict)

    def generate(self, split: str, limit: int | None = None) -> list[Puzzle]:
        """Returns the first `limit` problems of a split, from the generator."""
        return list(map(self.read_row, self.rows(split, limit)))

    def rows(self, split: str, limit: int | None = None) -> Iterable[Json]:
        """Returns the generator's rows for a split."""
        try:
            # One of its dependencies has syntax that Python warns of.
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                import reasoning_gym
        except ImportError as error:
            raise DlmjaxError(f"making {split} problems needs reasoning-gym: {error}") from error
        seed, size = SPLITS[split].seed, split_size(split, limit)
        return reasoning_gym.create_dataset(self.dataset, seed=seed, size=size, **self.settings)

    def read_row(self, row: Json) -> Puzzle:
        """Returns a row's problem, after checking that the row's answer solves it."""
        question, answer = cell(row, "question", strip=False), cell(row, "answer")
        problem = self.kind.from_metadata(question, answer, object_cell(row, "metadata"))
        require(
            problem.grade(answer).verdict == "correct",
            f"its answer {answer[:80]!r} does not solve the problem in its metadata",
        )
        return problem


GENERATORS = {
    "countdown": Generator("countdown", Countdown),
    "mini_sudoku": Generator("mini_sudoku", MiniSudoku),
    "countdown4": Generator(
        "countdown", Countdown, {"max_numbers": 4, "min_target": 1, "max_target": 100}
    ),
}


def split_of(row: Json) -> str:
    """Returns the split that a row of a file names. One that names none is a test problem."""
    split = optional_cell(row, "split").strip().lower() or "test"
    require_choice("split", split, SPLITS)
    return split


def require_disjoint(splits: Mapping[str, list[Puzzle]]) -> None:
    """Refuses splits that share a problem, in any wording."""
    for (name, problems), (other_name, others) in combinations(splits.items(), 2):
        contents = {problem.content for problem in problems}
        for other in others:
            if other.content in contents:
                raise DlmjaxError(
                    f"the {name} and {other_name} splits share the problem {other.compact_prompt!r}"
                )
