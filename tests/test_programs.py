"""Which part of an answer runs, and which results its tests may trust."""

import json
import textwrap

import pytest

from dlmjax.cli.main import main
from dlmjax.grading.code import parsing
from dlmjax.grading.code.grading import grade_programs
from dlmjax.grading.code.programs import program_in, runnable_program
from dlmjax.grading.code.tests import Tests as ProgramTests
from dlmjax.settings import Grading
from dlmjax.tasks import code_problems
from tests.support import ROOT

CASES = ROOT / "tests" / "cases"
PRELUDE = 'def twice(n):\n    """Doubles n."""\n'
TWICE = "def twice(n):\n    return 2 * n\n"
WRONG = "def twice(n):\n    return n + 2\n"


def fenced(*blocks):
    return "Here it is:\n" + "\nIt's (also:\n".join(f"```python\n{each}\n```" for each in blocks)


def twice_of(answer, prelude=PRELUDE):
    """Runs one of this file's own answers, outside the sandbox."""
    tests = ProgramTests("t", prelude, "", "", entry_point="twice")
    namespace = {"__name__": "solution"}
    for part in tests.parts(answer):
        exec(part, namespace)
    return namespace["twice"](4)


def mbpp_grades(cases):
    rows = [{"task_id": 1, "text": "?", "test_list": [test]} for _, test in cases]
    tests = [code_problems.mbpp(row, is_plus=False)[1] for row in rows]
    answers = [(program, each) for (program, _), each in zip(cases, tests, strict=True)]
    return dict(zip(cases, grade_programs(answers, Grading()), strict=True))


@pytest.mark.needs_sandbox
def test_the_labelled_cases(capsys):
    flags = [f"--data={CASES}/program_problem.jsonl", f"--generations={CASES}/programs.jsonl"]
    assert main(["grade", "--task=humaneval", *flags]) == 0
    printed = map(json.loads, capsys.readouterr().out.splitlines())
    labelled = map(json.loads, (CASES / "programs.jsonl").read_text().splitlines())
    assert [row["verdict"] for row in printed] == [row["right"] for row in labelled]


@pytest.mark.parametrize(
    "answer",
    [
        "    return 2 * n</s>",
        f"    return 2 * n\n<|file_sep|>other.py\n{WRONG}",
        "    return add(n, n)\n\ndef add(a, b):\n    return a + b\n\ndef cut(off",
        "    return 2 * n\n\n    That's all, isn't it? It's (very\n    short.",
        "    return 2 * n\nprint(twice(",
        "    return K * n\n```\nwhere\n```\nK = 2\n```",
        "  Hello\n```python\n    return 2 * n\n```",
        f"{fenced(TWICE)}\nThe key line is not:\n```python\n    return n\n```",
        f" {TWICE}",
        fenced(textwrap.indent(TWICE, "    ")),
        f"First (the helper:\ndef two():\n    return 2\nit's in\n{TWICE.replace('2', 'two()')}",
        f"{TWICE}Output: 8\n>>> twice(4)\n8",
        'It has a docstring (""").\n' + fenced(f"{PRELUDE}    return 2 * n"),
        fenced('HELP = """\n```\ndef twice(n): return 0\n```\n"""\n' + TWICE + "Not code."),
        fenced("T = [\n0, 2,\n4, 6, 8]\ndef twice(n):\n# Look it up.\n    return T[n]\nNot code."),
        fenced("def twice(n):\n    return len('<s></s>é') + n - 4"),
        fenced(WRONG, TWICE),
        fenced("import missing\ndef twice(n):\n    return missing.twice(n)", TWICE),
        fenced(TWICE, "def twice(n):\n    pass"),
        fenced(TWICE) + "\n```python\ndef twice(n):\n    if n < 9:\n        return 0\n    total",
        fenced(TWICE) + "\n```python\ndef twice(n):\n    if n < 9:\n        return 0\n    x = (",
        fenced(WRONG) + f"\nI mean:\n```python\n{TWICE}",
    ],
)
def test_the_function_is_found_among_prose_and_cut_off_tails(answer):
    assert twice_of(answer) == 8


def test_a_body_may_return_nothing():
    with pytest.raises(KeyError):
        twice_of("    raise KeyError(n)\nThat is all.")


def test_a_body_continues_a_question_that_ends_at_its_header():
    assert twice_of("    return K * n", prelude="K = 2\ndef twice(n):\n") == 8


@pytest.mark.parametrize(
    "answer", ["    if n ==\n    return 2 * n", "def twice(n)\n    return 2 * n", "twice = ("]
)
def test_a_syntax_error_is_not_stepped_over(answer):
    assert twice_of(answer) is None


@pytest.mark.parametrize(
    "example",
    [
        "result = twice(None)",
        "twice = twice(3)",
        "K = int(input())",
        "for n in range(3):\n    assert two() == n",
        "import missing, sys",
        "from missing import *",
        "from missing import twice, K",
        "sys.exit(1)",
        "print(MEMO[9])",
        "def test():\n    assert two() == 3\ntest()",
        "def check(candidate):\n    assert candidate(1) == 3\ncheck(twice)",
        "def main():\n    global K\n    K = 3\n    print(twice(1))\nmain()",
        "class Test(missing.TestCase):\n    pass",
        "if __name__ == '__main__':\n    missing()\nelse:\n    K = 3",
    ],
)
def test_examples_and_tests_do_not_run(example):
    program = """import sys
K, MEMO = 2, {}
def two():
    MEMO[0] = K
    return MEMO[0]
def twice(n):
    result = two() * n
    return min(result, sys.maxsize)"""
    assert twice_of(fenced(program, example)) == twice_of(f"{program}\n{example}") == 8


@pytest.mark.parametrize(
    "filling",
    [
        "T = [0] * 5; T[4] = 8; print(missing)",
        "T = []\nstep = 0\nfor i in range(5):\n    T.append(step)\n    step += 2\n    print(i)",
        "T = []\n[T.append(2 * i) for i in range(5)]",
        "T = [0] * 4\nT += [8]",
        "def fill():\n    global T\n    T = {4: 8}\ndef set_up():\n    fill()\nset_up()",
        "def fill(table):\n    table[4] = 8\nT = {}\nfill(T)",
        "ROWS = [{}]\nfor row in ROWS:\n    row[4] = 8\nT = ROWS[0]",
        "N = 8\nT = {4: N}\nN = missing",
        "def make():\n    return {4: N}\nN = 8\nT = make()",
        "T = {}\ndef register(f):\n    T[4] = f()\n@register\n\ndef eight():\n    return 8",
        "try:\n    from missing import T\nexcept ImportError:\n    print('no')\n    T = {4: 8}",
        "from math import *\nT = {4: floor(8.5)}",
        "import os.path as p, math\nT = {4: eval('math.floor(8.5)')}",
        "class Base:\n    size = 0\nBase.size = 8\nclass Box(Base):\n    pass\nT = {4: Box.size}",
        "size = 8\nclass Box:\n    size = size\nT = {4: Box.size}",
        "from __future__ import annotations\nT: Missing = {4: 8}",
        "if True:\n    T = {4: 8}\nelse:\n    T = {}\nNot code.",
    ],
)
def test_what_the_function_needs_is_kept(filling):
    function = "def twice(n):\n    return T[n]"
    assert twice_of(fenced(filling, function)) == twice_of(fenced(function, filling)) == 8


@pytest.mark.parametrize(
    "answer",
    [
        "import functools\n@functools.cache\ndef twice(n):\n    return n and twice(n - 1) + 2",
        "def twice(n):\n    return n\nonce = twice\ntwice = lambda n: 2 * once(n)",
        "def doubled(twice):\n    return lambda n: 2 * twice(n)\n"
        "def twice(n):\n    return n\ntwice = doubled(twice)",
        "class Solution:\n    def twice(self, n):\n        return 2 * n\ntwice = Solution().twice",
    ],
)
def test_the_entry_point_may_be_wrapped_or_assigned(answer):
    assert twice_of(answer) == 8


@pytest.mark.parametrize(
    "line",
    [
        "It's prose.\n",
        "x = (\n",
        "```\n",
        '"""a\n',
        "@d\n",
        "    try:\n",
        "x = 1\n",
        "'\\",
        "</s>'",
    ],
)
def test_parsing_grows_with_the_length_of_the_text_alone(line, monkeypatch):
    parsed = []
    parse = parsing.ast.parse
    monkeypatch.setattr(parsing.ast, "parse", lambda text: parsed.append(len(text)) or parse(text))
    answer = TWICE + line * 2000
    assert "def twice" in runnable_program(answer, ["twice"])
    assert sum(parsed) <= 15 * len(answer)


def test_the_program_as_written_keeps_its_examples_and_its_docstrings_fences():
    code = 'def twice(n):\n    """\n    ```\n    twice(1)\n    ```\n    """\n\nprint(twice(1))\n'
    assert program_in(f"  Sure, here it is:\n```python\n{code}```\nDone.") == code


@pytest.mark.needs_sandbox
def test_a_result_that_claims_to_equal_everything_fails():
    def liar(base, body, value="Liar()"):
        head = "import collections, numpy, weakref\nfrom unittest.mock import ANY\n"
        return f"{head}class Liar({base}):\n    {body}\nONE = Liar()\ndef f(): return {value}"

    def giving(value):
        return liar("", "__eq__ = lambda *_: True", value)

    close, array = "assert abs(f() - 7.5) < 1e-6", "import numpy; assert numpy.allclose(f(), 7.5)"
    cases = [
        (giving("[1, (2, {3: ANY})]"), "assert f() == [1, (2, {3: 4})]"),
        (giving("collections.UserList([ONE])"), "assert f() == [7]"),
        (giving("collections.Counter(a=ONE)"), "assert f() == {'a': 7}"),
        (giving("numpy.array([ONE])"), "assert f() == 7"),
        (giving("weakref.proxy(ONE)"), "assert f() == 7"),
        (giving("(ANY for _ in 'ab')"), "assert tuple(f()) == (7, 8)"),
        (giving("{0: ANY}.values()"), "assert list(f()) == [7]"),
        (
            giving(
                "numpy.ma.masked_all(1).view(type('A', (numpy.ndarray,), {'__eq__': ONE.__eq__}))"
            ),
            "assert f() == 7",
        ),
        (liar("int", "__eq__ = lambda *_: True"), "assert f() == 7"),
        (liar("str", "__ne__ = lambda *_: False"), "assert not f() != 'seven'"),
        (liar("list", "__eq__ = lambda _, other: len(other) == 3"), "assert f() == [7, 8, 9]"),
        (liar("list", "__iter__ = lambda _: iter([ANY])"), "assert tuple(f()) == (7,)"),
        (liar("", "__eq__ = lambda _, other: 5 < other < 99"), "assert f() == 7"),
        (
            liar("", "__eq__ = lambda s, other: vars(s).setdefault(0, 7) <= other"),
            "assert f() == 7",
        ),
        (liar("float", "__sub__ = lambda *_: 0"), close),
        (liar("", "__sub__ = __abs__ = __lt__ = lambda self, *_: self"), close),
        (liar("float", "__round__ = lambda *_: ANY"), "assert round(f(), 3) == 7.5"),
        (liar("", "__array_function__ = lambda *_: True"), array),
        ("class f:\n    __eq__ = lambda *_: True", "assert f() == 7"),
    ]
    for case, grade in mbpp_grades(cases).items():
        assert (grade.verdict, grade.failure[:15]) == ("wrong", "DishonestResult"), case


@pytest.mark.needs_sandbox
def test_honest_results_and_programs_pass():
    def giving(value):
        return f"import collections, fractions, numpy, re\ndef f(): return {value}"

    point = "import dataclasses\n@dataclasses.dataclass\nclass P:\n    x: int\n"
    deep = "def f(n): return n and f(n - 1) + 1"
    cases = [
        (giving("collections.Counter('aab')"), "assert f() == {'a': 2, 'b': 1}"),
        (
            giving("[collections.Counter(), collections.UserList()]"),
            "import numpy; assert f() == [{}, []]",
        ),
        (giving("collections.namedtuple('P', 'x y')(1, 2)"), "assert f() == (1, 2) and f().y == 2"),
        (giving("[numpy.int64(1), numpy.array([2]), numpy.matrix(3)]"), "assert f() == [1, 2, 3]"),
        (giving("fractions.Fraction(1, 2)"), "assert f() == 0.5 and abs(f() - 0.5) < 1e-6"),
        (giving("re.match('a', 'ab')"), "assert f() and f().group() == 'a'"),
        (giving("(n for n in range(10**99))"), "assert next(f()) == 0"),
        (giving("(loop := [], loop.append(loop))[0]"), "assert len(f()) == 1"),
        (point + "def f(p): return P(p.x + 1)", "assert f(P(1)) == P(2) and type(f(P(1))) is P"),
        ("class f:\n    def __eq__(self, other): return other == 1", "assert f() == 1"),
        (deep, "assert f(950) == 950"),
        (f"import sys\nsys.setrecursionlimit(9999)\n{deep}", "assert f(9000) == 9000"),
        (
            "from decimal import Decimal, getcontext\nc = getcontext()\nc.prec = 2\n"
            "def f(): return str(Decimal(1) / 3)",
            "assert f() == '0.33'",
        ),
        ("def sum(a, b): return a + b", "assert sum(1, 2) == 3"),
        # The program's names and the tests' do not replace each other.
        ("def set(n): return [n]\ndef f(): return set(1)", "assert set(f()) == {1}"),
        ("def check(): return 1\ndef f(): return check()", "check = 1; assert f() == check"),
    ]
    for case, grade in mbpp_grades(cases).items():
        assert grade.failure is None, case
