"""The stages that need no model."""

import functools
import random
from collections.abc import Iterable, Sequence

from dlmjax.files import Json
from dlmjax.protocols.sampling import Draws, key_of, label, missing
from dlmjax.runs.folder import Run
from dlmjax.tasks.problem import Problem


def guess(run: Run, draws: Draws, problems: Sequence[Problem]) -> None:
    stage = run.stage("random")
    stage.append(
        label(index, *draw) | {"text": problems[index].guess(random.Random(f"{index}/{draw}"))}
        for index, wanted in missing(stage, run.problems(len(problems)), draws)
        for draw in wanted
    )


def grade(run: Run, names: Iterable[str], problems: Sequence[Problem]) -> None:
    """Grades everything afresh, so that no verdict outlives its text or its grader."""

    @functools.lru_cache(4096)
    def verdict(problem: int, text: str) -> Json:
        return problems[problem].grade(text)._asdict()

    grades = (
        {"stage": name} | label(*key_of(record)) | verdict(record["problem"], record["text"])
        for name in names
        for record in run.stage(name)
    )
    run.replace("grades", grades)
