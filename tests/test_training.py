"""The training data, the training loop and the models that it gave."""

import re
from dataclasses import replace
from itertools import chain, islice
from unittest import mock

import numpy as np
import pytest

import dlmjax
from dlmjax.cli.main import main
from dlmjax.grading.countdown import Countdown
from dlmjax.grading.countdown_steps import check_steps
from dlmjax.tasks.gym import GENERATORS
from dlmjax.training import alphabet, corpus, examples, rollouts, train
from dlmjax.training.recipes import RECIPES
from dlmjax.training.validation import validate
from dlmjax.training.worked_tasks import COUNTDOWN4, LINKED_SUMS

SOURCES = [examples.countdown_answers, COUNTDOWN4.traces, examples.sudoku_answers]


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


@pytest.mark.parametrize("source", [*SOURCES, LINKED_SUMS.traces, LINKED_SUMS.bare_answers])
def test_held_out_problems_never_reach_training(source):
    usual = first(source, 20)
    made = corpus.shard(source, 10, 144, {example.problem.content for example in usual[:10]}, 0)
    prompts = [bytes(row[:length]).decode() for row, length in zip(*made, strict=True)]
    assert prompts == [example.prompt for example in usual[10:]]


@pytest.mark.parametrize("name", ["small-base", "small-dream"])
def test_a_toy_model_learns_its_example_and_is_saved(name, tmp_path, monkeypatch):
    [example] = first(examples.countdown_answers, 1)
    made = corpus.shard(examples.countdown_answers, 1, 88, set(), 0)
    monkeypatch.setattr(
        train, "make_splits", lambda: {("countdown", "validation"): [example.problem]}
    )
    monkeypatch.setattr(train, "generate", lambda *_: [made])
    recipe = replace(
        RECIPES[name],
        config=replace(RECIPES[name].config, layers=1, width=48, heads=2, kv_heads=2, mlp_width=64),
        tasks=("countdown",),
        start_from=None,
        steps=300,
        learning_rate=1e-2,
        generated=(corpus.Generated(width=88, rows=4, mixture=()),),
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


@pytest.fixture(scope="module")
def pools():
    """Real rollouts of four problems, two from each of the first two samplers."""
    solved = list(islice(COUNTDOWN4.solved(np.random.default_rng(0)), 4))
    with mock.patch.object(rollouts, "_PROBLEMS_A_CALL", 2):
        return rollouts.explore(dlmjax.load("small-llada"), COUNTDOWN4, solved, 4, seed=0)


@pytest.mark.xdist_group("rollouts")
def test_the_reward_model_learns_the_rules_labels_of_real_rollouts(pools):
    right, wrong = chr(alphabet.RIGHT_STEP_ID), chr(alphabet.WRONG_STEP_ID)
    drawn = [(solved.problem, steps) for solved, own in pools for steps in own]
    made = list(rollouts.labelled_traces(COUNTDOWN4, pools))
    for (problem, steps), example in zip(drawn, made, strict=True):
        assert re.split(f"[{right}{wrong}]", example.completion) == [*steps, ""]
        marks = re.findall(f"[{right}{wrong}]", example.completion)
        assert [mark == right for mark in marks] == check_steps(problem, steps)
    assert {right, wrong} <= set("".join(example.completion for example in made))


@pytest.mark.xdist_group("rollouts")
def test_the_solver_learns_from_real_steps_with_their_real_scores(pools):
    prm, width = dlmjax.load("small-prm"), 200
    made = list(rollouts.answers_from_evidence(prm, pools, width, seed=0))
    assert len(corpus.encode(made, width, set()).tokens) == len(made) == 4 * len(pools)
    for number, (problem, prompt, completion) in enumerate(made):
        own = pools[number // 4].rollouts
        scores = prm.score_all([(f"steps to {problem.compact_prompt}", steps) for steps in own])
        real = list(zip(chain(*own), chain(*scores), strict=True))
        evidence = re.findall(r"\[c=(.*?)\] (.*)\n", prompt)
        assert evidence and problem.grade("\\boxed{" + completion).verdict == "correct"
        for score, step in evidence:
            assert (step, pytest.approx(float(score), abs=0.006)) in real


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_has_fast_heads_and_streams_that_hold_its_sums(name):
    recipe = RECIPES[name]
    assert recipe.config.head_width == 64 and "linked_sums" in recipe.tasks
    assert all(each.width <= recipe.config.context for each in recipe.generated + recipe.explored)
    for stream in recipe.generated:
        for source in {source for source, _ in stream.mixture} & {
            LINKED_SUMS.traces,
            LINKED_SUMS.bare_answers,
        }:
            assert len(corpus.encode(first(source, 300), stream.width, set()).tokens) == 300


def test_an_explorer_of_the_wrong_kind_is_refused_at_once(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(train, "_initial_weights", lambda *_: None)
    flags = ["--model=small-prm", "--start_from=base", "--explorer=small-qwen"]
    assert main(["train", *flags, f"--out={tmp_path}/prm"]) == 1
    assert "small-qwen is no small explorer" in capsys.readouterr().err
