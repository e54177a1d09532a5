"""Grades worked solutions: finds each final answer, reads it, and compares it with the gold."""

import re
from collections.abc import Sequence
from typing import Any

from dlmjax.grading.answers import values, words
from dlmjax.grading.answers.equality import Formulas, compare
from dlmjax.grading.answers.workers import compare_formulas
from dlmjax.grading.countdown import Countdown
from dlmjax.grading.final_answers import Stated, stated_answers
from dlmjax.grading.puzzle import Grade
from dlmjax.settings import TIME_LIMIT


def grade_solutions(
    solutions: Sequence[tuple[str, Any]], time_limit: float = TIME_LIMIT
) -> list[Grade]:
    """Grades pairs of a solution and its gold, which is a text or a `Countdown`."""
    read = [
        None if isinstance(gold, Countdown) else _read_answer(text, gold)
        for text, gold in solutions
    ]
    pairs = {(answer, gold) for answer, (_, gold) in zip(read, solutions, strict=True) if answer}
    equal = _compare_all(pairs, time_limit)

    def grade(text: str, gold: str | Countdown, answer: str | None) -> Grade:
        if isinstance(gold, Countdown):
            return gold.grade_stated(stated_answers(text))
        if not answer:
            return Grade("no_answer", None, False)
        is_equal = equal[answer, gold]
        if is_equal is None:
            return Grade("timeout", None, False)
        return Grade.of(answer, is_equal, is_exact=is_equal and _boxes_gold(text, gold))

    return [grade(*solution, answer) for solution, answer in zip(solutions, read, strict=True)]


def equal_answers(pairs: Sequence[tuple[str, str]], time_limit: float = TIME_LIMIT) -> list[bool]:
    """Returns whether each pair of `Grade.answer` texts is one answer. Order does not matter."""
    equal = _compare_all({*pairs, *((second, first) for first, second in pairs)}, time_limit)
    return [bool(equal[first, second] or equal[second, first]) for first, second in pairs]


def _read_answer(text: str, gold: str) -> str | None:
    """Reads the final answer. The gold says only whether to look for words or for a value."""
    wants_words = words.is_text(gold)
    for stated in stated_answers(text):
        if stated.place == "box" and stated.text == gold:
            return gold
        if wants_words:
            answer = words.read_words(stated.text, gold, is_marked=stated.place != "prose")
        else:
            answer = _read_value(stated)
        if answer:
            return answer
    return None


def _read_value(stated: Stated) -> str | None:
    text, place = stated
    is_formula = not re.search(r"(?<![\\A-Za-z{])[A-Za-z]{3}|[\n$]|\\[(\[]", text)
    if place == "box" or (place == "tag" and is_formula):
        return re.sub(r"(?<![.a-z])\.$", "", text)
    leading = place != "prose" and not ("\n" in text and "=" in text) and values.leading_value(text)
    return leading or values.last_value(text) or values.leading_value(text)


def _boxes_gold(text: str, gold: str) -> bool:
    """Returns whether the reply's last box spells the gold."""
    boxes = (stated.text for stated in stated_answers(text) if stated.place == "box")
    return f"\\boxed{{{gold}}}" in text and next(boxes, None) == gold.strip()


def _compare_all(
    pairs: set[tuple[str, str]], time_limit: float
) -> dict[tuple[str, str], bool | None]:
    """Returns whether each answer equals its gold, or None if that passed a limit."""
    found = {pair: compare(*pair) for pair in pairs}
    formulas = {each for each in found.values() if isinstance(each, Formulas)}
    decided = compare_formulas(sorted(formulas), time_limit)
    return {
        pair: decided[each] if isinstance(each, Formulas) else each for pair, each in found.items()
    }
