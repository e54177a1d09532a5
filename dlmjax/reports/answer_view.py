"""One answer, as the problem browser's script reads it."""

import math
from dataclasses import asdict
from itertools import accumulate, pairwise

from dlmjax.files import Json
from dlmjax.reports.tries import Tries
from dlmjax.runs.records import Answer, GradeRecord


def verdict_view(grade: GradeRecord, tries: Tries) -> Json:
    return {"sample": grade.sample, "outcome": grade.outcome, "answer": tries.words(grade)}


def answer_view(answer: Answer, grade: GradeRecord, tries: Tries) -> Json:
    """Returns an answer's text, steps, tokens and moves. What it lacks is left out."""
    steps = [
        {"text": tries.text(step.cleaned), "score": _score(step.score), "by": step.by}
        for step in answer.steps or ()
    ]
    moves = [
        asdict(move) | {"text": tries.text(move.text), "score": _score(move.score)}
        for move in answer.moves or ()
    ]
    extras = {
        "steps": steps,
        "traceScore": _score(_trace_score(answer.scores)),
        "moves": moves,
        "failure": grade.failure,
        **{name: getattr(answer, name) for name in ("prompt", "evidence", "dropped", "details")},
        **_tokens(answer),
    }
    if answer.details:  # Shown as text, since JavaScript's JSON has no NaN.
        extras["details"] = "\n".join(f"{name}: {each}" for name, each in answer.details.items())
    shown = {name: value for name, value in extras.items() if value}
    return verdict_view(grade, tries) | {"text": tries.text(answer.text)} | shown


def _score(score: float | None) -> Json | None:
    """Returns a score with its text, which is rounded once and as in the solver's prompt."""
    return None if score is None else {"value": score, "text": f"{score:.2f}"}


def _trace_score(scores: list[float]) -> float | None:
    """Returns the geometric mean, by which selectors rank traces."""
    if not scores:
        return None
    return math.exp(math.fsum(map(math.log, scores)) / len(scores)) if min(scores) > 0 else 0.0


def _tokens(answer: Answer) -> Json:
    """Returns the lengths, thousandths of probability and filling steps of the text's tokens."""
    if not answer.token_lengths:
        return {}
    size = len(answer.text)
    ends = [0, *(end for end in accumulate(answer.token_lengths) if end < size), size]
    count = len(ends) - 1
    return {
        "lengths": [end - start for start, end in pairwise(ends)],
        "chances": [
            round(1000 * math.exp(each)) if each <= 0 else None
            for each in (answer.log_probs or [])[:count]
        ],
        "order": (answer.fill_order or [])[:count],
        "revisions": answer.revisions,
    }
