"""The `equal` rule: unequal values never pass. It settles all that needs no algebra."""

import re
from fractions import Fraction
from typing import NamedTuple

from dlmjax.grading.answers import words
from dlmjax.grading.answers.times import Time, read_date, read_time
from dlmjax.grading.answers.units import split_unit
from dlmjax.grading.answers.values import bare_value, last_side

_DECIMAL = r"(?:[0-9]{1,3}(?:,[0-9]{3}){1,30}|[0-9]{1,99})(?:\.[0-9]{1,5})?|\.[0-9]{1,5}"
_RATIONAL = re.compile(
    rf"([-+]?) ?(?:({_DECIMAL})(?: ?/ ?({_DECIMAL}))?|\\frac\{{({_DECIMAL})\}}\{{({_DECIMAL})\}})"
)
_IN_BASE = re.compile(r"(-?[0-9][0-9A-F.]*)_\{?\(?(\d+)\)?\}?")
_FIELDS = re.compile(r"\d+(?:-\d+|(?:[-.:]\d+){2,})")


class Formulas(NamedTuple):
    """A comparison left to SymPy: whether the LaTeX of any of these answers equals its gold's."""

    pairs: tuple[tuple[str, str], ...]


def compare(answer: str, gold: str) -> bool | Formulas:
    """Returns whether an answer equals the gold, or else the formulas that decide it."""
    if answer == gold:
        return True
    if words.is_text(gold) and (words.is_text(answer) or not words.may_be_maths(gold)):
        return words.same_text(answer, gold)
    answer, gold = bare_value(answer), bare_value(gold)
    if "=" not in gold:
        answer = last_side(answer)
    for same in (_same_date, _same_time):
        if (verdict := same(answer, gold)) is not None:
            return verdict
    return _same_quantity(answer, gold)


def _same_date(first: str, second: str) -> bool | None:
    dates = read_date(first), read_date(second)
    return dates[0] == dates[1] if any(dates) else None


def _same_time(first: str, second: str) -> bool | None:
    time, other = read_time(first), read_time(second)
    if time and other:
        return time.equals(other)
    if time := time or other:
        text = first if other else second
        if re.fullmatch("[0-9]{1,2}", text):
            return time.equals(Time(int(text), 0, 0, None))
        # `9:16` may be a ratio, but only the fraction with those very terms shows it.
        ratios = (f"{time.hour}/{time.minute}", rf"\frac{{{time.hour}}}{{{time.minute}}}")
        return text in ratios and not (time.half or time.second)
    return None


def _same_numeral(first: str, second: str) -> bool | None:
    """Compares as written two numerals in a base, or two such as `3-5` or `1.10.2`."""
    numeral, other = _IN_BASE.fullmatch(first), _IN_BASE.fullmatch(second)
    if numeral and other:
        return numeral.groups() == other.groups()
    return first == second if _FIELDS.fullmatch(first) and _FIELDS.fullmatch(second) else None


def _same_quantity(answer: str, gold: str) -> bool | Formulas:
    expects_unit = any(split_unit(text)[1].is_stated for text in (answer, gold))
    answer, unit = split_unit(answer, expects_unit=expects_unit)
    gold, gold_unit = split_unit(gold, expects_unit=expects_unit)
    if not (answer and gold and unit.agrees_with(gold_unit)):
        return False
    if (verdict := _same_numeral(answer, gold)) is not None:
        return verdict
    # A percentage equals its number of percent, and also its share.
    pairs = [(answer, gold)]
    if unit.measures == ("percent",) and not gold_unit.is_stated:
        pairs.append((rf"\frac{{{answer}}}{{100}}", gold))
    if gold_unit.measures == ("percent",) and not unit.is_stated:
        pairs.append((answer, rf"\frac{{{gold}}}{{100}}"))
    numbers = [(_rational(first), _rational(second)) for first, second in pairs]
    if all(None not in pair for pair in numbers):
        return any(first == second for first, second in numbers)
    return answer == gold or Formulas(tuple(pairs))


def _rational(latex: str) -> Fraction | None:
    """Reads a plain number or fraction. A long decimal may be rounded, so it is left to SymPy."""
    match = _RATIONAL.fullmatch(latex)
    if not match:
        return None
    terms = [Fraction(term.replace(",", "")) for term in match.groups()[1:] if term]
    numerator, denominator, *_ = [*terms, Fraction(1)]
    return (-1 if match[1] == "-" else 1) * numerator / denominator if denominator else None
