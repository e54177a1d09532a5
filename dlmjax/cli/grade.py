"""Grades a file of worked solutions, and prints one JSON line for each."""

import json
from collections import Counter
from dataclasses import MISSING, dataclass
from pathlib import Path

from dlmjax.errors import require_choice
from dlmjax.progress import say
from dlmjax.settings import QUESTION_TASK_HELP, setting


@dataclass(frozen=True)
class Options:
    task: str = setting(MISSING, QUESTION_TASK_HELP)
    generations: str = setting(MISSING, "Rows with a `generation`, and a `gold` or an `id`.")
    data: str | None = setting(
        None, "The task's problems, in which each row's `id` finds its gold."
    )


def run(options: Options) -> None:
    from dlmjax.tasks.generations import read_solutions
    from dlmjax.tasks.grading import grade_solutions
    from dlmjax.tasks.questions import QUESTION_TASKS

    require_choice("task", options.task, QUESTION_TASKS)
    data = Path(options.data).expanduser() if options.data else None
    path = Path(options.generations).expanduser()
    solutions = read_solutions(path, QUESTION_TASKS[options.task], data)
    grades = grade_solutions([(solution.text, solution.gold) for solution in solutions])
    for solution, grade in zip(solutions, grades, strict=True):
        print(json.dumps(solution.labels | grade._asdict(), default=str))
    counts = Counter(grade.verdict for grade in grades)
    correct, strict = counts["correct"] / len(grades), sum(g.strict for g in grades) / len(grades)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
    say(f"{tally}: accuracy {correct:.1%}, strict {strict:.1%}")
