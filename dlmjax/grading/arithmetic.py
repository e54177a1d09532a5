"""Reads + - * / and brackets over exact fractions. Nothing here runs text as code."""

import ast
import operator
import re
from fractions import Fraction
from typing import NamedTuple

# Real answers have some 30 characters. The cap bounds the nesting and the size of numbers.
_ARITHMETIC = re.compile(r"[0-9+\-*/() \t]{1,300}")
_BINARY = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_SIGNS = {ast.UAdd: 1, ast.USub: -1}


class Expression(NamedTuple):
    value: Fraction
    numbers: list[int]


def read_expression(text: str) -> Expression | None:
    """Returns the value and numbers of an expression; None if it is none, or divides by zero."""
    if not _ARITHMETIC.fullmatch(text):
        return None
    try:
        value = _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ZeroDivisionError):
        return None
    return Expression(value, [int(digits) for digits in re.findall("[0-9]+", text)])


def _value(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(value=int(number)):
            return Fraction(number)
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _SIGNS:
            return _SIGNS[type(sign)] * _value(operand)
        case ast.BinOp(left=left, op=operation, right=right) if type(operation) in _BINARY:
            return _BINARY[type(operation)](_value(left), _value(right))
    raise SyntaxError("not arithmetic")
