"""Which steps the solver sees."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmjax import DlmjaxError, Problem, Task, evaluate, methods
from dlmjax.methods import selectors
from dlmjax.methods.selectors import ScoredStep, best_trace, within_limits

SELECTORS = {
    "all_cot": methods.AllTraces(),
    "best_cot": methods.BestTrace(),
    "above": methods.Confident(0.9, keeps_best_trace=False),
    "stitch": methods.Confident(0.9),
}


def pool_of(*scores):
    return [
        [ScoredStep(n, i, f"{'abcdefgh'[n]}{i}", score) for i, score in enumerate(row)]
        for n, row in enumerate(scores)
    ]


POOL = pool_of([0.99, 0.95, 0.1], [0.8, 0.9, 0.7], [], [0.9, 0.2])
pools = st.lists(st.lists(st.sampled_from([0, 0.3, 0.9, 0.95, 1]), max_size=40), max_size=5).map(
    lambda scores: pool_of(*scores)
)


def names(steps):
    return " ".join(step.text for step in steps)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("all_cot", "a0 a1 a2 b0 b1 b2 d0 d1"),
        ("best_cot", "b0 b1 b2"),
        ("above", "a0 d0 a1 b1 b2"),
        ("stitch", "a0 d0 b0 a1 b1 b2"),
    ],
)
def test_a_worked_example(method, expected):
    assert names(SELECTORS[method](POOL)) == expected


def test_a_trace_scores_its_geometric_mean_and_evidence_has_two_decimals():
    assert selectors.trace_score(pool_of([0.25, 1])[0]) == pytest.approx(0.5)
    assert selectors.write_evidence(pool_of([0.934, 1])[0]) == "[c=0.93] a0\n[c=1.00] a1\n"


@pytest.mark.parametrize(
    ("room", "expected"), [(5, "a0 b0 a1 b1 b2"), (3, "b0 b1 b2"), (2, "b1 b2"), (0, "b2")]
)
def test_low_scores_go_first_the_best_trace_last_and_the_anchor_never(room, expected):
    evidence = within_limits(SELECTORS["stitch"](POOL), POOL, lambda steps: len(steps) <= room)
    assert names(evidence.kept) == expected


def test_empty_and_all_equal_pools():
    for selector in SELECTORS.values():
        for pool in ([], pool_of([], [])):
            assert within_limits(selector(pool), pool, lambda steps: False) == ([], [])
    assert names(SELECTORS["stitch"](pool_of([0.5] * 2, [0.5] * 2))) == "a0 a1"
    assert names(SELECTORS["stitch"](pool_of([1] * 2, [1] * 2))) == "a0 b0 a1 b1"
    assert names(best_trace(pool_of([], [0]))) == "b0"


@given(pools, st.integers(0, 120), st.sampled_from(["above", "stitch"]))
def test_evidence_keeps_the_anchor_its_order_and_its_limits(pool, room, method):
    selected = SELECTORS[method](pool)
    kept, dropped = within_limits(selected, pool, lambda steps: len(steps) <= room)
    assert set(best_trace(pool)[-1:]) <= set(kept)
    assert len(kept) == min(len(selected), max(room, 1), selectors.MAX_STEPS)
    assert sorted(kept + dropped) == sorted(selected)
    order = [(step.number, -step.score) for step in kept]
    assert order == sorted(order)
    assert {step for trace in pool for step in trace if step.score >= 0.9} <= set(selected)


@pytest.mark.parametrize("scores", [[0.5], [0.5, 2], [0.5, float("nan")]])
def test_a_scorer_must_give_one_probability_a_step(scores, tmp_path):
    scored = methods.Score(methods.Given({0: [methods.Answer("A.\nB.")]}), lambda *_: scores)
    with pytest.raises(DlmjaxError, match="each of the 2 steps one score from 0 to 1"):
        evaluate(Task(source=[Problem("?", "1")]), {"best": methods.Best(scored)}, out=tmp_path)
