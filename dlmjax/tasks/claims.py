"""Reads what a row of generations says about its problem: its ids, question and gold."""

from typing import NamedTuple

from dlmjax.errors import DlmjaxError, quoted, require
from dlmjax.files import Json
from dlmjax.grading.countdown import Countdown
from dlmjax.tasks.catalogue import countdown_asked_in, numbers_and_target
from dlmjax.tasks.golds import gold_cell, gold_key
from dlmjax.tasks.rows import ID_COLUMNS, cell, first_column, nested_cell, optional_cell
from dlmjax.tasks.task import Task

_GOLD_COLUMNS = ("gold", "ground_truth")
# Not `idx` and the like, since a row's number would pass for one of MBPP's task ids.
_TASK_ID_COLUMNS = ("task_id", "problem_id", "question_id", "id")
_OBJECT_STARTS = ('{"', "{'")


class Claim(NamedTuple):
    """What a row says about its problem."""

    ids: dict[str, str]
    """By column, in the order of `ID_COLUMNS`."""
    question: str | None = None
    gold: str | Countdown | None = None
    """For Countdown it may be only the target, and for code it is a task id."""

    @property
    def is_checkable(self) -> bool:
        return self.question is not None or self.gold is not None


def read_claim(row: Json, task: Task) -> Claim:
    """Returns what a row, or a run's entry for a problem, says about the problem."""
    columns = _TASK_ID_COLUMNS if task.is_code else ID_COLUMNS
    ids = {name: text for name in columns if (text := optional_cell(row, name).strip())}
    question = optional_cell(row, "question").strip() or None
    if question is None and task.has_lists and isinstance(row.get("problem"), str):
        question = row["problem"].strip() or None  # As MATH names the column.
    column = first_column(row, _GOLD_COLUMNS)
    if task.is_code:
        task_id = cell(row, "gold") if column == "gold" else None
        return Claim(({"task_id": task_id} if task_id else {}) | ids, question, task_id)
    if column is None:
        return Claim(ids, question)
    if task.is_countdown:
        return Claim(ids, question, _countdown_gold(row, column, question))
    is_nested = isinstance(row.get(column), list) or cell(row, column).startswith(_OBJECT_STARTS)
    require(
        not is_nested and not countdown_asked_in(question or ""),
        f"its `{column}` is for another --task",
    )
    return Claim(ids, question, gold_cell(row, column, has_lists=task.has_lists))


def _countdown_gold(row: Json, column: str, question: str | None) -> Countdown | str:
    """Reads `{"numbers": [2, 3], "target": 5}`, d1's `[[2, 3], 5]`, or a target alone."""
    text = cell(row, column)
    if not text.startswith(("{", "[")):
        asked = countdown_asked_in(question or "")
        if asked and isinstance(asked.gold, Countdown):
            is_same = gold_key(text) == asked.gold.target
            require(is_same, f"its `{column}`, {quoted(text)}, is not its question's target")
            return asked.gold
        return text
    match nested_cell(row, column):
        case dict(gold):
            return countdown_of(gold)
        case [list(numbers), target]:
            return countdown_of({"numbers": numbers, "target": target})
    raise DlmjaxError(f"its `{column}` is not Countdown's numbers and target")


def countdown_of(row: Json) -> Countdown:
    """Returns the problem of a row that has Countdown's numbers and target."""
    gold = numbers_and_target(row).gold
    assert isinstance(gold, Countdown)
    return gold
