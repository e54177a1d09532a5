"""The task `linked_sums`: its problems, its splits, its labels and its prompts."""

import json
import shutil
from itertools import combinations, islice

import pytest

import dlmjax
from dlmjax import DlmjaxError, Problem, methods
from dlmjax.evaluation import grid
from dlmjax.methods.setup import Setup
from dlmjax.settings import Evaluate, Stitch
from dlmjax.tasks.catalogue import task_named
from dlmjax.tasks.linked_sums import LINKED_SUMS, LinkedSums, draw_problems
from dlmjax.tasks.splits import SPLITS
from dlmjax.tasks.task import DataFiles, Task
from tests.support import GOLDEN, ROOT, run_experiment

EXAMPLE = LinkedSums((22, 28, 83, 91, 83, 3, 33))


def test_a_worked_example():
    assert EXAMPLE.compact_prompt == "a=22+28 b=83+91 c=a+b d=83*3 e=c+d f=e+33:"
    assert EXAMPLE.steps() == [
        *("a=22+28=50", "b=83+91=174", "c=50+174=224", "d=83*3=249"),
        *("e=224+249=473", "f=473+33=506", r"\boxed{506}"),
    ]


def test_a_solution_is_what_python_makes_of_the_question_and_fits_the_canvas():
    for problem in islice(draw_problems(0), 500):
        exec(problem.compact_prompt[:-1].replace(" ", ";"), {}, values := {})
        assert [int(step.rpartition("=")[2]) for step in problem.steps()[:6]] == [*values.values()]
        assert problem.answer == values["f"] < 1000
        assert len(text := "\n".join(problem.steps())) < 96
        assert task_named("linked_sums").steps(text) == problem.steps()
        for question in (problem.question, problem.compact_prompt):
            assert LinkedSums.asked_in(question) == problem


def test_no_two_splits_share_a_problem_in_any_order_of_its_terms():
    assert LinkedSums((33, 91, 28, 83, 83, 3, 22)).content == EXAMPLE.content
    contents = {split: {each.content for each in LINKED_SUMS.generate(split)} for split in SPLITS}
    assert [*map(len, contents.values())] == [split.size for split in SPLITS.values()]
    assert all(one.isdisjoint(other) for one, other in combinations(contents.values(), 2))
    assert LINKED_SUMS.generate("validation", 3) == LINKED_SUMS.generate("validation")[:3]


def test_a_step_is_right_only_if_it_is_a_line_of_the_solution():
    steps = ["a=22+28=51", "b=83+91=174", "c=51+174=225", "d=83*3=249", r"\boxed{506}"]
    assert EXAMPLE.check_steps(steps) == [False, True, False, True, True]


def test_a_solution_is_graded_by_its_number(tmp_path):
    class FirstIsRight(methods.Method):
        async def answer(self, attempt):
            steps = LinkedSums.asked_in(attempt.problem.text).steps()
            return "\n".join([*steps[:-1], r"\boxed{1}" if attempt.number else steps[-1]])

    result = dlmjax.evaluate("linked_sums", {"mine": FirstIsRight()}, limit=2, out=tmp_path / "r")
    assert result.outcomes("mine").scores == [1, 0]


@pytest.mark.parametrize("knows_sums", [True, False])
def test_a_small_model_reads_them_compactly_if_it_was_trained_on_them(knows_sums, tmp_path):
    folder = shutil.copytree(ROOT / "dlmjax" / "bundled" / "small-draft", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["dlmjax_tasks"] = ["countdown4", *["linked_sums"] * knows_sums]
    (folder / "config.json").write_text(json.dumps(config))
    setup = Setup(Task(), DataFiles(), problems=[Problem(EXAMPLE.question, "506")])
    if not knows_sums:
        with pytest.raises(DlmjaxError, match="reads only Countdown questions"):
            setup.prompter(folder)
        return
    prompter = setup.prompter(folder)
    text = prompter.text(setup.problems[0], prompter.template("alone"))
    assert text == f"steps to {EXAMPLE.compact_prompt}"
    assert methods.Sample(str(folder)).prepared(setup).sampler.length == 96


def test_it_is_the_default_task_of_the_small_models_alone():
    assert grid.experiment(Evaluate(model="small-draft")).settings.task == "linked_sums"
    with pytest.raises(DlmjaxError, match="give --task"):
        grid.experiment(Evaluate(model=("small-draft", str(GOLDEN / "llada"))))


def test_steps_matter_to_the_bundled_models_and_repair_mends_their_rollouts(tmp_path):
    data = tmp_path / "validation.jsonl"
    data.write_text("\n".join(map(json.dumps, LINKED_SUMS.rows("validation", 24))))
    rows = ("single", "oracle", "no_evidence", "solver_alone", "repair")
    settings = Stitch(models="small", data=data, methods=rows, out=tmp_path / "run")
    found = {row["method"]: row["accuracy"] for row in run_experiment(settings)[1]["rows"]}
    assert found["no_evidence"] < 0.2 < found["single"] < found["oracle"] < found["repair"]
    assert min(found["repair"], found["solver_alone"]) > 0.9
