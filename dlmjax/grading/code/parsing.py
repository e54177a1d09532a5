"""Parses the Python in a text that may also hold prose, or be cut off."""

import ast
import re
import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from dlmjax.grading.code.blocks import LONG_STRING

_MOST_CHARACTERS = 1_000_000
# Each attempt drops the line of an error and all after it. Real programs need two or three.
_MOST_ATTEMPTS = 12

_TOKEN = re.compile(
    r"(?P<margin>^(?![\s#)\]}]|(?:else|elif|except|finally)\b)(?=.))"
    rf"|{LONG_STRING}"
    r"""|(?<!\\)(?P<quote>["'])(?:\\[\s\S]|[^\\\n])*?(?P=quote)|#.*|\\\n."""
    r"|(?P<opening>[(\[{])|(?P<closing>[)\]}])",
    re.M,
)
_DEFINITION = re.compile(r"(?:def|class|import) ")


class Parsed(NamedTuple):
    """A top-level statement."""

    node: ast.stmt
    source: str
    is_trimmed: bool
    """Whether its last lines did not parse, and were dropped."""


def parse(text: str) -> ast.Module | None:
    """Returns the syntax tree, or None if the text is not Python."""
    tree = _tree_or_error_line(text)
    return tree if isinstance(tree, ast.Module) else None


def statements_in(text: str) -> list[Parsed]:
    """Returns every top-level statement that parses, and the longest start of each that does not.

    Statements are parsed one at a time, so that the time grows with the length of the text alone.
    """
    if tree := parse(text):
        return _with_sources(tree, text, is_trimmed=False)
    bounds = [0, *_statement_starts(text), len(text)]
    return [each for start, end in pairwise(bounds) for each in _longest_start(text[start:end])]


def _statement_starts(text: str) -> Iterator[int]:
    """Finds the lines that begin at the margin, outside strings and closed brackets."""
    starts: list[int] = []
    open_brackets: list[int] = []  # How many starts came before each.
    for token in _TOKEN.finditer(text):
        if token["margin"] is not None:
            starts.append(token.start())
            if _DEFINITION.match(text, token.start()):  # What is still open was prose, or cut off.
                open_brackets.clear()
        elif token["opening"]:
            open_brackets.append(len(starts))
        elif token["closing"] and open_brackets:
            del starts[open_brackets.pop() :]
    follows_decorator = False
    for start in starts:
        if not (follows_decorator and text.startswith(("@", "def ", "async ", "class "), start)):
            yield start
        follows_decorator = text[start] == "@"


def _longest_start(text: str) -> list[Parsed]:
    for attempt in range(_MOST_ATTEMPTS):
        found = _tree_or_error_line(text)
        if isinstance(found, ast.Module):
            return _with_sources(found, text, is_trimmed=attempt > 0)
        lines = text.rstrip().split("\n")
        text = "\n".join(lines[: min(found, len(lines)) - 1])
    return []


def _tree_or_error_line(text: str) -> ast.Module | int:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text) if len(text) <= _MOST_CHARACTERS else 1
    except SyntaxError as error:
        return error.lineno or 1
    except (ValueError, MemoryError, RecursionError):
        return 1


def _with_sources(tree: ast.Module, text: str, is_trimmed: bool) -> list[Parsed]:
    # `ast.get_source_segment` would split the text anew for each node, and leave out decorators.
    lines = text.encode().splitlines(keepends=True)  # Columns count bytes.
    found = []
    for node in tree.body:
        first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
        *whole, last = lines[first - 1 : node.end_lineno]
        if whole:
            source = b"".join([*whole, last[: node.end_col_offset]])[node.col_offset :]
        else:
            source = last[node.col_offset : node.end_col_offset]
        found.append(Parsed(node, source.decode(), is_trimmed and node is tree.body[-1]))
    return found
