"""The names under which release 0.1.0 documented tasks."""

from dlmjax.tasks.catalogue import TASKS as QUESTION_TASKS
from dlmjax.tasks.problem import Problem as Question
from dlmjax.tasks.task import HubData
from dlmjax.tasks.task import Task as QuestionTask

__all__ = ["QUESTION_TASKS", "HubData", "Question", "QuestionTask"]
