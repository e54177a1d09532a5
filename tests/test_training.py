"""The training data, the training loop and the models that it gave."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import dlmjax
from dlmjax.grading.countdown import Countdown
from dlmjax.grading.countdown_steps import check_steps
from dlmjax.tasks.gym import GENERATORS
from dlmjax.training import alphabet, corpus, examples, flawed_traces, train
from dlmjax.training.recipes import RECIPES
from dlmjax.training.validation import validate

SOURCES = [examples.countdown_answers, examples.countdown_traces, examples.sudoku_answers]


def first(source, count):
    return list(islice(source(np.random.default_rng(0)), count))


@pytest.mark.parametrize("source", SOURCES)
def test_examples_are_solved_and_encoded_as_the_tokenizer_would(source, small_qwen):
    for problem, prompt, completion in first(source, 300):
        assert problem.grade(completion[max(completion.rfind("\\"), 0) :]).verdict == "correct"
        ids = small_qwen.tokenizer.encode(prompt + completion)
        assert list(alphabet.encode_padded(prompt + completion, len(ids) + 1)) == [
            *ids,
            alphabet.END_ID,
        ]


def test_the_alphabet_can_write_a_solvers_evidence(small_dream):
    text = "[c=0.93] 12*5=60\n</reasoning><answer>\\boxed{12*5}"
    assert small_dream.tokenizer.decode(small_dream.tokenizer.encode(text)) == text
    assert len(small_dream.tokenizer.encode("<extra_0>", parse_special=True)) == 1


@pytest.mark.parametrize("source", SOURCES)
def test_held_out_problems_never_reach_training(source):
    usual = first(source, 20)
    made = corpus.shard(source, 10, 128, {example.problem.content for example in usual[:10]}, 0)
    prompts = [bytes(row[:length]).decode() for row, length in zip(*made, strict=True)]
    assert prompts == [example.prompt for example in usual[10:]]


@pytest.mark.parametrize("name", ["small-base", "small-dream"])
def test_a_toy_model_learns_its_example_and_is_saved(name, tmp_path, monkeypatch):
    [example] = first(examples.countdown_answers, 1)
    made = corpus.shard(examples.countdown_answers, 1, 88, set(), 0)
    monkeypatch.setattr(
        train, "build_corpus", lambda *_: ([made], {"countdown": [example.problem]})
    )
    recipe = replace(
        RECIPES[name],
        config=replace(RECIPES[name].config, layers=1, width=48, heads=2, kv_heads=2, mlp_width=64),
        tasks=("countdown",),
        start_from=None,
        steps=300,
        learning_rate=1e-2,
        streams=(corpus.Stream(88, 4, ()),),
    )
    assert train.train(recipe, tmp_path / name) == {"countdown": 1.0}
    assert dlmjax.load(tmp_path / name).config == recipe.config


@pytest.mark.parametrize(("task", "least"), [("countdown", 0.25), ("mini_sudoku", 0.85)])
def test_the_bundled_models_solve_validation_problems(task, least, small_qwen, small_dream):
    problems = GENERATORS[task].generate("validation", 24)
    for model in (small_qwen, small_dream):
        assert validate(model, task, problems) >= least


@pytest.mark.parametrize(
    ("steps", "labels"),
    [
        (["31-5=26", "26-8=18", "18-2=16", r"\boxed{31-8-5-2}"], [True] * 4),
        (["31-5=25", "25-8=17", r"\boxed{31-8-5+2}"], [False] * 3),
        (["31*8=248", "248+5=253"], [False, False]),
        (["8+5=13", "8+2=10", "13+2=15"], [True, False, True]),
    ],
)
def test_steps_need_right_arithmetic_numbers_at_hand_and_a_reachable_target(steps, labels):
    assert check_steps(Countdown("", "", (31, 8, 5, 2), 16), steps) == labels


def test_the_bundled_reward_model_separates_the_steps_of_real_rollouts():
    problems = GENERATORS["countdown4"].generate("validation", 42)
    assert validate(dlmjax.load("small-prm"), "countdown4", problems) > 0.85


def test_examples_for_the_solver_and_the_reward_model():
    for problem, prompt, completion in first(flawed_traces.answers_from_evidence, 50):
        assert prompt.startswith("[c=")
        assert problem.grade("\\boxed{" + completion).verdict == "correct"
    marked = "".join(example.completion for example in first(flawed_traces.labelled_traces, 200))
    right, wrong = (
        marked.count(chr(id_)) for id_ in (alphabet.RIGHT_STEP_ID, alphabet.WRONG_STEP_ID)
    )
    assert right + wrong == 4 * 200
    assert 0.3 < right / 800 < 0.7
