"""Reads a file of solutions made elsewhere."""

import functools
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from dlmjax.errors import require
from dlmjax.files import Json
from dlmjax.settings import MAX_ROLLOUTS
from dlmjax.tasks.code.problems import Tests, plain_id
from dlmjax.tasks.data_files import cell, object_cell, read_each
from dlmjax.tasks.questions import DataFiles, Gold, Question, QuestionTask, numbers_and_target

_RECORD_LABELS = ("problem", "seed", "sample")
_TASK_ID_COLUMNS = ("task_id", "gold", "id")


class Solution(NamedTuple):
    labels: Json
    """The columns that tell which row it is."""
    text: str
    gold: Gold
    question: str | None


def read_solutions(path: Path, task: QuestionTask, files: DataFiles) -> list[Solution]:
    """A row's gold is its own, unless it has none or data is given: then its `id` finds it."""

    @functools.cache
    def questions() -> list[Question]:
        return task.questions(files)

    @functools.cache
    def by_task_id() -> dict[str, Question]:
        return {plain_id(q.gold.task_id): q for q in questions() if isinstance(q.gold, Tests)}

    def asked(row: Json) -> tuple[Gold, str | None]:
        if task.is_code and not _is_record(row):
            task_id = cell(row, next((name for name in _TASK_ID_COLUMNS if name in row), "id"))
            require(plain_id(task_id) in by_task_id(), f"the problems have no task {task_id}")
            question = by_task_id()[plain_id(task_id)]
            return question.gold, question.text
        if files.data is None and row.get("gold") not in (None, ""):
            if task.is_countdown:
                require(
                    str(row["gold"]).lstrip().startswith("{"),
                    "its `gold` is not Countdown's numbers and target; give its --task, or custom",
                )
                question = numbers_and_target(object_cell(row, "gold"))
                return question.gold, question.text
            require(not isinstance(row["gold"], dict | list), "its `gold` is for another --task")
            return cell(row, "gold"), str(row.get("question") or "") or None
        number = cell(row, "problem" if _is_record(row) else "id").rpartition("/")[2]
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
        column = "text" if _is_record(row) else "generation"
        require(column in row, f"`generation` is missing; the row has {list(row)}")
        require(not isinstance(row[column], list | dict), "`generation` must be one text")
        text = "" if row[column] is None else row[column]
        names = _RECORD_LABELS if _is_record(row) else ("id", "task_id", "run")
        labels: Json = {name: row[name] for name in names if name in row}
        return Solution(labels, str(text), *asked(row))

    if files.data or task.is_code:
        questions()  # So that a fault in the problems is not laid to a row of this file.
    return read_each(path, solution)


def _is_record(row: Json) -> bool:
    """Whether it is a line of one of a run folder's stages."""
    return row.keys() >= {"text", *_RECORD_LABELS}


def read_groups(
    path: Path, task: QuestionTask, files: DataFiles
) -> list[tuple[Question, list[str]]]:
    """Each question with its solutions, in the order of first appearance."""
    groups = defaultdict(list)
    for solution in read_solutions(path, task, files):
        require(solution.question, f"{path}: each row needs its `question`, or give --data")
        question = str(solution.question)
        groups[Question(question if task.is_code else question.strip(), solution.gold)].append(
            solution.text
        )
    largest = max(map(len, groups.values()))
    require(largest <= MAX_ROLLOUTS, f"{path}: a question has over {MAX_ROLLOUTS} traces")
    return list(groups.items())
