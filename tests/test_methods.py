"""The built-in methods and their prompts, on scripted answers."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dlmjax
from dlmjax import DlmjaxError, Problem, Task, methods
from dlmjax.methods import Answer
from dlmjax.methods.setup import Setup
from dlmjax.tasks.catalogue import task_named
from dlmjax.tasks.task import DataFiles
from tests.stand_ins import stand_in


def rows_on(answers, make_rows, tmp_path, gold="1"):
    given = methods.Given({0: answers})
    task = Task(source=[Problem("?", gold)])
    return dlmjax.evaluate(task, make_rows(given), out=tmp_path / "run").rows


def test_the_oracle_is_the_mean_over_all_draws_of_k(tmp_path):
    right = [False, True, False, False, True]
    answers = [Answer(f"\\boxed{{{int(each)}}}") for each in right]
    rows = rows_on(answers, lambda g: {str(k): methods.Oracle(g, k) for k in range(1, 7)}, tmp_path)
    expected = [np.mean([*map(any, combinations(right, min(k, 5)))]) for k in range(1, 7)]
    assert [row["accuracy"] for row in rows] == pytest.approx(expected)


@dataclass(frozen=True)
class Skewed(methods.Choice):
    def weights(self, attempt):
        return [0.001, 0.999]


def test_a_method_that_reads_a_choice_gets_an_answer_drawn_by_its_weights(tmp_path):
    def rows(given):
        return {"own": Skewed(given), "read": methods.Oracle(Skewed(given))}

    own, read = rows_on([Answer("2"), Answer("1")], rows, tmp_path)
    assert (own["accuracy"], read["accuracy"]) == (pytest.approx(0.999), 1)


def test_a_new_table_in_the_same_folder_keeps_the_one_before(tmp_path):
    for name in ("first", "second", "second"):
        rows_on([Answer("1")], lambda given, name=name: {name: methods.Vote(given)}, tmp_path)
    assert '"first"' in (tmp_path / "run" / "summary.earlier.json").read_text()


def test_a_choice_can_be_another_methods_input(tmp_path):
    def rows(given):
        scored = methods.Score(
            methods.Vote(given), lambda problem, rollout, steps: [1] * len(steps)
        )
        return {"best": methods.Best(scored), "first": methods.Vote(given, k=1)}

    answers = [Answer(f"\\boxed{{{text}}}") for text in ("2", "1.0", "1")]
    assert [row["accuracy"] for row in rows_on(answers, rows, tmp_path)] == [1, 0]


@given(st.text("ab. \n<>#`1", max_size=60), st.sampled_from(["gsm8k", "mbpp"]), st.booleans())
def test_steps_join_back_to_the_text_and_their_spans_cover_its_tokens(text, task, is_plan):
    cleaned = task_named(task).steps(text, is_plan)
    steps = Answer(text, token_lengths=[1] * len(text)).located(cleaned)
    assert [step.cleaned for step in steps] == cleaned
    assert "".join(step.text for step in steps) == (text if cleaned else "")
    assert all(text[slice(*step.tokens)] == step.text for step in steps if step.text)


@pytest.fixture
def data(tmp_path):
    rows = [f"Q{n}?,Add <<{n}=n>>up. #### {n}" for n in range(4)]
    (path := tmp_path / "sums.csv").write_text("\n".join(["question,answer", *rows]))
    return DataFiles(str(path))


def prompt_of(model, task, files, number=0):
    setup = Setup(task, files)
    prompter = setup.prompter(model)
    template = prompter.template("alone")
    text = prompter.tokenizer.decode(prompter.ids(setup.problems[number], template).tolist())
    return text, prompter.stop(template, dlmjax.Stop())


def test_a_base_model_gets_a_plain_prompt_and_stops_at_its_answers_end(data, tmp_path):
    base = stand_in(tmp_path / "base", "Qwen3-4B-Base", "Qwen3-4B")
    text, stop = prompt_of(base, task_named("gsm8k"), data)
    assert text.startswith("Question: Q0?") and text.endswith("\nAnswer:") and "<|" not in text
    for kept, rest in ((" So \\boxed{1} and \\boxed{2}.", "\nMore."), (" 7\n", "\nQuestion: 8")):
        assert stop.position_in(kept + rest) == len(kept)
    assert stop.position_in(" First,\n\nthen \\boxed{1") is None
    assert "<|im_start|>" in prompt_of(base, task_named("gsm8k").prompted(None, True), data)[0]

    (tmp_path / "code.jsonl").write_text('{"task_id": 1, "text": "T", "test_list": ["assert f()"]}')
    text, stop = prompt_of(base, task_named("mbpp"), DataFiles(str(tmp_path / "code.jsonl")))
    assert text.endswith("Answer:\n```python\n") and stop.position_in("f = 1\n```") == 5


@pytest.mark.parametrize(("number", "shots"), [(0, "32"), (3, "21")])
def test_shots_are_solved_problems_other_than_the_one_asked(number, shots, data, tmp_path):
    chat = stand_in(tmp_path / "chat", "Qwen3-4B", "Qwen3-4B")
    task = task_named("gsm8k").prompted(2, None)
    text, stop = prompt_of(chat, task, data, number)
    assert [turn[:2] for turn in text.split("<|im_start|>user\n")[1:]] == [
        f"Q{n}" for n in (*shots, number)
    ]
    assert f"assistant\nAdd up.\nThe final answer is \\boxed{{{shots[0]}}}.<|im_end|>" in text
    assert stop == dlmjax.Stop()
    plain, _ = prompt_of(chat, task.prompted(None, False), data, number)
    assert plain.count("Question: ") == 3 and plain.count("Answer: Add up.") == 2
    with pytest.raises(DlmjaxError, match="too few problems for 4 shots"):
        prompt_of(chat, task.prompted(4, None), data)


def test_the_small_models_get_only_wording_that_they_can_read():
    def compact(question):
        setup = Setup(task_named("countdown4"), DataFiles(), problems=[Problem(question, "")])
        prompter = setup.prompter("small-qwen")
        return prompter.text(setup.problems[0], prompter.template("explore"))

    worded = (
        "Write an expression that equals 16 and uses each of the numbers 5, 31, 2, 8 exactly once, "
        "with + - * / and brackets."
    )
    assert compact(worded) == compact("16 from 2 5 8 31") == "steps to 16 from 31 8 5 2:"
    for question in ("Make 16 from 31, 8, 5 and 2.", "16 from 8 2:"):
        with pytest.raises(DlmjaxError, match="such as '16 from 31 8 5 2:'"):
            dlmjax.stitch(question, models="small")
