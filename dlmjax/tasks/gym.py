"""Tasks from reasoning-gym: their splits, from the generator or from a file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from dlmjax.errors import DlmjaxError, require, require_choice
from dlmjax.files import Json
from dlmjax.tasks.countdown import Countdown
from dlmjax.tasks.data_files import read_each
from dlmjax.tasks.mini_sudoku import MiniSudoku
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.rows import cell, object_cell, optional_cell


class Split(NamedTuple):
    seed: int
    size: int


# Item i comes from seed + i, so the ranges must not overlap. All but `validation` are the paper's.
SPLITS = {
    "test": Split(2024, 500),
    "calibration": Split(9999, 50),
    "fewshot": Split(7777, 8),
    "validation": Split(50_000, 500),
}


@dataclass(frozen=True)
class Task:
    """A reasoning-gym data set, its settings, and the class of its problems."""

    dataset: str
    kind: type[Problem]
    settings: Mapping[str, int] = field(default_factory=dict)

    def generate(self, split: str, limit: int | None = None) -> list[Problem]:
        """Returns the first `limit` problems of a split, from the generator."""
        return list(map(self.read_row, self.rows(split, limit)))

    def rows(self, split: str, limit: int | None = None) -> Iterable[Json]:
        """Returns the generator's rows for a split."""
        try:
            import reasoning_gym
        except ImportError as error:
            raise DlmjaxError(f"making {split} problems needs reasoning-gym: {error}") from error
        seed, size = SPLITS[split]
        size = min(size, limit or size)
        return reasoning_gym.create_dataset(self.dataset, seed=seed, size=size, **self.settings)

    def read(self, path: Path) -> dict[str, list[Problem]]:
        """Returns a file's problems by split. A row that names no split is a test problem."""
        splits: dict[str, list[Problem]] = {}
        for split, problem in read_each(path, lambda row: (_split_of(row), self.read_row(row))):
            splits.setdefault(split, []).append(problem)
        require("test" in splits, f"{path} holds no test problems")
        return splits

    def read_row(self, row: Json) -> Problem:
        """Returns a row's problem, after checking that the row's answer solves it."""
        question, answer = cell(row, "question", strip=False), cell(row, "answer")
        problem = self.kind.from_metadata(question, answer, object_cell(row, "metadata"))
        require(
            problem.grade(answer).verdict == "correct",
            f"its answer {answer[:80]!r} does not solve the problem in its metadata",
        )
        return problem


TASKS = {
    "countdown": Task("countdown", Countdown),
    "mini_sudoku": Task("mini_sudoku", MiniSudoku),
    "countdown4": Task(
        "countdown", Countdown, {"max_numbers": 4, "min_target": 1, "max_target": 100}
    ),
}


def _split_of(row: Json) -> str:
    split = optional_cell(row, "split").strip().lower() or "test"
    require_choice("split", split, SPLITS)
    return split


def require_disjoint(splits: Mapping[str, list[Problem]]) -> None:
    """Refuses splits that share a problem, in any wording."""
    for (name, problems), (other_name, others) in combinations(splits.items(), 2):
        contents = {problem.content for problem in problems}
        for other in others:
            if other.content in contents:
                raise DlmjaxError(
                    f"the {name} and {other_name} splits share the problem {other.compact_prompt!r}"
                )
