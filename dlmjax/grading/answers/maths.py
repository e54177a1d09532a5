"""Compares formulas with math-verify, made exact. This is the program that `workers` runs.

It can hang or fill the memory, so it is never imported. It reads a JSON line for each comparison,
and writes one back.
"""

import functools
import json
import os
import sys
from dataclasses import replace
from decimal import Decimal
from typing import Any

import math_verify
import sympy
from math_verify import grader

_ROUNDED_DIGITS = 6
"""A decimal with this many places and significant digits may stand for an endless one."""

_LATEX = math_verify.LatexExtractionConfig(boxed_match_priority=0)
# Units are already split off; math-verify would take the `h` of `b h` for one.
_LATEX = replace(_LATEX, normalization_config=replace(_LATEX.normalization_config, units=False))
_simplifies_to_zero = grader.sympy_symbolic_eq
_same_symbol = grader.sympy_compare_symbols


def are_equal(answer: str, gold: str) -> bool:
    return math_verify.verify(_parse(gold), _parse(answer), timeout_seconds=None)


@functools.lru_cache(256)
def _parse(latex: str) -> list[Any]:
    """Parses all of the formula or nothing; by default math-verify would settle for a part."""
    return math_verify.parse(
        f"\\boxed{{{latex}}}", [_LATEX], extraction_mode="first_match", parsing_timeout=None
    )


def _same_expression(first: Any, second: Any, *_tolerances: int) -> bool:
    """Compares two expressions or matrices exactly."""
    if first.is_Matrix or second.is_Matrix:
        if not (first.is_Matrix and second.is_Matrix and first.shape == second.shape):
            return False
        return all(map(_same_expression, first.doit(), second.doit()))
    if _is_rounding(first, second) or _is_rounding(second, first):
        return True
    first, second = _exact(first), _exact(second)
    if first == second:
        return True
    difference = first - second
    if not difference.is_number:
        return _simplifies_to_zero(first, second)
    if difference.is_Rational or not difference.evalf().is_finite:
        return difference == 0
    # A true difference, however small, keeps its digits at a higher precision. Noise shrinks.
    rough, fine = (abs(difference.evalf(30, maxn=digits)) for digits in (300, 600))
    return bool(fine == 0 or fine < rough / 10**100)


def _exact(expression: Any) -> Any:
    decimals = {each: sympy.Rational(str(each)) for each in expression.atoms(sympy.Float)}
    imaginary = {each: sympy.I for each in expression.free_symbols if str(each) == "i"}
    return expression.xreplace(decimals | imaginary).doit()


def _is_rounding(decimal: Any, value: Any) -> bool:
    """Returns whether a long decimal gives the digits of a value that no decimal can spell."""
    if not (decimal.is_Float and value.is_number):
        return False
    _, digits, exponent = Decimal(str(decimal)).normalize().as_tuple()
    if min(len(digits), -int(exponent)) < _ROUNDED_DIGITS:
        return False
    value = _exact(value)
    if value.is_Rational and 10 ** value.q.bit_length() % value.q == 0:
        return False
    return bool(abs(_exact(decimal) - value) < sympy.Rational(10) ** exponent)


def _serve() -> None:
    # math-verify takes sets, tuples and equations apart, then compares the parts with a tolerance
    # under which all tiny numbers are equal. It has no option for this, and its version is pinned.
    grader.sympy_numeric_eq = _same_expression
    grader.sympy_symbolic_eq = lambda first, second: False
    grader.sympy_compare_symbols = lambda *pair: _same_symbol(*pair) or _same_expression(*pair)
    replies, sys.stdout = sys.stdout, sys.stderr
    are_equal("1/2", "0.5")  # Finishes the imports before any answer's clock starts.
    print(json.dumps({"pid": os.getpid()}), file=replies, flush=True)
    for line in sys.stdin:
        is_equal = any(are_equal(*pair) for pair in json.loads(line))
        print(json.dumps({"equal": bool(is_equal)}), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
