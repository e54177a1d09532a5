"""Grading worked solutions."""

import json

import datasets
import pytest

from dlmjax import DlmjaxError
from dlmjax.cli.main import main
from dlmjax.grading.countdown import Countdown
from dlmjax.grading.solutions import grade_solutions
from dlmjax.tasks.catalogue import TASKS
from dlmjax.tasks.task import DataFiles
from tests.support import reference, reference_rows

SEVEN = Countdown("", "", (90, 61, 22), 7)
CASES = [
    (r"\boxed{8000}<|eot_id|>\boxed{1}", "8000", "correct", True),
    (r"\boxed{1} no, \boxed{-10}", "-10", "correct", True),
    (r"\boxed{8,000}", "8000", "correct", False),
    (r"\boxed{8000}", "8,000", "correct", False),
    (r"\boxed{10}", "-10", "wrong", False),
    (r"\boxed{\frac{2}{3}}", "2", "wrong", False),
    (r"\boxed{32 recipes}", "32", "correct", False),
    (r"\boxed{32 million}", "32", "wrong", False),
    (r"\boxed{2 pi}", "2", "wrong", False),
    (r"\boxed{3 \text{ million}}", "3", "wrong", False),
    (r"\boxed{4 \text{ p.m.}}", r"4 \text{ a.m.}", "wrong", False),
    (r"\boxed{2 xy}", "2", "wrong", False),
    (r"\boxed{4 and a half}", "4", "wrong", False),
    (r"\boxed{listen}", "silent", "wrong", False),
    (r"\boxed{0.0000001}", "0.0000002", "wrong", False),
    (r"\boxed{\frac{1}{2^{98}}}", r"\frac{1}{2^{99}}", "wrong", False),
    (r"\boxed{6.72 \times 10^{-5}}", ".0000672", "correct", False),
    (r"\boxed{0.0}", "0", "correct", False),
    ("Take 90-22-61^2", SEVEN, "no_answer", False),
    (r"\boxed{2 x}", "2", "wrong", False),
    (r"\boxed{385\,000}", "385000", "correct", False),
    (r"\boxed{1.5}", r"\frac{3}{2}", "correct", False),
    (r"\boxed{7i - 2}", "-2 + 7i", "correct", False),
    (r"\boxed{C}", r"\text{(C)}", "correct", False),
    (r"\boxed{2516_9}", "2516_8", "wrong", False),
    (r"\boxed{2516_{8}}", "2516_8", "correct", False),
    (r"\boxed{23>", "23", "correct", False),
    (r"So she has 23 left. <answer>\boxed{}</answer>", "23", "correct", False),
    (r"So she has 23 left. \boxed{...}", "23", "correct", False),
    ("It is 5.</reasoning><answer>23</answer>", "23", "correct", False),
    (r"It is 23. \boxed{5}", "23", "wrong", False),
    ("I cannot tell.", "23", "no_answer", False),
    ("", "23", "no_answer", False),
    (r"\boxed{90 - 22 - 61}", SEVEN, "correct", True),
    (r"\boxed{90 - 22 - 61 = 7}", SEVEN, "correct", False),
    (r"\boxed{7 = 90 - \left(22 + 61\right)}", SEVEN, "correct", False),
    (r"\boxed{\frac{8}{2} \times 3}", Countdown("", "", (8, 3, 2), 12), "correct", False),
    (r"\boxed{2**3}", Countdown("", "", (3, 2), 8), "wrong", False),
    (r"90 - 22 - 61 works, so \boxed{7}", SEVEN, "wrong", False),
    ("Take 90 - 22 - 61, which is 7.", SEVEN, "correct", False),
    ("It needs 7.", SEVEN, "no_answer", False),
]


def test_each_trap_gets_its_verdict():
    grades = grade_solutions([case[:2] for case in CASES])
    found = [(*case[:2], g.verdict, g.strict) for case, g in zip(CASES, grades, strict=True)]
    assert found == CASES


@pytest.mark.parametrize(
    ("name", "task", "least"),
    [
        ("llada_gsm8k", "gsm8k", 0.997),
        ("llada_math500", "math500", 0.997),
        ("llada_countdown", "countdown_3to4", 0.99),
        ("qwen_math", "minerva_math", 0.997),
    ],
)
def test_the_command_agrees_with_the_best_verdicts_on_real_traces(name, task, least, capsys):
    file = f"data/generations/{name}.jsonl.gz"
    assert main(["grade", f"--task={task}", f"--generations={reference(file)}"]) == 0
    graded = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    agreed = 0
    for row, grade in zip(reference_rows(file), graded, strict=True):
        assert grade["id"] == row["id"]
        labelled = row.get("model_labelled_correct")
        best = row["reference_correct"] if labelled is None else labelled
        agreed += best == (grade["verdict"] == "correct")
    assert agreed >= least * len(graded)


@pytest.mark.parametrize(("task", "column"), [("gsm8k", "answer"), ("math500", "solution")])
def test_a_test_sets_own_solutions_all_pass(task, column):
    file = f"data/{task}_test.jsonl.gz"
    questions = TASKS[task].problems(DataFiles(str(reference(file))))
    solutions = [
        (row[column], q.gold) for row, q in zip(reference_rows(file), questions, strict=True)
    ]
    assert {grade.verdict for grade in grade_solutions(solutions)} == {"correct"}


@pytest.mark.parametrize(
    ("task", "name", "count"),
    [
        ("gsm8k", "gsm8k_test", 1319),
        ("math500", "math500_test", 500),
        ("minerva_math", "math_test", 5000),
        ("countdown_3to4", "countdown_cd3_test", 256),
    ],
)
def test_the_real_test_sets_are_read(task, name, count):
    questions = TASKS[task].problems(DataFiles(str(reference(f"data/{name}.jsonl.gz"))))
    assert len(questions) == count
    assert all(question.text and question.gold for question in questions)


def test_a_gold_is_found_by_its_id_in_a_users_own_file(tmp_path, capsys):
    (tmp_path / "mine.csv").write_text("question,answer\nOne?,1\nTwo?,Add up. #### 2\n")
    rows = [{"id": "mine/1", "generation": r"\boxed{2}"}, {"id": 0, "generation": ""}]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ["grade", "--task=custom", f"--generations={tmp_path}/rows.jsonl"]
    assert main([*flags, f"--data={tmp_path}/mine.csv"]) == 0
    verdicts = [json.loads(line)["verdict"] for line in capsys.readouterr().out.splitlines()]
    assert verdicts == ["correct", "no_answer"]
    assert main(flags) == 1
    assert "give --data" in capsys.readouterr().err


def test_problems_come_from_the_hub_through_datasets(monkeypatch):
    def load_dataset(repository, config, split):
        if (repository, config, split) != ("openai/gsm8k", "main", "test"):
            raise ConnectionError("offline")
        return datasets.Dataset.from_dict({"question": ["A?", "B?"], "answer": ["x #### 1"] * 2})

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert TASKS["gsm8k"].problems(DataFiles(), limit=1) == [("A?", "1")]
    with pytest.raises(DlmjaxError, match="MATH-500 from the hub, so give --data"):
        TASKS["math500"].problems(DataFiles())
