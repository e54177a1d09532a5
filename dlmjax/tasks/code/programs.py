"""Finds the program in a model's answer."""

import re

from dlmjax.tasks.final_answers import before_end

_FENCE = re.compile(r"^[ \t]{0,3}```.*\n?|```[ \t]*$|```(?:python3?|py)[ \t]*\n", re.MULTILINE)
_DEFINITION = re.compile(r"^[ \t]*(?:async )?def \w+[ \t]*\(", re.MULTILINE)
_TAG_LINE = re.compile(r"^</?(?:answer|reasoning)>[ \t]*$", re.MULTILINE)


def program_in(answer: str) -> str:
    """The first block that defines a function, whether or not its fences are both there.

    With no such block it is the first indented one, which is a function's body, or the first.
    """
    text = _TAG_LINE.sub("", before_end(answer).replace("\r\n", "\n"))
    pieces = _FENCE.split(text)
    defining = filter(_DEFINITION.search, pieces)
    indented = (piece for piece in pieces if is_body(piece))
    return next(defining, None) or next(indented, None) or pieces[min(1, len(pieces) - 1)]


def is_body(program: str) -> bool:
    """Whether it goes on inside a function that the question began."""
    lines = (line for line in program.split("\n") if line.strip() and not line.startswith("#"))
    return next(lines, "").startswith((" ", "\t"))
