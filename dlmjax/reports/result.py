"""A finished run as Python sees it."""

import html
import os
from pathlib import Path

from dlmjax.errors import require_choice
from dlmjax.files import Json, user_path
from dlmjax.reports import table, terminal
from dlmjax.reports.finding import finding
from dlmjax.runs import encoding
from dlmjax.runs.finished import FinishedRun
from dlmjax.runs.records import Answer, GradeRecord
from dlmjax.runs.summary import Outcomes


class Result:
    """A finished run. It prints as its table, in a notebook too."""

    def __init__(self, run: FinishedRun) -> None:
        self.run = run
        self.folder: Path = run.folder
        self.rows: list[Json] = encoding.as_json(run.summary.rows)
        """Those of summary.json."""
        self.finding = finding(run.summary)

    @property
    def stages(self) -> list[str]:
        """The names of the stages that hold answers."""
        return list(dict.fromkeys(stage for row in self.run.summary.rows for stage in row.stages))

    def answers(self, stage: str) -> list[Answer]:
        """Returns a stage's answers, by problem, seed and sample."""
        require_choice("the stage", stage, self.stages)
        self.run.require_part(not self.run.answers(stage).is_empty(), f"{stage}.jsonl")
        return sorted(self.run.answers(stage), key=lambda answer: answer.key)

    def grades(self, stage: str) -> list[GradeRecord]:
        """Returns the verdicts on a stage's answers, in the same order."""
        require_choice("the stage", stage, self.stages)
        return sorted((g for g in self.run.grades if g.stage == stage), key=lambda g: g.key)

    def outcomes(self, row: str) -> Outcomes:
        """Returns a row's score on each problem, and its answer as the grader read it."""
        require_choice("the row", row, self.run.outcomes)
        return self.run.outcomes[row]

    def __repr__(self) -> str:
        return terminal.text(table.sheet(self.run.summary))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def open_run(folder: str | os.PathLike[str]) -> Result:
    """Returns the result of a finished run. It needs no model and no JAX."""
    return Result(FinishedRun(user_path(folder)))
