"""The problems, their prompts and their graders."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
import reasoning_gym
from hypothesis import given
from hypothesis import strategies as st

from dlmjax import DlmjaxError
from dlmjax.grading.arithmetic import read_expression
from dlmjax.grading.countdown import Countdown
from dlmjax.grading.mini_sudoku import MiniSudoku
from dlmjax.methods.prompts import Prompter
from dlmjax.tasks.catalogue import TASKS
from dlmjax.tasks.gym import GENERATORS, require_disjoint
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.task import DataFiles, Shot
from dlmjax.training import alphabet
from tests.support import reference_data, reference_rows

GRID = "3 2 4 1\n1 4 2 3\n2 3 1 4\n4 1 3 2"
PUZZLE = MiniSudoku("", GRID, (3, 0, 0, 1, 0, 4, 2, 0, 0, 3, 1, 0, 4, 0, 0, 2))
GYM_COUNTDOWN = reasoning_gym.create_dataset("countdown", size=1, seed=0)


def countdown(numbers, target):
    return Countdown.from_metadata("", "", {"numbers": numbers, "target": target})


@pytest.mark.parametrize("name", ["countdown", "mini_sudoku"])
def test_generated_problems_equal_the_papers_and_splits_share_none(name):
    expected = {}
    for row in reference_rows(f"data/rg_{name}.jsonl.gz"):
        expected.setdefault(row["split"], []).append(GENERATORS[name].read_row(row))
    assert {split: len(problems) for split, problems in expected.items()} == {
        "test": 500,
        "calibration": 50,
        "fewshot": 8,
    }
    assert {split: GENERATORS[name].generate(split) for split in expected} == expected
    require_disjoint(expected)
    task, files = TASKS[name], DataFiles(reference_data(f"rg_{name}"))
    tested = task.problems(files)
    read = {
        "test": tested,
        "calibration": task.timed_problems(files, tested, 50),
        "fewshot": [shot.problem for shot in task.solved_examples(files, tested)],
    }
    assert {split: [gold for _, gold in read[split]] for split in read} == expected


def test_a_problem_in_two_splits_is_refused():
    with pytest.raises(DlmjaxError, match="test and fewshot splits share"):
        require_disjoint({"test": [countdown([1, 2], 3)], "fewshot": [countdown([2, 1], 3)]})


def test_the_few_shot_prompt_has_the_papers_layout():
    tokenizer = alphabet.build_tokenizer()
    base_model = SimpleNamespace(name="base", trained_tasks=(), tokenizer=tokenizer)
    shots = [Shot(Problem("One?\n", None), "1")] * 2
    prompter = Prompter(base_model, replace(TASKS["countdown"], shots=2), lambda: shots)
    ids = prompter.ids(Problem(" Two?\n", None), prompter.template("alone"))
    assert tokenizer.decode(ids.tolist()) == "One?\nOutput: 1\n\n" * 2 + "Two?\nOutput:"


@pytest.mark.parametrize(
    ("numbers", "target", "output", "verdict", "strict"),
    [
        ([68, 42, 60, 50], 100, " 68 + 42 - 60 + 50\nOutput: 7", "correct", True),
        ([68, 42, 60, 50], 100, "-60 + (68 + 42) + 50", "correct", True),
        ([68, 42, 60, 50], 100, "68 + 42 - 60 + 50 = 100", "correct", False),
        ([68, 42, 60, 50], 100, r"\boxed{68+42-60+50}", "correct", False),
        ([68, 42, 60, 50], 100, "68+42+60+50 = 100", "wrong", False),
        ([68, 42, 60, 50], 100, "100", "wrong", False),
        ([68, 42, 60, 50], 100, "0x64 # 68 42 60 50", "wrong", False),
        ([68, 42, 60, 50], 100, "abs(60-68-42-50)", "wrong", False),
        ([68, 42, 60, 50], 100, "junk", "no_answer", False),
        ([68, 42, 60, 50], 100, "", "no_answer", False),
        ([3, 3, 8, 8], 24, "8/(3-8/3)", "correct", True),
        ([2, 7, 3, 1], 130, "2**7+3-1", "wrong", False),
        ([5, 3, 2, 1], 120, "5!+3-2-1", "wrong", False),
        ([99, 2, 3, 1], 148, "99//2*3+1", "wrong", False),
        ([50, 10, 1, 99, 98], 500, "50*10+1/99/98", "wrong", False),
        ([1, 81, 1, 1], 81, "81*1", "wrong", False),
        ([7, 2], 3, "7/2", "wrong", False),
        ([7, 2, 2], 3, "7/(2-2)", "wrong", False),
        ([9, 9, 9], 1, "9**9**9", "wrong", False),
        pytest.param([1], 1, "(" * 9999 + "1" + ")" * 9999, "wrong", False, id="nesting"),
        pytest.param([1], 1, "-" * 298 + "1", "correct", True, id="signs"),
    ],
)
def test_countdown_verdicts(numbers, target, output, verdict, strict):
    grade = countdown(numbers, target).grade(output)
    assert (grade.verdict, grade.strict) == (verdict, strict)


def test_an_answer_is_never_run(tmp_path):
    assert countdown([1], 1).grade(f"open('{tmp_path}/1', 'w')").verdict == "wrong"
    assert not list(tmp_path.iterdir())


@given(st.text("0123456789+-*/()= .,_exj\\{}\n\0", max_size=30))
def test_any_text_gets_a_verdict(text):
    for problem in (countdown([1, 2], 3), PUZZLE):
        assert problem.grade(text).verdict in ("correct", "wrong", "no_answer")


def combined(parts):
    binary = st.tuples(parts, st.sampled_from(["+", " - ", "*", "/"]), parts).map("".join)
    return binary | binary.map("({})".format) | parts.map("(-{})".format)


@given(st.recursive(st.integers(1, 12).map(str), combined, max_leaves=5), st.integers(0, 1))
def test_countdown_agrees_with_reasoning_gym_on_legal_expressions(text, miss):
    expression = read_expression(text)
    numbers = [int(part) for part in "".join(c if c.isdigit() else " " for c in text).split()]
    target = (round(expression.value) if expression else 0) + miss
    score = GYM_COUNTDOWN.score_answer(text, {"metadata": {"numbers": numbers, "target": target}})
    assert countdown(numbers, target).grade(text).strict == (score == 1)


@pytest.mark.parametrize("name", ["countdown", "mini_sudoku"])
def test_strict_verdicts_on_guesses_agree_with_reasoning_gym(name):
    dataset, generator = reasoning_gym.create_dataset(name, size=12, seed=1), random.Random(0)
    for item in dataset:
        problem = GENERATORS[name].kind.from_metadata(
            item["question"], item["answer"], item["metadata"]
        )
        for text in [item["answer"], *(problem.guess(generator) for _ in range(20))]:
            assert problem.grade(text).strict == (dataset.score_answer(text, item) == 1)


@pytest.mark.parametrize(
    ("output", "verdict", "strict"),
    [
        (GRID, "correct", True),
        (f" {GRID} \n\nSolve this 4x4", "correct", True),
        (GRID.replace(" ", ""), "correct", False),
        (GRID.replace(" ", ", "), "correct", False),
        (GRID.replace("\n", " "), "correct", False),
        (GRID[:-1] + "1", "wrong", False),
        (GRID.translate(str.maketrans("12", "21")), "wrong", False),
        (GRID[:15], "wrong", False),
        ("_ _ _ _", "no_answer", False),
    ],
)
def test_sudoku_verdicts(output, verdict, strict):
    grade = PUZZLE.grade(output)
    assert (grade.verdict, grade.strict) == (verdict, strict)


def test_35_random_guesses_solve_about_a_tenth_of_countdown():
    rows = [row for row in reference_rows("data/rg_countdown.jsonl.gz") if row["split"] == "test"]
    generator = random.Random(0)
    problems = [Countdown.from_metadata("", "", row["metadata"]) for row in rows] * 3
    solved = [any(p.grade(p.guess(generator)).strict for _ in range(35)) for p in problems]
    assert sum(solved) / len(solved) == pytest.approx(0.105, abs=0.02)
