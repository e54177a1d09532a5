"""What the problem browser of a report shows, for the run's first seed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from itertools import accumulate, pairwise

from dlmjax.files import Json
from dlmjax.runs.finished import FinishedRun
from dlmjax.runs.records import Answer, GradeRecord
from dlmjax.runs.summary import SOLVED, Row

_Pools = dict[int, list[Answer]]


def shown_row(run: FinishedRun) -> Row:
    """Returns the row that the browser follows: one with the most stages, the baseline first."""
    rows = [row for row in run.summary.rows if not row.needs_verifier] or run.summary.rows
    return max(rows, key=lambda row: (len(row.stages), row.method == run.summary.baseline))


def problems(run: FinishedRun) -> Iterator[Json]:
    row = shown_row(run)
    grades = {grade.key: grade for grade in run.grades}
    searches = {name: each.stages[0] for name, each in run.rows.items() if _is_search(run, each)}
    pools = {stage: _pools(run, stage, grades) for stage in {*row.stages, *searches.values()}}

    def outcome(stage: str, answer: Answer | None) -> Json:
        grade = answer and grades.get((stage, *answer.key))
        return {"outcome": grade and grade.outcome, "answer": grade and grade.answer}

    first, last = row.stages[0], row.stages[-1]
    for number, asked in enumerate(run.questions):
        explored, *later = (pools[stage][number] for stage in row.stages)
        texts = [answer.text for answer in explored]
        scored = next(
            (p for p in later if [a.text for a in p] == texts and p[0].steps is not None), None
        )
        is_lone = not later and len(explored) == 1 and not explored[0].fill_order
        final = pools[last][number]
        solution = (
            final[0] if is_lone or (later and final is not scored and len(final) == 1) else None
        )
        rollouts = [
            _rollout(answer, scored[at] if scored else None, solution) | outcome(first, answer)
            for at, answer in enumerate(() if is_lone else explored)
        ]
        answer = outcome(last, solution)
        is_solved = run.outcomes[row.name].scores[number] >= SOLVED
        yield {
            "question": asked.question,
            "gold": str(asked.answer if asked.gold is None else asked.gold),
            "tags": _tags(answer["outcome"] or ("correct" if is_solved else "wrong"), rollouts),
            "rollouts": rollouts,
            "solution": answer | {key: getattr(solution, key, None) for key in ("prompt", "text")},
            "searches": [
                [name, [m for a in pools[stage][number] for m in _moves(a, outcome(stage, a))]]
                for name, stage in searches.items()
            ],
            "methods": [
                [name, o.scores[number], o.answers[number]] for name, o in run.outcomes.items()
            ],
        }


def _is_search(run: FinishedRun, row: Row) -> bool:
    """Whether the row's own answers have moves. The first that fitted its model tells."""
    answers = run.answers(row.stages[0]) if len(row.stages) == 1 else ()
    return next((bool(each.moves) for each in answers if each.finish != "too_long"), False)


def _moves(answer: Answer, outcome: Json) -> Iterator[Json]:
    """Yields an answer's moves, with its outcome on the one that ends it."""
    moves = answer.moves or []
    for move in moves:
        shown = asdict(move) | {"score": move.score and round(move.score, 4)}
        yield shown | outcome if move.fate == "answer" or len(moves) == 1 else shown


def _pools(
    run: FinishedRun, stage: str, grades: dict[tuple[str, int, int, int], GradeRecord]
) -> _Pools:
    """Returns a stage's answers on the first seed, or refuses a folder that has lost some."""
    answers = sorted(run.answers(stage), key=lambda answer: answer.key)
    keys, graded = (
        {answer.key for answer in answers},
        {key[1:] for key in grades if key[0] == stage},
    )
    if run.summary.format == 1 and stage == "score":  # It graded the rollouts alone.
        graded = {key[1:] for key in grades if key[0] == "explore"}
    run.require_part(keys and graded <= keys, f"records of {stage}.jsonl")
    run.require_part(
        {key[0] for key in keys} <= {key[0] for key in graded}, "records of grades.jsonl"
    )
    pools: _Pools = defaultdict(list)
    for answer in answers:
        if answer.seed == run.first_seed(stage) and answer.key in graded:
            pools[answer.problem].append(answer)
    return pools


def _tags(outcome: str, rollouts: list[Json]) -> list[str]:
    tags = ["right" if outcome == "correct" else "not right"]
    if outcome not in ("correct", "wrong"):
        tags.append(outcome.replace("_", " "))
    outcomes = {rollout["outcome"] for rollout in rollouts} - {None}
    if outcome == "correct" and outcomes and "correct" not in outcomes:
        tags.append("right, though no rollout was")
    if outcome != "correct" and "correct" in outcomes:
        tags.append("not right, though a rollout was")
    return tags


def _rollout(rollout: Answer, scored: Answer | None, solution: Answer | None) -> Json:
    uses = {
        number: use
        for use in ("evidence", "dropped")
        for sample, number in getattr(solution, use, None) or ()
        if sample == rollout.sample
    }
    steps = [
        [step.cleaned, step.score and round(step.score, 4), uses.get(number)]
        for number, step in enumerate((scored and scored.steps) or ())
    ]
    text = rollout.text
    if not (rollout.token_lengths and rollout.fill_order):
        return {"steps": steps, "tokens": [text], "order": None}
    ends = [0, *(end for end in accumulate(rollout.token_lengths) if end < len(text)), len(text)]
    tokens = [text[start:end] for start, end in pairwise(ends)]
    order, revisions = rollout.fill_order[: len(tokens)], rollout.revisions or []
    return {"steps": steps, "tokens": tokens, "order": order, "revisions": revisions}
