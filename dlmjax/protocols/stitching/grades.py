"""Grades every text of a run, and groups the equal answers that a vote counts together."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations

from dlmjax.protocols.sampling import key_of, label
from dlmjax.protocols.stitching.plan import Plan
from dlmjax.runs.folder import Run
from dlmjax.tasks.grading import grade_solutions

_VOTED = ("explore", "solver_vote")


def grade(plan: Plan, run: Run, stages: Sequence[str]) -> None:
    """Grades afresh, so that no verdict outlives its text or its grader."""
    texts = {
        (name, *key_of(record)): record["text"] for name in stages for record in run.stage(name)
    }
    keys = sorted(texts)
    solutions = [(texts[key], plan.questions[key[1]].gold) for key in keys]
    grades = dict(zip(keys, grade_solutions(solutions), strict=True))

    ballots: dict[tuple[str, int, int], list[str]] = defaultdict(list)
    for key, (_, answer, _) in grades.items():
        # Countdown votes on the expression as written, since every right one has the same value.
        is_by_value = key[0] in _VOTED and isinstance(plan.questions[key[1]].gold, str)
        if is_by_value and answer is not None and answer not in ballots[key[:3]]:
            ballots[key[:3]].append(answer)
    equal = _equal_pairs(
        {pair for answers in ballots.values() for pair in permutations(answers, 2)}
    )

    def group(key: tuple[str, int, int, int], answer: str | None) -> str | None:
        """The first answer on the ballot that is the same as this one. The gold has no say."""
        same = (a for a in ballots[key[:3]] if a == answer or {(a, answer), (answer, a)} & equal)
        return next(same, answer)

    stage = run.stage("grades")
    stage.clear()
    stage.append(
        {"stage": key[0]} | label(*key[1:]) | each._asdict() | {"group": group(key, each.answer)}
        for key, each in grades.items()
    )


def _equal_pairs(pairs: set[tuple[str, str]]) -> set[tuple[str, str]]:
    grades = grade_solutions([(f"\\boxed{{{first}}}", second) for first, second in pairs])
    return {pair for pair, each in zip(pairs, grades, strict=True) if each.verdict == "correct"}
