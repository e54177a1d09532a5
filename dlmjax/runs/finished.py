"""A finished run, read without JAX."""

import functools
from pathlib import Path

from dlmjax.errors import DlmjaxError, require
from dlmjax.runs import encoding, format_1
from dlmjax.runs.folder import CONFIG, OUTCOMES, PROVENANCE, SUMMARY, Run
from dlmjax.runs.summary import AllOutcomes, Summary


class FinishedRun(Run):
    """A run folder with its summary. One that has lost any of its parts is refused."""

    def __init__(self, folder: Path) -> None:
        _require_run(folder)
        super().__init__(folder)
        for name in (SUMMARY, OUTCOMES):
            self.require_part((folder / name).exists(), f"{name}, which its last shard writes")
        upgrade = functools.partial(format_1.upgrade_summary, settings=self.config.settings)
        self.summary = encoding.read(folder / SUMMARY, Summary, upgrade)
        require(_is_consistent(self.summary), f"{folder / SUMMARY} is damaged (its parts disagree)")
        self.rows = {row.name: row for row in self.summary.rows}
        stages = {stage for row in self.summary.rows for stage in row.stages}
        is_described = self.summary.format == 1 or stages <= self.provenance.keys()
        self.require_part(is_described, f"some of {PROVENANCE}")
        self.questions = sorted(self.problems, key=lambda record: record.problem)
        outcomes, count = encoding.read(folder / OUTCOMES, AllOutcomes).rows, self.summary.rows[0].n
        lengths = [{*map(len, (o.scores, o.answers, o.tries or o.scores))} for o in outcomes]
        is_whole = lengths == [{count}] * len(self.rows) and all(
            all(o.tries or ()) for o in outcomes
        )
        self.require_part(is_whole, f"some of {OUTCOMES}")
        self.outcomes = dict(zip(self.rows, outcomes, strict=True))
        numbers = [each.problem for each in self.questions]
        self.require_part(numbers == list(range(count)), "some of problems.jsonl")

    def seeds_of(self, stage: str) -> list[int]:
        """Returns the seeds of a stage's records: the run's, or 0 alone if it draws nothing."""
        if stage in self.provenance:
            return self.summary.seeds if self.provenance[stage].is_seeded else [0]
        return [0] if stage in format_1.SEEDLESS else self.summary.seeds

    def require_part(self, is_there: object, part: str) -> None:
        advice = "run its command again, which keeps all finished work"
        require(is_there, f"{self.folder} lacks {part}; {advice}")


def _is_consistent(summary: Summary) -> bool:
    """Whether the parts that a report reads together are all there."""
    methods = {row.method for row in summary.rows}
    matching = (summary.curves, summary.crossover, summary.median_seconds)
    return (
        all(row.stages and (row.k or not row.budget) for row in summary.rows)
        and (all(matching) or not any(matching))
        and methods.issuperset(summary.curves or ())
    )


def _require_run(folder: Path) -> None:
    require(folder.exists(), f"{folder} does not exist")
    if not (folder / CONFIG).is_file():
        inside = [*folder.glob("*/problems*.jsonl"), *folder.glob("runs/*/problems*.jsonl")]
        hint = f"; it holds some, such as {min(inside).parent}" if inside else ""
        raise DlmjaxError(f"{folder} is not a run folder{hint}")
