"""What a row answered to one problem on one seed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dlmjax.reports import formulas
from dlmjax.reports.formulas import Parts
from dlmjax.runs.finished import FinishedRun
from dlmjax.runs.records import GradeRecord, ProblemRecord
from dlmjax.runs.summary import Row

_LONGEST_ANSWER = 200
_MOST_TALLIED = 3


class Try(NamedTuple):
    score: float | None
    """Its chance of being right. A folder of format 1 may not tell."""
    pool: Sequence[GradeRecord]
    picked: GradeRecord | None
    """The row's answer, if it has just one."""

    @property
    def kind(self) -> str:
        score = self.score and round(self.score, 9)
        return "correct" if score == 1 else "wrong" if score == 0 else "mixed"


class Tries:
    """Reads a run's verdicts by row, problem and seed."""

    def __init__(self, run: FinishedRun) -> None:
        self.run = run
        self.is_code = "sandboxed" in (run.summary.grading_limits or {})
        self._pools: dict[tuple[str, int, int], list[GradeRecord]] = defaultdict(list)
        # Format 1 gave compute matching's answers a verdict alone, and graded no scored copies.
        is_old = run.summary.format == 1
        for grade in sorted(run.grades, key=lambda grade: grade.sample):
            if is_old and run.summary.curves and not grade.outcome:
                grade = replace(grade, outcome=grade.verdict)
            for stage in (grade.stage, *["score"] * (is_old and grade.stage == "explore")):
                self._pools[stage, grade.problem, grade.seed].append(grade)

    def pool(self, stage: str, problem: int, seed: int) -> list[GradeRecord]:
        """Returns the verdicts on a stage's answers that go with one of the run's seeds."""
        seeds = self.run.seeds_of(stage)
        return self._pools.get((stage, problem, seed if seed in seeds else seeds[0]), [])

    def samples(self, row: Row, stage: str) -> int | None:
        """Returns how many of a stage's answers the row reads, or None for all."""
        if row.budget and not row.needs_verifier:
            return row.samples_used
        return (self.run.outcomes[row.name].samples or {}).get(stage)

    def seeds(self, row: Row) -> list[int]:
        """Returns the seeds on which the row was tried: just the first, if it draws nothing."""
        recorded = self.run.outcomes[row.name].tries
        count = len(recorded[0] if recorded else self.run.seeds_of(row.stages[-1]))
        return self.run.summary.seeds[:count]

    def of(self, row: Row, problem: int) -> list[Try]:
        """Returns a try for each of the row's seeds."""
        outcomes, stage, seeds = self.run.outcomes[row.name], row.stages[-1], self.seeds(row)
        pools = [self.pool(stage, problem, seed)[: self.samples(row, stage)] for seed in seeds]
        self.run.require_part(any(pools) or not outcomes.scores[problem], "records of grades.jsonl")
        if outcomes.tries:
            return [
                Try(score, pool, next((each for each in pool if each.sample == sample), None))
                for pool, (score, sample) in zip(pools, outcomes.tries[problem], strict=False)
            ]
        mean = outcomes.scores[problem]
        score = mean if len(seeds) == 1 or mean in (0, 1) else None
        answers = [outcomes.answers[problem], *[None] * (len(seeds) - 1)]
        return [_inferred(score, *each) for each in zip(pools, answers, strict=True)]

    def gold(self, problem: ProblemRecord) -> Parts:
        return self._parts(str(problem.answer if problem.gold is None else problem.gold))

    def text(self, text: str) -> Parts:
        """Returns a question's or a model's text, with its formulas unless it is code."""
        return [text] if self.is_code else formulas.with_formulas(text)

    def words(self, grade: GradeRecord) -> Parts:
        """Returns the answer that the grader read, and what was amiss if it was not just wrong."""
        outcome = (grade.outcome or "").replace("_", " ")
        if self.is_code or not grade.answer:
            return [outcome]
        amiss = [f" ({outcome})"] * (grade.outcome not in ("correct", "wrong"))
        if len(grade.answer) > _LONGEST_ANSWER:
            return [f"{grade.answer[:_LONGEST_ANSWER]}…", *amiss]
        return [*self._parts(grade.answer), *amiss]

    def headline(self, row: Row, tried: Try) -> Parts:
        """Returns a try's answer, or else how many of its pool are right."""
        if tried.picked and (len(tried.pool) == 1 or not row.needs_verifier):
            return self.words(tried.picked)
        if not tried.pool:
            return ["no answer"]
        right = sum(each.outcome == "correct" for each in tried.pool)
        count = f"{right} of {len(tried.pool)} right"
        if tried.score is None or round(tried.score, 9) in (1, round(right / len(tried.pool), 9)):
            return [count]
        return [f"{count}, scores {100 * tried.score:.3g}%" if tried.score else f"{count}, missed"]

    def tally(self, pool: Sequence[GradeRecord]) -> list[tuple[GradeRecord, int]]:
        """Returns a pool's commonest answers with their counts, a right one first."""
        keys = [(each.outcome, None if self.is_code else each.answer) for each in pool]
        counts = Counter(keys).most_common()
        right = [each for each in counts if each[0][0] == "correct"][:1]
        shown = [*right, *(each for each in counts if each not in right)][:_MOST_TALLIED]
        return [(pool[keys.index(key)], count) for key, count in shown]

    def _parts(self, answer: str) -> Parts:
        return [answer] if self.is_code else formulas.as_formula(answer)


def _inferred(score: float | None, pool: Sequence[GradeRecord], answer: str | None) -> Try:
    """Returns what can be told of a try from its pool, in a folder that does not record tries."""
    picks = pool if len(pool) == 1 else [each for each in pool if answer and each.answer == answer]
    are_right = {each.outcome == "correct" for each in picks[:1] or pool}
    score = float(*are_right) if len(are_right) == 1 else score
    return Try(score, pool, picks[0] if picks else None)
