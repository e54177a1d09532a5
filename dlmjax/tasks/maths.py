"""Compares a stated answer with a gold one by value. It can hang, so it runs in workers."""

import logging
import math
import re
from collections.abc import Sequence
from typing import Any

import math_verify

from dlmjax.tasks.final_answers import Stated

_THOUSANDS = re.compile(r"(?<=\d)(?:\\,|\\!|\{,\}|,\\!)(?=\d{3}(?!\d))")
_TEXT_COMMAND = re.compile(r"\\text\b|[{}]")
_QUANTITY = re.compile(r"(\\?\$?-?[\d,.]*\d)\.? +([A-Za-z]{2}[A-Za-z /.]*)")
_UNIT = re.compile(r"(?=[a-z]{3})[a-z]*[aeiou]|(?:[cmk]m|m[lg]|kg|ft|oz|lbs?|hrs?|mph)\b", re.I)
_SCALE = re.compile(r"\b(?:dozen|hundred|thousand|[a-z]+illion)(?=s?\b)", re.I)
_OPERATION = re.compile(
    r"\b(?:pi|sqrt|sin|cos|tan|log|squared|cubed|factorial|half|or|not)\b", re.I
)
_HALF_OF_DAY = re.compile(r"\b([ap])\.?m\b", re.I)
_WORD = re.compile(r"[A-Za-z]{4,}")
_IN_BASE = re.compile(r"([0-9A-Z.]+)_\{?(\d+)\}?")
_EMPTY_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{[\s.]*(?:\\[lc]?dots)?\s*\}?")

# Our workers are killed from outside, so math-verify's own alarm is off and it need not say so.
logging.getLogger("math_verify").setLevel(logging.ERROR)


def judge(places: Sequence[Stated], gold: str) -> tuple[str | None, bool]:
    """The answer from the first place that holds one, and whether it equals the gold."""
    for text, place in places:
        if place == "box" or (place == "tag" and not re.search(r"[A-Za-z]{3,} |\$|\\[(\[]", text)):
            return text, are_equal(text, gold)
        found = math_verify.parse(
            _THOUSANDS.sub("", _EMPTY_BOX.sub("", text)), parsing_timeout=None
        )
        if found:
            return str(found[-1]), _verify(_parse(gold), found)
    return None, False


def are_equal(answer: str, gold: str) -> bool:
    """math-verify's verdict, except where it overlooks a base, a word or the order of letters."""
    numerals = [_IN_BASE.fullmatch(text) for text in (answer, gold)]
    if numerals[0] and numerals[1]:
        return numerals[0].groups() == numerals[1].groups()
    words, gold_words = (_TEXT_COMMAND.sub(" ", text).strip().lower() for text in (answer, gold))
    if _WORD.fullmatch(words) and _WORD.fullmatch(gold_words):
        return words == gold_words
    halves = {*_HALF_OF_DAY.findall(words), *_HALF_OF_DAY.findall(gold_words)}
    if _SCALE.findall(words) != _SCALE.findall(gold_words) or len(halves) > 1:
        return answer == gold
    readings = dict.fromkeys([answer, _without_unit(words) or answer])
    return answer == gold or any(_verify(_parse(gold), _parse(each)) for each in readings)


def _without_unit(words: str) -> str | None:
    """math-verify reads `32 recipes` as a product of letters."""
    quantity = _QUANTITY.fullmatch(words)
    is_unit = quantity and _UNIT.match(quantity[2]) and not _OPERATION.search(quantity[2])
    return quantity[1] if quantity and is_unit else None


def _parse(latex: str) -> list[Any]:
    return math_verify.parse(f"\\boxed{{{_THOUSANDS.sub('', latex)}}}", parsing_timeout=None)


def _verify(gold: list[Any], answer: list[Any]) -> bool:
    if not math_verify.verify(gold, answer, timeout_seconds=None):
        return False
    try:
        first, second = float(gold[0]), float(answer[0])
    except Exception:  # Not real numbers; SymPy says so in many ways.
        return True
    # math-verify rounds to six decimals, which makes all tiny numbers equal.
    return max(abs(first), abs(second)) >= 1e-3 or math.isclose(first, second, rel_tol=1e-4)
