"""HumanEval and MBPP: reading programs, grading them, and stitching them."""

import json
import subprocess
import sys
import textwrap
from dataclasses import replace

import pytest

from dlmjax import DlmjaxError, Model
from dlmjax.checkpoints import families
from dlmjax.checkpoints.export import write_checkpoint
from dlmjax.cli.main import main
from dlmjax.grading.code.grading import grade_programs
from dlmjax.grading.code.programs import has_closed_block, program_in
from dlmjax.methods import stitch
from dlmjax.runtime.scoring import mark_lines
from dlmjax.settings import Grading, Stitch
from dlmjax.tasks import code_problems
from dlmjax.tasks.catalogue import TASKS
from dlmjax.tasks.rows import list_cell
from dlmjax.tasks.steps import code_lines, plan_lines
from dlmjax.tasks.task import DataFiles
from dlmjax.training import alphabet
from tests.support import (
    TINY,
    TINY_EXPERTS,
    random_model,
    reference_data,
    reference_rows,
    run_experiment,
    stage_records,
)

CODE = "def nth(n):\n    return n\n"
HUMANEVAL = {
    "task_id": "HumanEval/0",
    "prompt": 'import math\n\ndef root(x):\n    """The square root."""\n',
    "entry_point": "root",
    "test": "def check(candidate):\n    assert candidate(9) == 3\n",
}
MBPP = {
    "task_id": 7,
    "text": "Double it.",
    "test_list": ["assert f(1) == 2"],
    "test": "assert f(2) == 4",
}


def by_task_id(task, name):
    questions = TASKS[task].problems(DataFiles(reference_data(name)))
    return {tests.task_id: tests for _, tests in questions}


def verdicts(cases):
    return [each.verdict for each in grade_programs(cases, Grading())]


def write_rows(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.mark.parametrize(
    "answer",
    [
        CODE,
        f"Here it is:\n```python\n{CODE}```\nUse it so:\n```python\nprint(nth(1))\n```",
        f"{CODE}```\nThat is all.",
        f"```\n{CODE}",
        f"Sure: ```python\n{CODE}```<|eot_id|>def other(): pass",
        f"```sh\npip install x\n```\n```py\n{CODE}```".replace("\n", "\r\n"),
        f"<answer>{CODE}</answer><|role_end|>",
        f"<think>\ndef nth(): pass\n</think>\n~~~python\n{CODE}~~~",
        "1. Write it:\n" + textwrap.indent(f"```python\n{CODE}```", "    "),
        f"Here is the function:\n\n{CODE}\nThis returns its argument.",
    ],
)
def test_the_program_is_found_whole(answer):
    assert program_in(answer).strip() == CODE.strip()


def test_a_program_may_come_in_several_blocks_or_define_nothing():
    assert program_in(f"```\nimport re\n```\nThen:\n```\n{CODE}```") == f"import re\n\n{CODE}"
    assert program_in(f"    return 1\n```\nLike:\n```\n{CODE}```") == "    return 1\n"
    assert program_in("f = abs\n```\nThis is all.") == "f = abs\n"
    assert has_closed_block(f"{CODE}```\nIt works by")
    assert not has_closed_block(f"```python\n{CODE}")


@pytest.mark.parametrize(
    "cell", ['["a\\"b", "c, d"]', """['a"b', 'c, d']""", """['a"b'\n 'c, d']"""]
)
def test_a_list_in_a_csv_cell_keeps_its_items_apart(cell):
    assert list_cell({"tests": cell}, "tests") == ['a"b', "c, d"]


def test_plans_and_programs_split_into_lines():
    assert plan_lines("Plan:\n```python\n# 1. Sort.\n\n  #  2. Pick.\n#\nx = 1\n```") == [
        "1. Sort.",
        "2. Pick.",
    ]
    assert plan_lines("### Plan\nSort.\nPick.") == ["Sort.", "Pick."]
    assert code_lines("def f():  \n\n    return 1\n```\nDone.") == ["def f():", "    return 1"]
    tokenizer = alphabet.build_tokenizer()
    ids, markers = mark_lines(tokenizer, "q:", ["a", "  b"])
    assert [tokenizer.decode(ids[: at + 1]) for at in markers] == ["q:a\n", "q:a\n  b\n"]


@pytest.mark.needs_sandbox
def test_the_command_grades_bodies_and_whole_functions_on_both_sets_of_tests(tmp_path, capsys):
    plus = HUMANEVAL | {"test": HUMANEVAL["test"] + "    assert candidate(4) == 2\n"}
    answers = ["    return math.sqrt(x)", "```python\ndef root(x): return 3\n```", "No idea.", " "]
    rows = [{"id": "HumanEval/0", "generation": answer} for answer in answers]
    files = {"data": [plus], "base_data": [HUMANEVAL], "generations": rows}
    flags = [
        f"--{flag}={write_rows(tmp_path / f'{flag}.jsonl', *each)}" for flag, each in files.items()
    ]
    assert main(["grade", "--task=humanevalplus", *flags]) == 0
    printed = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [(each["verdict"], each["base_verdict"]) for each in printed] == [
        ("correct", "correct"),
        ("wrong", "correct"),
        ("wrong", "wrong"),
        ("no_answer", "no_answer"),
    ]


@pytest.mark.parametrize(
    ("task", "name", "traps"),
    [
        ("humaneval", "humaneval_test", ["HumanEval/32", "HumanEval/38"]),
        ("humanevalplus", "humanevalplus_test", ["HumanEval/32"]),
        ("mbpp", "mbpp_test", ["367", "56", "126"]),
        ("mbpp", "mbpp_other", ["927", "596", "601"]),
        ("mbppplus", "mbppplus_test", ["737", "787", "794"]),
    ],
)
@pytest.mark.needs_sandbox
def test_reference_solutions_pass(task, name, traps):
    by_id = by_task_id(task, name)
    sample = [by_id[task_id] for task_id in [*traps, *list(by_id)[::60]]]
    assert set(verdicts([(tests.reference, tests) for tests in sample])) == {"correct"}


@pytest.mark.needs_sandbox
def test_the_mended_tests_fail_wrong_programs():
    root = by_task_id("humanevalplus", "humanevalplus_test")["HumanEval/32"]
    cases = [(f"def find_zero(xs): return {value}", root) for value in ("0.0", "-1e3")]
    by_id = by_task_id("mbppplus", "mbppplus_test")
    # NumPy would broadcast an empty list to match any number.
    cases.append(("def volume_sphere(r): return []", replace(by_id["82"], base=None)))
    for task_id, name in {
        "737": "check_str",
        "787": "text_match_three",
        "794": "text_starta_endb",
    }.items():
        plus_alone = replace(by_id[task_id], base=None)
        cases += [(f"def {name}(text): return {value}", plus_alone) for value in (None, True)]
    assert set(verdicts(cases)) == {"wrong"}


@pytest.mark.needs_sandbox
def test_real_programs_get_the_verdicts_of_their_rerun():
    by_id = by_task_id("mbppplus", "mbppplus_test")
    rows = reference_rows("data/generations/qwen_coder_mbpp.jsonl.gz")[::10]
    grades = grade_programs(
        [(row["generation"], by_id[str(row["gold"])]) for row in rows], Grading()
    )
    for row, grade in zip(rows, grades, strict=True):
        assert (grade.base_verdict == "correct") == row["rerun_correct"]
        assert (grade.verdict == "correct") == row["rerun_plus_correct"]


@pytest.mark.skipif(sys.platform != "linux", reason="code tasks need Linux")
def test_without_bubblewrap_code_runs_only_when_asked(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    cases = [("def f(n): return 2 * n", code_problems.mbpp(MBPP, is_plus=True)[1])]
    with pytest.raises(DlmjaxError, match=r"apt-get install bubblewrap.*--unsafe_no_sandbox"):
        verdicts(cases)
    assert grade_programs(cases, Grading(unsafe_no_sandbox=True))[0].verdict == "correct"


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_other_systems_import_the_code_and_are_told_that_it_needs_linux(platform):
    script = f"""
import os, sys, psutil, tqdm
sys.modules["resource"] = None
del os.geteuid, os.killpg, os.fstatvfs
from dlmjax.settings import Grading
from dlmjax.grading.code import grading, harness
sys.platform = {platform!r}
grading.require_sandbox(Grading(unsafe_no_sandbox=True))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "DlmjaxError: code tasks need Linux" in done.stderr


@pytest.fixture(scope="module")
def random_models(tmp_path_factory):
    """An LLaDA 2.0, an AceCodeRM and a Qwen3 that read characters."""
    home, sizes = (
        tmp_path_factory.mktemp("models"),
        {"vocab_size": alphabet.VOCAB_SIZE, "context": 2048},
    )
    tokenizer = alphabet.build_tokenizer()
    tokenizer._settings["mask_token"] = tokenizer.decode([alphabet.MASK_ID])
    kinds = {
        "backbone": (families.LLADA2, TINY_EXPERTS),
        "prm": (families.ACECODE_RM, replace(TINY, **families.ACECODE_RM.traits)),
        "solver": (families.QWEN3, replace(TINY, qk_norm=True)),
    }
    for role, (family, config) in kinds.items():
        model = random_model(replace(config, **sizes))
        write_checkpoint(home / role, family, model.config, model.weights, tokenizer)
    return {role: str(home / role) for role in kinds}


@pytest.mark.xdist_group("code")
@pytest.mark.parametrize(
    ("task", "row", "methods"),
    [
        ("humaneval", HUMANEVAL, "single no_evidence all_cot best_cot above stitch solver_alone"),
        (
            "mbppplus",
            MBPP,
            "single prm_best oracle no_evidence all_cot best_cot above stitch solver_alone",
        ),
    ],
)
@pytest.mark.needs_sandbox
def test_a_code_task_runs_through_every_stage(
    task, row, methods, random_models, tmp_path, monkeypatch
):
    monkeypatch.setattr(stitch, "_PROGRAM_LENGTH", 8)
    data = write_rows(tmp_path / "data.jsonl", row)
    sizes = {"samples": 1, "length": 8, "block_length": 4, "solver_length": 8}
    settings = Stitch(task=task, data=data, cache="none", **sizes, **random_models)
    folder, summary = run_experiment(replace(settings, out=f"{tmp_path}/run"))
    assert [row["method"] for row in summary["rows"]] == methods.split()
    assert ("base_accuracy" in summary["rows"][0]) == (task == "mbppplus")
    assert summary["grading_limits"]["sandboxed"]
    [scored], [stitched] = (stage_records(folder, name) for name in ("score", "stitch"))
    scores = [step["score"] for step in scored["steps"] if "score" in step]
    assert len(scores) == len(scored["steps"]) == len(stitched["evidence"]) > 0
    assert stitched["text"].startswith("```python\n")


def test_a_vote_on_programs_is_refused(random_models, tmp_path):
    data = write_rows(tmp_path / "data.jsonl", MBPP)
    settings = Stitch(task="mbpp", data=data, methods="vote", out=tmp_path / "run", **random_models)
    with pytest.raises(DlmjaxError, match="programs have no vote"):
        run_experiment(settings)
    assert not (tmp_path / "run").exists()


def test_a_missing_sandbox_is_reported_before_any_generation(random_models, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delattr(Model, "from_checkpoint")
    data = write_rows(tmp_path / "data.jsonl", MBPP)
    with pytest.raises(DlmjaxError, match="bubblewrap"):
        run_experiment(Stitch(task="mbpp", data=data, out=f"{tmp_path}/run", **random_models))
