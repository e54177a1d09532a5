"""A programming problem's tests, and what of an answer they run."""

import ast
import builtins
import functools
import sys
from dataclasses import dataclass
from typing import NamedTuple

from dlmjax.grading.code.names import globals_of
from dlmjax.grading.code.parsing import statements_in
from dlmjax.grading.code.programs import runnable_program


class Parts(NamedTuple):
    prelude: str
    program: str
    setup: str


@dataclass(frozen=True)
class Tests:
    """A programming problem's tests, and the code around its solution."""

    task_id: str
    prelude: str
    """The start of the program, which the question gives."""
    reference: str
    base: str | None
    plus: str | None = None
    setup: str = ""
    """It runs between the program and the tests, and may build objects of the program's classes."""
    entry_point: str | None = None
    """The function under test, where the data names it."""

    @functools.cached_property
    def entry_points(self) -> frozenset[str]:
        """The names that the program must supply."""
        if self.entry_point:
            return frozenset([self.entry_point])
        names = globals_of(f"{self.setup}\n{self.suites[0]}")
        missing = (names.read_now | names.read_later) - names.bound
        own = missing - vars(builtins).keys()
        # MBPP 126 asks for a function called `sum`.
        return frozenset(own if own - sys.stdlib_module_names else missing)

    @functools.cached_property
    def called(self) -> frozenset[str]:
        """The entry points that the tests only call, so that a wrapper can check their results."""
        if self.entry_point:
            return self.entry_points
        nodes = list(ast.walk(ast.parse(self.suites[0])))
        callees = {node.func for node in nodes if isinstance(node, ast.Call)}
        others = (node for node in nodes if isinstance(node, ast.Name) and node not in callees)
        return self.entry_points - {node.id for node in others}

    @property
    def suites(self) -> list[str]:
        """The sets of tests, in the order in which they run."""
        return [tests for tests in (self.base, self.plus) if tests]

    def parts(self, answer: str) -> Parts:
        """Returns the sources that run before the tests, with the answer's program among them."""
        prelude = "\n".join(statement.source for statement in statements_in(self.prelude))
        program = runnable_program(answer, self.entry_points, self.prelude)
        return Parts(prelude, program, self.setup)
