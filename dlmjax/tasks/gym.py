"""Tasks from reasoning-gym: their splits, from the generator or from a file."""

import ast
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from dlmjax.errors import DlmjaxError, require, require_choice
from dlmjax.files import Json
from dlmjax.tasks.countdown import Countdown
from dlmjax.tasks.data_files import read_rows
from dlmjax.tasks.mini_sudoku import MiniSudoku
from dlmjax.tasks.problem import Problem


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
    dataset: str
    kind: type[Problem]
    settings: Mapping[str, int] = field(default_factory=dict)

    def generate(self, split: str, limit: int | None = None) -> list[Problem]:
        try:
            import reasoning_gym
        except ImportError as error:
            raise DlmjaxError(f"making {split} problems needs reasoning-gym: {error}") from error
        seed, size = SPLITS[split]
        size = min(size, limit or size)
        items = reasoning_gym.create_dataset(self.dataset, seed=seed, size=size, **self.settings)
        return [self._problem(item) for item in items]

    def read(self, path: Path) -> dict[str, list[Problem]]:
        """A file's problems by split. A row that names no split is a test problem."""
        splits: dict[str, list[Problem]] = {}
        for place, row in read_rows(path):
            try:
                split = str(row.get("split") or "test").strip().lower()
                require_choice("split", split, SPLITS)
                splits.setdefault(split, []).append(self._problem(row))
            except DlmjaxError as error:
                raise DlmjaxError(f"{place}: {error}") from error
        require("test" in splits, f"{path} holds no test problems")
        return splits

    def _problem(self, row: Json) -> Problem:
        for column in ("question", "answer", "metadata"):
            require(row.get(column), f"`{column}` is missing or empty; the row has {list(row)}")
        question, answer, metadata = str(row["question"]), str(row["answer"]), row["metadata"]
        if isinstance(metadata, str):
            read = ast.literal_eval if metadata.startswith("{'") else json.loads
            try:  # A CSV cell holds it as JSON or, from pandas, as a Python literal.
                metadata = read(metadata)
            except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError) as error:
                raise DlmjaxError("`metadata` is not valid JSON") from error
        require(isinstance(metadata, dict), "`metadata` must be an object")
        problem = self.kind.from_metadata(question, answer.strip(), metadata)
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


def require_disjoint(splits: Mapping[str, list[Problem]]) -> None:
    for (name, problems), (other_name, others) in combinations(splits.items(), 2):
        contents = {problem.content for problem in problems}
        for other in others:
            if other.content in contents:
                raise DlmjaxError(
                    f"the {name} and {other_name} splits share the problem {other.compact_prompt!r}"
                )
