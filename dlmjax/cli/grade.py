"""Grades a file of solutions or programs, and prints one JSON line for each."""

import json
from collections import Counter
from dataclasses import MISSING, dataclass

from dlmjax.errors import require, require_choice
from dlmjax.files import Json, user_path
from dlmjax.progress import say
from dlmjax.settings import BASE_DATA_HELP, QUESTION_TASK_HELP, Grading, setting


@dataclass(frozen=True, kw_only=True)
class Options(Grading):
    task: str = setting(MISSING, QUESTION_TASK_HELP)
    generations: str = setting(
        MISSING, "Rows with a `generation`, and a `gold` or an `id`; or a run folder's stage."
    )
    data: str | None = setting(
        None, "The task's problems, in which each row's `id` finds its gold."
    )
    base_data: str | None = setting(None, BASE_DATA_HELP)


def run(options: Options) -> None:
    from dlmjax.tasks import gym
    from dlmjax.tasks.generations import read_solutions
    from dlmjax.tasks.questions import QUESTION_TASKS, DataFiles
    from dlmjax.tasks.verdicts import grade_answers

    require_choice("task", options.task, QUESTION_TASKS | gym.TASKS)
    options.check_grading()
    # Compute matching's records bring their own problems, so its tasks need no reader.
    task = QUESTION_TASKS.get(options.task, QUESTION_TASKS["custom"])
    files = DataFiles(options.data, options.base_data)
    solutions = read_solutions(user_path(options.generations), task, files)
    grades = [each.problem.grade(each.text)._asdict() for each in solutions if each.problem]
    if len(grades) < len(solutions):
        require(
            options.task in QUESTION_TASKS and not grades,
            f"--task={options.task} grades only a stage of a compute-matching run",
        )
        grades = grade_answers(task, [(each.text, each.gold) for each in solutions], options)
    for solution, grade in zip(solutions, grades, strict=True):
        if solution.finish == "too_long":
            grade["finish"] = solution.finish
        print(json.dumps(solution.labels | grade, default=str))
    say(_tally(grades))


def _tally(grades: list[Json]) -> str:
    """Returns the count of each verdict, and the accuracies over all rows."""
    counts = Counter(grade.get("finish", grade["verdict"]) for grade in grades)
    scores = {"accuracy": counts["correct"]}
    if "strict" in grades[0]:
        scores["strict"] = sum(grade["strict"] for grade in grades)
    elif all(grade["base_verdict"] for grade in grades):
        scores["base tests"] = sum(grade["base_verdict"] == "correct" for grade in grades)
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
    return f"{verdicts}: " + ", ".join(
        f"{name} {n / len(grades):.1%}" for name, n in scores.items()
    )
