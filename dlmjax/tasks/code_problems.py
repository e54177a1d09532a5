"""Reads HumanEval's and MBPP's rows, and mends the tests that are known to be broken."""

import re

from dlmjax.errors import require
from dlmjax.files import Json
from dlmjax.grading.code.parsing import parse
from dlmjax.grading.code.tests import Tests
from dlmjax.tasks.rows import cell, list_cell

# HumanEval+ 32 unpacks the root, a float, and so fails every solution.
_BROKEN_ROOT_CHECK = "assert _poly(*candidate(*inp), inp) <= 0.0001"
_ROOT_CHECK = (
    "root = candidate(*[list(each) for each in inp]); "
    "assert abs(_poly(*inp, root)) <= 0.0001 or math.isclose(root, exp, rel_tol=1e-9)"
)
# MBPP+ 737, 787 and 794 work out whether the answer matches, and assert nothing.
_UNCHECKED_MATCH = re.compile(r"^ +exact_match = exp == \(out is not None\)\n(?=\s*^inputs)", re.M)
# The plus tests let NumPy broadcast, so `[]` is close to every number, and every number to `[]`.
_BROADCAST_CHECK = "assert np.allclose(out, exp,"
_SAME_SHAPE_CHECK = "assert np.shape(out) == np.shape(exp) and np.allclose(out, exp,"


def humaneval(row: Json, *, is_plus: bool) -> tuple[str, Tests]:
    """Returns the question and the tests of a row of HumanEval or HumanEval+."""
    prompt, name = cell(row, "prompt", strip=False), cell(row, "entry_point")
    require(name.isidentifier(), "`entry_point` must be the name of a function")
    prompt += "" if prompt.endswith("\n") else "\n"
    test = _mended(cell(row, "test"))
    require("def check(" in test, "`test` must define check(candidate), as HumanEval's does")
    # The tests' own `check` would replace a function of that name.
    test = f"_candidate = {name}\n{test}\ncheck(_candidate)"
    base, plus = (None, test) if is_plus else (test, None)
    solution = str(row.get("canonical_solution") or "")
    return prompt, Tests(cell(row, "task_id"), prompt, solution, base, plus, entry_point=name)


def mbpp(row: Json, *, is_plus: bool) -> tuple[str, Tests]:
    """Returns the question and the tests of a row of MBPP or MBPP+."""
    asserts = "\n".join(list_cell(row, "test_list"))
    require(asserts.strip() and parse(asserts), "`test_list` must hold tests in Python")
    imports = list_cell(row, "test_imports") if row.get("test_imports") else []
    setup = "\n".join([*imports, str(row.get("test_setup_code") or "")])
    require(parse(setup), "`test_imports` and `test_setup_code` must hold Python")
    plus = _mended(cell(row, "test")) if is_plus else None
    text = cell(row, "text" if "text" in row else "prompt")
    question = f"{text}\nIt must pass these tests:\n{asserts}"
    solution = str(row.get("code") or "")
    return question, Tests(cell(row, "task_id"), "", solution, asserts, plus, setup)


def _mended(test: str) -> str:
    test = test.replace(_BROKEN_ROOT_CHECK, _ROOT_CHECK)
    test = test.replace(_BROADCAST_CHECK, _SAME_SHAPE_CHECK)
    return _UNCHECKED_MATCH.sub(r"\g<0>    assert exact_match\n", test)
