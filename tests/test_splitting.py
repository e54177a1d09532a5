"""Cutting traces into steps."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmjax.grading.final_answers import before_end
from dlmjax.tasks.steps import plain_steps, split_steps
from tests.support import reference_rows


@pytest.mark.parametrize(
    "steps",
    [
        ["So 3 + 4 = 7.", "She pays $1.50.", "Mr. Lee pays $2."],
        ["There are 7! Ways in all.", "Is that so?", "Yes!", "Take (2 + 3) * 4, i.e. Twenty."],
        [r"We get \(x = 1. Y = 2\) here.", r"And $a. B$ too."],
    ],
)
def test_sentences_stay_whole(steps):
    assert plain_steps(" ".join(steps)) == steps


def test_list_items_formulas_and_tags():
    trace = (
        "\nThe plan:\n\n1. Add them.\n2. Halve it:\n\\[\n(4 + 2)\n/ 2 = 3.\n\\]\n"
        "</reasoning>\n<answer>\n\\boxed{3}\n</answer>"
    )
    assert plain_steps(trace) == [
        "The plan:",
        "1. Add them.",
        r"2. Halve it: \[ (4 + 2) / 2 = 3. \]",
        r"\boxed{3}",
    ]


def test_scraps_after_the_box_do_not_become_the_anchor():
    assert plain_steps("Add them.\n\\boxed{5}\nliters.\n</answer}")[-1] == r"\boxed{5} liters."


def test_a_trace_without_content_has_no_steps():
    assert split_steps(" \n</reasoning>\n<answer></answer>") == []


PARTS = ["A", "b", "7", ". ", "!", ":", "\n", " ", "$", r"\[", r"\]", "</reasoning>", "1. ", "- "]


@given(st.lists(st.sampled_from(PARTS), max_size=30).map("".join))
def test_steps_join_back_and_none_is_blank(text):
    trace = f"{text}\nEnd"
    assert "".join(split_steps(trace)) == trace
    assert all(plain_steps(trace))


@pytest.mark.parametrize("name", ["llada_gsm8k", "llada_math500", "llada_countdown"])
def test_real_traces_join_back(name):
    for row in reference_rows(f"data/generations/{name}.jsonl.gz"):
        trace = before_end(row["generation"])
        assert "".join(split_steps(trace)) == trace
