"""Grades a file of solutions or programs, and prints one JSON line for each.

dlmjax grade --task=gsm8k --generations=solutions.jsonl > verdicts.jsonl
"""

import json
from collections import Counter
from dataclasses import MISSING, dataclass

from dlmjax.files import Json, user_path
from dlmjax.progress import say
from dlmjax.settings import BASE_DATA_HELP, TASK_HELP, Grading, setting


@dataclass(frozen=True, kw_only=True)
class Options(Grading):
    task: str = setting(MISSING, TASK_HELP)
    generations: str = setting(
        MISSING, "Rows with a `generation`, and a `gold` or an `id`; or a run folder's stage."
    )
    data: str | None = setting(
        None, "The task's problems, in which each row's `id` finds its gold."
    )
    base_data: str | None = setting(None, BASE_DATA_HELP)


def run(options: Options) -> None:
    from dlmjax.tasks.catalogue import task_named
    from dlmjax.tasks.generations import read_solutions
    from dlmjax.tasks.task import DataFiles
    from dlmjax.tasks.verdicts import grade_answers

    options.check_grading()
    task, files = task_named(options.task), DataFiles(options.data, options.base_data)
    solutions = read_solutions(user_path(options.generations), task, files)
    answers = [(each.text, each.problem or each.gold) for each in solutions]
    grades = [grade._asdict() for grade in grade_answers(task, answers, options)]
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
