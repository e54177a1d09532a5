"""Keeps the statements that a program's entry points need, and drops its examples and tests."""

import ast
import bisect
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from dlmjax.grading.code.names import (
    Definition,
    Function,
    Import,
    effects_of,
    executed,
    globals_of,
    names_in,
)
from dlmjax.grading.code.parsing import Parsed

# Calls that change how all later code runs, although that code names nothing of theirs.
_SETTINGS = {
    "getcontext",
    "seed",
    "set_int_max_str_digits",
    "setcontext",
    "setfirstweekday",
    "setrecursionlimit",
}
# The procedures followed from one statement. The bound keeps the time linear.
_MOST_PROCEDURES = 50


def needed_source(statements: Sequence[Parsed], entry_points: Collection[str]) -> str:
    """Returns the source of the statements that define or fill in what the entry points use."""
    statements = [part for each in statements for part in _split_import(each)]
    program = _Program(statements, entry_points)
    kept = [statements[index] for index in sorted(program.needed())]
    kept.sort(key=lambda each: not _is_future_import(each.node))
    return "".join(f"{_guarded(each)}\n" for each in kept)


class _Program:
    """The statements, and for each global name those that supply it."""

    def __init__(self, statements: Sequence[Parsed], entry_points: Collection[str]) -> None:
        self.nodes = [each.node for each in statements]
        self.entry_points = entry_points
        self.globals = [globals_of(each.source) for each in statements]
        self.classes = {node.name for node in self.nodes if isinstance(node, ast.ClassDef)}
        self.imported = {
            (alias.asname or alias.name).partition(".")[0]
            for node in executed(self.nodes)
            if isinstance(node, Import)
            for alias in node.names
        }
        self._read_functions()
        self.suppliers: dict[str, list[int]] = defaultdict(list)
        self.always: list[int] = []
        self._find_suppliers()

    def needed(self) -> set[int]:
        """Returns the indices of the statements to keep."""
        end = len(self.nodes)
        kept: set[int] = set()
        wanted = [(name, end) for name in self.entry_points]  # A name, as it is before an index.
        visited: set[tuple[str, int]] = set()

        def keep(index: int) -> None:
            if index not in kept:
                kept.add(index)
                wanted.extend((name, index) for name in self._inputs(index))
                wanted.extend((name, end) for name in self.globals[index].read_later)

        for index in self.always:
            keep(index)
            # `context = getcontext()` is followed by `context.prec = 50`.
            wanted.extend((name, end) for name in self.globals[index].bound)
        while wanted:
            name, before = wanted.pop()
            suppliers = self.suppliers[name]
            for position in reversed(range(bisect.bisect_left(suppliers, before))):
                index = suppliers[position]
                if (name, index) in visited:
                    break
                visited.add((name, index))
                keep(index)
                node = self.nodes[index]
                if isinstance(node, Definition) and node.name == name:
                    break  # It replaces what came before.
        return kept

    def _read_functions(self) -> None:
        """Notes which globals each function changes, and which functions run an example."""
        self.changed_by: dict[str, set[str]] = {}
        self.procedures_of: dict[str, set[str]] = {}
        callers = defaultdict(set)
        for node, names in zip(self.nodes, self.globals, strict=True):
            if isinstance(node, Function):
                effects = effects_of(node.body)
                changed = effects.assigns | effects.changes | effects.passes
                self.changed_by[node.name] = changed & names.read_later
                # `def set_up(): fill_table()` changes what `fill_table` does.
                self.procedures_of[node.name] = effects.procedures & names.read_later
                for callee in effects.calls & names.read_later:
                    callers[callee].add(node.name)
        # A class of the tests', such as a tree's node, may well be called to build a table.
        self.example_calls = _reachable({*self.entry_points, "input"} - self.classes, callers)

    def _find_suppliers(self) -> None:
        defined: set[str] = set()
        for index, node in enumerate(self.nodes):
            supplied = self.globals[index].bound
            if isinstance(node, ast.ImportFrom):
                # The model's tests import its function from a module that does not exist.
                supplied = supplied - defined
            elif not isinstance(node, Definition) and self._is_example(node):
                continue
            elif isinstance(node, Definition | ast.Assign | ast.AnnAssign):
                defined |= supplied
            for name in supplied | self._changed(node):
                self.suppliers[name].append(index)
            if _is_future_import(node) or _has_star_import(node) or _is_setting(node):
                self.always.append(index)

    def _is_example(self, node: ast.stmt) -> bool:
        is_main = isinstance(node, ast.If) and "__name__" in names_in(node.test)
        return is_main or bool(effects_of([node]).calls & self.example_calls)

    def _changed(self, node: ast.stmt) -> set[str]:
        """Returns the program's own objects that a statement changes, itself or by a procedure."""
        effects = effects_of([node])
        procedures = _reachable(effects.procedures, self.procedures_of, _MOST_PROCEDURES)
        indirect = effects.passes.union(*(self.changed_by.get(name, ()) for name in procedures))
        # `check(f)` leaves a function as it is, and `sys.exit()` is no part of `sys`.
        return (effects.changes | (indirect - self.changed_by.keys())) - self.imported

    def _inputs(self, index: int) -> set[str]:
        """Returns the names that a statement takes from earlier ones."""
        nodes = list(executed([self.nodes[index]]))
        updated = [names_in(node.target) for node in nodes if isinstance(node, ast.AugAssign)]
        counters = [names_in(node.target) for node in nodes if isinstance(node, ast.For)]
        return self.globals[index].read_now.union(*updated).difference(*counters)


def _reachable(
    starts: Iterable[str], edges: Mapping[str, set[str]], most: float = math.inf
) -> set[str]:
    found = set(starts)
    pending = list(found)
    while pending and len(found) < most:
        new = edges.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def _split_import(statement: Parsed) -> list[Parsed]:
    """Returns `import a, b` as two statements, since only one may be needed and installed."""
    if not isinstance(statement.node, ast.Import):
        return [statement]
    nodes = [ast.Import([alias]) for alias in statement.node.names]
    return [Parsed(node, ast.unparse(node), is_trimmed=False) for node in nodes]


def _is_future_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def _has_star_import(node: ast.stmt) -> bool:
    return any(isinstance(each, ast.alias) and each.name == "*" for each in executed([node]))


def _is_setting(node: ast.stmt) -> bool:
    callees = (each.func for each in executed([node]) if isinstance(each, ast.Call))
    return any(getattr(each, "attr", getattr(each, "id", None)) in _SETTINGS for each in callees)


def _guarded(statement: Parsed) -> str:
    """Lets `from module import *` fail, since nothing shows whether it is needed."""
    if isinstance(statement.node, ast.ImportFrom) and _has_star_import(statement.node):
        return f"try: {statement.source}\nexcept ImportError: pass"
    return statement.source
