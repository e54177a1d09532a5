"""Finds the program in a model's answer: as written, to show it, or as needed, to run it."""

import ast
import re
import textwrap
from collections.abc import Collection

from dlmjax.grading.code.blocks import blocks_of
from dlmjax.grading.code.names import Definition, Function, Import, executed
from dlmjax.grading.code.parsing import Parsed, parse, statements_in
from dlmjax.grading.code.pruning import needed_source

_DEFINITION = re.compile(r"^(?:async def|def|class) \w+[ \t]*[(:]", re.M)
_CODE_START = re.compile(r"^(?:def \w+ ?\(|class \w+[(:]|import \w|from [\w.]+ import |@\w)", re.M)
_PROSE = re.compile(r"^(?:[A-Z][a-z]*[,:]? [a-z`]|[*-]{1,2} ?[A-Za-z`]|[A-Z][a-z]+:$)", re.M)


def program_in(answer: str) -> str:
    """Returns the code as written: the blocks that define something, after any that only import.

    An indented body, which continues the question's function, is returned alone.
    """
    blocks = blocks_of(answer)
    if _is_body(blocks[0]):
        return blocks[0]
    defining = [block for block in blocks if _DEFINITION.search(block)]
    if not defining:
        starts_in_code = len(blocks) == 1 or (blocks[0].strip() and parse(blocks[0]))
        return next(filter(_is_body, blocks), blocks[0 if starts_in_code else 1])
    imports = filter(_only_imports, blocks[: blocks.index(defining[0])])
    whole = [block for block in map(_without_prose, defining) if parse(block)]
    return "\n".join([*imports, *(whole or defining[:1])])


def has_closed_block(answer: str) -> bool:
    """Returns whether the program is whole, even if the text after it was cut off."""
    return any(_DEFINITION.search(block) or _is_body(block) for block in blocks_of(answer)[:-1])


def runnable_program(answer: str, entry_points: Collection[str], prelude: str = "") -> str:
    """Returns the imports, definitions and assignments of the answer that the entry points need.

    `prelude` is the start of the program as the question gave it, which a body continues.
    """
    blocks = blocks_of(answer)
    parsed = [statements_in(_at_margin(block)) for block in blocks]
    if len(blocks) > 1 and parsed[-1] and not _ends_in_return(parsed[-1][-1].node):
        # The last fence never closed, so its function may be cut off where it happens to parse.
        parsed[-1][-1] = parsed[-1][-1]._replace(is_trimmed=True)
    continued: list[Parsed] = []
    for index, block in enumerate(blocks):
        statements, gives_result = _continued(prelude, block)
        if gives_result:
            continued, parsed[index] = statements, []
            break
        continued = continued or statements  # It may work in place, or be no body at all.
    # A body goes first, so that a line quoted in an explanation replaces no whole function.
    statements = [statement for block in [continued, *parsed] for statement in block]
    return needed_source(_without_unfinished_repeats(statements), entry_points)


def _continued(prelude: str, block: str) -> tuple[list[Parsed], bool]:
    """Parses an indented block after the prelude, and tells if its function then gives a result."""
    if not prelude or not _first_line(block).startswith((" ", "\t")):
        return [], False
    statements = statements_in(prelude + block)
    given = statements_in(prelude + "    pass" * (parse(prelude) is None))
    if not 0 < len(given) <= len(statements):
        return [], False
    last = statements[len(given) - 1].node
    return statements, isinstance(last, Function) and _gives_result(last)


def _without_unfinished_repeats(statements: list[Parsed]) -> list[Parsed]:
    """Drops each stub or cut-off definition that would replace a finished one."""
    kept, finished = [], set()
    for statement in statements:
        if isinstance(node := statement.node, Definition):
            if not statement.is_trimmed and (isinstance(node, ast.ClassDef) or _gives_result(node)):
                finished.add(node.name)
            elif node.name in finished:
                continue
        kept.append(statement)
    return kept


def _gives_result(function: Function) -> bool:
    exits = ast.Return | ast.Yield | ast.YieldFrom
    return any(isinstance(node, exits) and node.value for node in executed(function.body))


def _ends_in_return(node: ast.stmt) -> bool:
    """Returns whether the statement's last line is a `return`, as a finished function's is."""
    returns = (each for each in ast.walk(node) if isinstance(each, ast.Return))
    return any(each.end_lineno == node.end_lineno for each in returns)


def _at_margin(block: str) -> str:
    """Returns the block without the indentation that all its lines, or its first alone, have."""
    if not _first_line(block).startswith((" ", "\t")):
        return block
    block = textwrap.dedent(block)
    return block.lstrip() if _CODE_START.match(block.lstrip()) else block


def _is_body(block: str) -> bool:
    line = _first_line(block)
    return line.startswith(("  ", "\t")) and not (_PROSE.match(line.strip()) and "=" not in line)


def _first_line(block: str) -> str:
    lines = (line for line in block.split("\n") if line.strip() and not line.startswith("#"))
    return next(lines, "")


def _without_prose(block: str) -> str:
    if parse(block) or not (start := _CODE_START.search(block)):
        return block
    code = block[start.start() :]
    prose = None if parse(code) else _PROSE.search(code)
    return code[: prose.start()] if prose else code


def _only_imports(block: str) -> bool:
    statements = tree.body if (tree := parse(block)) else []
    return bool(statements) and all(isinstance(each, Import) for each in statements)
