"""Compares a stated answer with a gold one by value. It can hang, so it runs in workers."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import math_verify

from dlmjax.tasks.final_answers import Stated

_THOUSANDS = re.compile(r"(?<=\d)(?:\\,|\\!|\{,\}|,\\!)(?=\d{3}(?!\d))")
_TEXT_COMMAND = re.compile(r"\\text\b|[{}]")
_QUANTITY = re.compile(r"(\\?\$?-?[\d,.]*\d)\.? +([A-Za-z]{2}[A-Za-z /.]*)")
_CHANGES_VALUE = re.compile(
    r"\b(?:pi|sqrt|squared|cubed|factorial|dozen|hundred|thousand|[a-z]+illion|or|not)s?\b",
    re.IGNORECASE,
)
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
    numerals = [_IN_BASE.fullmatch(text) for text in (answer, gold)]
    if numerals[0] and numerals[1]:  # math-verify ignores a number's base.
        return numerals[0].groups() == numerals[1].groups()
    readings = dict.fromkeys([answer, _without_unit(answer)])
    return answer == gold or any(_verify(_parse(gold), _parse(each)) for each in readings)


def _without_unit(answer: str) -> str:
    """math-verify reads `32 recipes` as a product of letters."""
    quantity = _QUANTITY.fullmatch(_TEXT_COMMAND.sub(" ", answer).strip())
    return quantity[1] if quantity and not _CHANGES_VALUE.search(quantity[2]) else answer


def _parse(latex: str) -> list[Any]:
    return math_verify.parse(f"\\boxed{{{_THOUSANDS.sub('', latex)}}}", parsing_timeout=None)


def _verify(gold: list[Any], answer: list[Any]) -> bool:
    return math_verify.verify(gold, answer, timeout_seconds=None)
