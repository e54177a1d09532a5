"""Finds the program in a model's answer."""

import ast
import re
import warnings

from dlmjax.tasks.final_answers import before_end

# A line of its own, or at the end of a line of text.
_FENCE = re.compile(
    r"^([ \t]{0,16})(?:```|~~~).*\n?|```(?:python3?|py)?[ \t]*(?:\n|\Z)", re.M | re.I
)
_TAG = re.compile(r"(?:^|(?<=\s))<(?:answer|reasoning)>|</(?:answer|reasoning)>(?=\s|$)")
_DEFINITION = re.compile(r"^(?:async def|def|class) \w+[ \t]*[(:]", re.M)
_CODE_START = re.compile(r"^(?:def \w+ ?\(|class \w+[(:]|import \w|from [\w.]+ import |@\w)", re.M)
_PROSE = re.compile(r"^(?:[A-Z][a-z]*[,:]? [a-z`]|[*-]{1,2} ?[A-Za-z`]|[A-Z][a-z]+:$)", re.M)
_LONGEST_PARSED = 100_000


def program_in(answer: str) -> str:
    """The blocks that define something, after any that only import, without the prose around them.

    A block may lack its first fence, which the prompt gave, or its last, which was cut off.
    """
    pieces = _pieces(answer)
    if is_body(pieces[0]):
        return pieces[0]
    defining = [piece for piece in pieces if _DEFINITION.search(piece)]
    if not defining:
        bodies = filter(is_body, pieces)
        starts_in_code = len(pieces) == 1 or (pieces[0].strip() and _parse(pieces[0]))
        return next(bodies, pieces[0 if starts_in_code else 1])
    imports = filter(_only_imports, pieces[: pieces.index(defining[0])])
    whole = [piece for piece in map(_without_prose, defining) if _parse(piece)]
    return "\n".join([*imports, *(whole or defining[:1])])


def has_closed_block(answer: str) -> bool:
    """Whether the program is whole, even if the text after it was cut off."""
    return any(_DEFINITION.search(piece) or is_body(piece) for piece in _pieces(answer)[:-1])


def is_body(program: str) -> bool:
    """Whether it goes on inside a function that the question began."""
    lines = (line for line in program.split("\n") if line.strip() and not line.startswith("#"))
    return next(lines, "").startswith(("  ", "\t"))


def is_python(text: str) -> bool:
    return _parse(text) is not None


def _pieces(answer: str) -> list[str]:
    """The text between fences, less the indentation of the fence before it."""
    text = before_end(answer).replace("\r\n", "\n").rpartition("</think>")[2]
    first, *rest = _FENCE.split(_TAG.sub("", text))
    indented = zip(rest[::2], rest[1::2], strict=True)
    return [first, *(re.sub(f"(?m)^{indent or ''}", "", piece) for indent, piece in indented)]


def _without_prose(piece: str) -> str:
    if _parse(piece) or not (start := _CODE_START.search(piece)):
        return piece
    code = piece[start.start() :]
    prose = None if _parse(code) else _PROSE.search(code)
    return code[: prose.start()] if prose else code


def _only_imports(piece: str) -> bool:
    statements = tree.body if (tree := _parse(piece)) else []
    return bool(statements) and all(isinstance(s, ast.Import | ast.ImportFrom) for s in statements)


def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text) if len(text) <= _LONGEST_PARSED else None
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return None
