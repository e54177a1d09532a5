"""Reads a file of solutions made elsewhere."""

import functools
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from dlmjax.errors import require
from dlmjax.files import Json
from dlmjax.settings import MAX_ROLLOUTS
from dlmjax.tasks.data_files import cell, object_cell, read_each
from dlmjax.tasks.questions import Gold, Question, QuestionTask, numbers_and_target


class Solution(NamedTuple):
    labels: Json
    """The row's `id` and `run`, where it has them."""
    text: str
    gold: Gold
    question: str | None


def read_solutions(path: Path, task: QuestionTask, data: Path | None = None) -> list[Solution]:
    """A row's gold is its own, unless it has none or `data` is given: then its `id` finds it."""

    @functools.cache
    def questions() -> list[Question]:
        return task.questions(data)

    def asked(row: Json) -> tuple[Gold, str | None]:
        if data is None and row.get("gold") not in (None, ""):
            if task.is_countdown:
                question = numbers_and_target(object_cell(row, "gold"))
                return question.gold, question.text
            require(not isinstance(row["gold"], dict | list), "its `gold` is for another --task")
            return cell(row, "gold"), str(row.get("question") or "") or None
        number = cell(row, "id").rpartition("/")[2]
        require(
            re.fullmatch("[0-9]{1,9}", number) and int(number) < len(questions()),
            f"`id` must end in a problem's number, from 0 to {len(questions()) - 1}",
        )
        question = questions()[int(number)]
        require(
            task.is_countdown
            or str(row.get("question") or question.text).split() == question.text.split(),
            f"its `question` is not that of problem {number}",
        )
        return question.gold, question.text

    def solution(row: Json) -> Solution:
        require(
            row.get("generation") is not None, f"`generation` is missing; the row has {list(row)}"
        )
        labels: Json = {name: row[name] for name in ("id", "run") if name in row}
        return Solution(labels, str(row["generation"]), *asked(row))

    return read_each(path, solution)


def read_groups(
    path: Path, task: QuestionTask, data: Path | None
) -> list[tuple[Question, list[str]]]:
    """Each question with its solutions, in the order of first appearance."""
    groups = defaultdict(list)
    for solution in read_solutions(path, task, data):
        require(solution.question, f"{path}: each row needs its `question`, or give --data")
        groups[Question(str(solution.question).strip(), solution.gold)].append(solution.text)
    largest = max(map(len, groups.values()))
    require(largest <= MAX_ROLLOUTS, f"{path}: a question has over {MAX_ROLLOUTS} traces")
    return list(groups.items())
