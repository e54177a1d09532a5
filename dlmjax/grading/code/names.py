"""Finds the global names that a top-level statement binds, reads, changes and calls."""

import ast
import re
import symtable
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom

_IDENTIFIER = re.compile(r"[^\W\d]\w*")


class Globals(NamedTuple):
    bound: set[str]
    read_now: set[str]
    """Read as the statement runs, so only earlier statements can supply them."""
    read_later: set[str]
    """Used inside its functions and classes, so any statement can."""


class Effects(NamedTuple):
    """What a piece of code does to names when it runs."""

    calls: set[str]
    """`f` in `y = f(x)`."""
    procedures: set[str]
    """The calls made for their effect alone: `f` in `f(x)` or `@f`."""
    assigns: set[str]
    changes: set[str]
    """What is changed in place: `table` in `table[0] = 1` or `table.append(1)`."""
    passes: set[str]
    """What a procedure is given, and so may change: `table` in `fill(table)`."""


def globals_of(source: str) -> Globals:
    """Returns the global names in valid Python. Local variables of the same names are left out."""
    try:
        with warnings.catch_warnings(action="ignore"):
            top = symtable.symtable(source, "program", "exec")
    except (SyntaxError, RecursionError):  # It parses and cannot compile, so it defines nothing.
        return Globals(set(), set(), set())
    symbols = top.get_symbols()
    found = Globals(
        {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()},
        {each.get_name() for each in symbols if each.is_referenced()},
        set(),
    )
    scopes = top.get_children()
    for scope in scopes:
        scopes += scope.get_children()
        # A class's body can read a global and bind the same name, as in `size = size`.
        is_class = scope.get_type() == "class"
        found.read_later.update(
            each.get_name()
            for each in scope.get_symbols()
            if each.is_global() or (is_class and each.is_referenced())
        )
    if {"eval", "exec", "globals"} & (found.read_now | found.read_later):
        found.read_later.update(_IDENTIFIER.findall(source))  # Its strings may name anything.
    return found


def effects_of(nodes: Iterable[ast.AST]) -> Effects:
    """Returns the effects of running the nodes, which do not include those of their functions."""
    found = Effects(set(), set(), set(), set(), set())
    loops = []
    for node in executed(nodes):
        match node:
            case ast.Call(func=ast.Name(id=name)):
                found.calls.add(name)
            case ast.Name(ctx=ast.Store()):
                found.assigns.add(node.id)
            case ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
                found.changes.update(_owner(node))
            case ast.Expr(value=ast.Call() as call):
                _add_procedure(found, call.func, [*call.args, *(k.value for k in call.keywords)])
            case ast.Expr(value=ast.ListComp(elt=ast.Call() as call)):
                _add_procedure(found, call.func, call.args)
            case ast.For():
                loops.append(node)
        for decorator in getattr(node, "decorator_list", []):
            _add_procedure(found, getattr(decorator, "func", decorator), [])
    for loop in loops:  # `for row in table: row[0] = 1` changes the table.
        if names_in(loop.target) & found.changes:
            found.changes.update(names_in(loop.iter))
    return found


def executed(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Walks the nodes, but not into the functions that they define."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, Function | ast.Lambda):
            pending += ast.iter_child_nodes(node)


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _add_procedure(found: Effects, callee: ast.expr, arguments: list[ast.expr]) -> None:
    if not isinstance(callee, ast.Name):
        found.changes.update(_owner(callee))
    elif callee.id == "print":
        return
    else:
        found.procedures.add(callee.id)
    found.passes.update(name for argument in arguments for name in _owner(argument))


def _owner(node: ast.expr) -> list[str]:
    """Returns the `a` of `a.b[0]` or `a.get(0).b`, if there is one."""
    while True:
        match node:
            case ast.Attribute(value=inner) | ast.Subscript(value=inner):
                node = inner
            case ast.Call(func=ast.Attribute(value=inner)):
                node = inner
            case _:
                return [node.id] if isinstance(node, ast.Name) else []
