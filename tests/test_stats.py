import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference_stats

from dlmjax import stats
from dlmjax.evaluation.budgets import Budget, affordable, largest_size
from tests.support import reference_rows


@given(st.lists(st.booleans(), min_size=1, max_size=8))
def test_pass_at_k_is_the_mean_over_all_subsets(correct):
    expected = [np.mean(list(map(any, combinations(correct, k + 1)))) for k in range(len(correct))]
    np.testing.assert_allclose(stats.pass_at_k(np.array(correct)), expected, atol=1e-12)


def test_the_bootstrap_agrees_with_scipy():
    scores = np.random.default_rng(1).random(300) ** 3
    expected = reference_stats.bootstrap([scores], np.mean, method="percentile", rng=0)
    np.testing.assert_allclose(
        stats.bootstrap_interval(scores), expected.confidence_interval, 0, 2e-3
    )


@pytest.mark.parametrize("solved", [0, 4])
def test_all_or_nothing_gets_the_exact_interval(solved):
    expected = reference_stats.binomtest(solved, 4).proportion_ci()
    np.testing.assert_allclose(stats.interval(np.full(4, solved / 4)), expected)


def test_only_an_interval_near_certainty_is_widened():
    assert stats.interval(np.full(100, 0.9999))[0] < 0.97
    usual = np.arange(100) < 40
    np.testing.assert_array_equal(stats.interval(usual), stats.bootstrap_interval(usual))


def test_two_methods_that_agree_on_four_problems_may_still_differ():
    low, high = stats.interval(np.zeros(4), least=-1)
    assert -low == high > 0.5


def test_auc_counts_ties_as_half():
    assert stats.auc([0.9, 0.5, 0.5, 0.1], [True, True, False, False]) == 3.5 / 4


def test_weights_can_outvote_a_majority():
    assert stats.majority("aab", "0", [0.2, 0.2, 0.5]) == "b"


def test_a_vote_ignores_missing_answers_and_breaks_ties_by_the_seed():
    assert stats.majority([None, None, None, "a", "b", "b"], "0") == "b"
    assert stats.majority([None], "0") is None
    winners = [stats.majority("ab", str(seed)) for seed in range(20)]
    assert set(winners) == {"a", "b"}
    assert winners == [stats.majority("ba", str(seed)) for seed in range(20)]


@pytest.mark.parametrize(
    ("curve", "target", "expected"),
    [
        ([0.1, 0.3, 0.5], 0.3, (2, False)),
        ([0.1, 0.2, 0.25, 0.3], 0.49, (15, True)),
        ([0.0, 0.0], 0.5, (None, True)),
        ([0.2], 0.5, (None, True)),
    ],
)
def test_crossover(curve, target, expected):
    assert stats.crossover(curve, target) == stats.Crossover(*expected)


def test_the_papers_sudoku_curve_extrapolates_to_its_87():
    [_, sudoku] = reference_rows("data/compute_matched_measurements.jsonl.gz")
    points = {int(k): np.mean(seeds) for k, seeds in sudoku["best_of_k_accuracy"].items()}
    curve = np.interp(range(1, 40), list(points), list(points.values()))
    assert stats.crossover(curve, 0.776) == stats.Crossover(87, extrapolated=True)


@given(st.floats(0.01, 2), st.floats(1e-4, 0.5), st.floats(0.7, 1.5))
def test_the_batch_search_ends_within_its_tolerance_in_few_timings(base, slope, power):
    timed = []

    def seconds(k):
        timed.append(k)
        return base + slope * k**power

    k = largest_size(seconds, 1.0).k
    assert len(timed) <= 12
    assert k == 1 or seconds(k) <= 1
    assert k == 100_000 or seconds(k) >= 0.95 or seconds(max(k + 1, 1.05 * k)) > 1


def test_the_batch_search_says_when_memory_is_the_limit():
    budget = largest_size(lambda k: 0.001 * k if k <= 100 else math.inf, 1.0)
    assert budget.memory_bound
    assert 95 <= budget.k <= 100


def test_a_budget_that_one_sample_exceeds_says_so():
    assert largest_size(lambda k: 2.0 * k, 1.0) == affordable(1, 2) == Budget(1, over_budget=True)
    assert affordable(-5, 0).over_budget
