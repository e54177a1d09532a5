"""Grades the answers to any task's problems."""

from collections.abc import Sequence
from typing import Any

from dlmjax.errors import require
from dlmjax.grading.code.grading import (
    REFERENCE_FACTOR,
    ProgramGrade,
    grade_programs,
    require_sandbox,
)
from dlmjax.grading.code.sandbox import LIMITS
from dlmjax.grading.final_answers import last_box
from dlmjax.grading.puzzle import Grade
from dlmjax.grading.solutions import grade_solutions
from dlmjax.settings import Grading
from dlmjax.tasks.task import Task

AnyGrade = Grade | ProgramGrade


def require_grader(task: Task, settings: Grading) -> None:
    """Refuses, before anything is generated, a task that cannot be graded on this machine."""
    if task.is_code and not task.grade:
        require_sandbox(settings)


def grade_answers(
    task: Task, answers: Sequence[tuple[str, Any]], settings: Grading
) -> Sequence[AnyGrade]:
    """Returns a grade for each pair of a text and its gold."""
    if task.grade:
        return [_own_grade(text, task.grade(text, gold)) for text, gold in answers]
    if task.is_code:
        return grade_programs(answers, settings) if answers else []
    if not task.has_steps:
        return [puzzle.grade(text) for text, puzzle in answers]
    return grade_solutions(answers, settings.time_limit)


def grading_limits(task: Task, settings: Grading) -> dict[str, float | bool]:
    limits: dict[str, float | bool] = {"seconds": settings.time_limit}
    if not task.is_code:
        return limits
    sandbox = {"times_reference": REFERENCE_FACTOR, "sandboxed": not settings.unsafe_no_sandbox}
    return {**limits, **LIMITS, **sandbox}


def _own_grade(text: str, is_right: Any) -> Grade:
    """Returns a user's verdict as a grade. The answer that votes is the last box, or the text."""
    require(
        is_right in (True, False), f"a task's `grade` must return True or False, not {is_right!r}"
    )
    answer = last_box(text) or text.strip()
    return Grade.of(answer, is_right, is_exact=False) if answer or is_right else Grade("no_answer")
