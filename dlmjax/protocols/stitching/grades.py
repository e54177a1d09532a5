"""Grades every text of a run, and groups the equal answers that a vote counts together."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import permutations

from dlmjax.files import Json, digest
from dlmjax.protocols.sampling import key_of, label
from dlmjax.protocols.stitching.plan import Plan
from dlmjax.runs.folder import Run
from dlmjax.tasks.code.programs import has_closed_block
from dlmjax.tasks.final_answers import last_box
from dlmjax.tasks.grading import grade_solutions
from dlmjax.tasks.verdicts import grade_answers, grading_limits

_Key = tuple[str, int, int, int]
"""A stage, a problem, a seed and a sample."""

_VOTED = ("explore", "solver_vote")


def grade(plan: Plan, run: Run) -> None:
    """Grades afresh, so that no verdict outlives its text or its grader."""
    texts, at_length = {}, set()
    for name in plan.answer_draws():
        for record in run.stage(name):
            texts[key := (name, *key_of(record))] = record["text"]
            if record.get("finish") == "length":
                at_length.add(key)
    plans = [key for key in texts if key[0] == "explore" and plan.task.style == "plan"]
    keys = sorted(texts.keys() - plans)
    answers = [(texts[key], plan.questions[key[1]].gold) for key in keys]
    grades = dict(zip(keys, grade_answers(plan.task, answers, plan.settings), strict=True))
    for key, each in grades.items():
        is_cut_off = key in at_length and not (plan.task.is_code and has_closed_block(texts[key]))
        has_failed = each["verdict"] in ("wrong", "no_answer")
        each["outcome"] = "cut_off" if is_cut_off and has_failed else each["verdict"]
    if not plan.task.is_code:
        unfinished = {key for key in at_length if last_box(texts[key]) is None}
        groups = _vote_groups(plan, grades, unfinished)
        grades = {key: each | {"group": groups.get(key)} for key, each in grades.items()}
    grades |= {key: {"verdict": "no_answer", "outcome": None} for key in plans}
    grader = {"grader": _grader(plan)}
    run.replace(
        "grades",
        ({"stage": key[0]} | label(*key[1:]) | each | grader for key, each in grades.items()),
    )


def current_grades(plan: Plan, run: Run) -> Iterator[Json]:
    """Leaves out those of a shard that last ran with other limits or tests."""
    grader = _grader(plan)
    return (
        record
        for record in run.stage("grades")
        if record.get("grader") == grader and "outcome" in record
    )


def _grader(plan: Plan) -> str:
    return digest([grading_limits(plan.task, plan.settings), plan.questions])[:8]


def _vote_groups(plan: Plan, grades: dict[_Key, Json], unfinished: set[_Key]) -> dict[_Key, str]:
    """The answer that each text votes for."""
    # The last number of a text that was cut off is no vote.
    votes = {key: each["answer"] for key, each in grades.items() if key not in unfinished}
    ballots: dict[tuple[str, int, int], Counter[str]] = defaultdict(Counter)
    for key, answer in votes.items():
        # Countdown votes on the expression as written, since every right one has the same value.
        if answer and key[0] in _VOTED and isinstance(plan.questions[key[1]].gold, str):
            ballots[key[:3]][answer] += 1
    equal = _equal_pairs({pair for ballot in ballots.values() for pair in permutations(ballot, 2)})
    groups = {
        (key, answer): group[0]
        for key, ballot in ballots.items()
        for group in _groups(ballot, equal)
        for answer in group
    }
    return {key: groups.get((key[:3], answer), answer) for key, answer in votes.items()}


def _groups(ballot: Counter[str], equal: set[tuple[str, str]]) -> list[list[str]]:
    """Answers that all equal each other, each group led by its commonest. The gold has no say."""
    groups: list[list[str]] = []
    for answer, _ in ballot.most_common():
        for group in groups:
            if all({(answer, other), (other, answer)} & equal for other in group):
                group.append(answer)
                break
        else:
            groups.append([answer])
    return groups


def _equal_pairs(pairs: set[tuple[str, str]]) -> set[tuple[str, str]]:
    grades = grade_solutions([(f"\\boxed{{{first}}}", second) for first, second in pairs])
    return {pair for pair, each in zip(pairs, grades, strict=True) if each.verdict == "correct"}
