"""Reads HumanEval's and MBPP's rows, and mends the tests that are known to be broken."""

import re
from dataclasses import dataclass

from dlmjax.errors import require
from dlmjax.files import Json
from dlmjax.tasks.code.programs import is_body, is_python
from dlmjax.tasks.rows import cell, list_cell

# HumanEval+ 32 unpacks the root, a float, and so fails every solution.
_BROKEN_ROOT_CHECK = "assert _poly(*candidate(*inp), inp) <= 0.0001"
_ROOT_CHECK = (
    "root = candidate(*[list(each) for each in inp]); "
    "assert abs(_poly(*inp, root)) <= 0.0001 or math.isclose(root, exp, rel_tol=1e-9)"
)
# MBPP+ 737, 787 and 794 work out whether the answer matches, and assert nothing.
_UNCHECKED_MATCH = re.compile(r"^ +exact_match = exp == \(out is not None\)\n(?=\s*^inputs)", re.M)


@dataclass(frozen=True)
class Tests:
    task_id: str
    prelude: str
    """The start of the program, which the question gives."""
    reference: str
    base: str | None
    plus: str | None = None

    def parts(self, program: str) -> list[str]:
        """The sources to run in turn: the program, then each set of tests."""
        is_continued = self.prelude and is_body(program)
        own = [self.prelude + program] if is_continued else [self.prelude, program]
        return own + [tests for tests in (self.base, self.plus) if tests]


def plain_id(task_id: object) -> str:
    """`Mbpp/4`, 4 and a spreadsheet's 4.0 are the same task."""
    return str(task_id).strip().lower().removeprefix("mbpp/").removesuffix(".0")


def humaneval(row: Json, *, is_plus: bool) -> tuple[str, Tests]:
    prompt, name = cell(row, "prompt", strip=False), cell(row, "entry_point")
    require(name.isidentifier(), "`entry_point` must be the name of a function")
    prompt += "" if prompt.endswith("\n") else "\n"
    test = cell(row, "test").replace(_BROKEN_ROOT_CHECK, _ROOT_CHECK)
    require("def check(" in test, "`test` must define check(candidate), as HumanEval's does")
    # The tests' own `check` would replace a function of that name.
    test = f"_candidate = {name}\n{test}\ncheck(_candidate)"
    base, plus = (None, test) if is_plus else (test, None)
    solution = str(row.get("canonical_solution") or "")
    return prompt, Tests(cell(row, "task_id"), prompt, solution, base, plus)


def mbpp(row: Json, *, is_plus: bool) -> tuple[str, Tests]:
    asserts = "\n".join(list_cell(row, "test_list"))
    require(asserts.strip() and is_python(asserts), "`test_list` must hold tests in Python")
    # The set-up builds objects of the solution's classes, so it comes after the solution.
    imports = list_cell(row, "test_imports") if row.get("test_imports") else []
    base = "\n".join([*imports, str(row.get("test_setup_code") or ""), asserts])
    plus = (
        _UNCHECKED_MATCH.sub(r"\g<0>    assert exact_match\n", cell(row, "test"))
        if is_plus
        else None
    )
    text = cell(row, "text" if "text" in row else "prompt")
    question = f"{text}\nIt must pass these tests:\n{asserts}"
    return question, Tests(cell(row, "task_id"), "", str(row.get("code") or ""), base, plus)
