"""Grades the answers to any task's questions."""

from collections.abc import Sequence
from typing import Any

from dlmjax.files import Json
from dlmjax.settings import Grading
from dlmjax.tasks.code.grading import REFERENCE_FACTOR, grade_programs
from dlmjax.tasks.code.sandbox import LIMITS
from dlmjax.tasks.grading import grade_solutions
from dlmjax.tasks.questions import QuestionTask


def grade_answers(
    task: QuestionTask, answers: Sequence[tuple[str, Any]], settings: Grading
) -> list[Json]:
    """For each pair of a text and its gold, a record with a `verdict`."""
    if task.is_code:
        return [grade._asdict() for grade in grade_programs(answers, settings)]
    return [grade._asdict() for grade in grade_solutions(answers, settings.time_limit)]


def grading_limits(task: QuestionTask, settings: Grading) -> Json:
    limits = {"seconds": settings.time_limit}
    if not task.is_code:
        return limits
    sandbox = {"times_reference": REFERENCE_FACTOR, "sandboxed": not settings.unsafe_no_sandbox}
    return limits | LIMITS | sandbox
