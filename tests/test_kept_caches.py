"""Scoring after a state gives plain scoring's rewards, whatever the pool still holds."""

import gc
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest

import dlmjax
from dlmjax import DlmjaxError, MarkedTrace
from dlmjax.runtime import devices, kept_caches, memory
from dlmjax.runtime.ledger import scoring_cost
from dlmjax.training import alphabet
from tests.support import TINY, mixed_prompts, random_model

CONFIG = replace(TINY, vocab_size=alphabet.VOCAB_SIZE, scores_steps=True)


@pytest.fixture(scope="module")
def prm():
    return random_model(CONFIG, tokenizer=alphabet.build_tokenizer())


@pytest.fixture(autouse=True)
def no_pools():
    kept_caches.release_all()
    yield
    kept_caches.release_all()


def pool(model):
    return kept_caches._pools.get(model.programs)


def search(model, steps=4, between=lambda: None):
    """A beam of three problems with two candidates each. Returns every trace and its result."""
    generator, found = np.random.default_rng(0), []
    beams = [(MarkedTrace(ids, []), None) for ids in mixed_prompts([5, 40, 21], 24)]
    for _ in range(steps):
        traces, after = [], []
        for (ids, markers), state in beams:
            for length in generator.integers(9, 16, size=2):
                longer = [*ids, *generator.integers(24, size=length).tolist()]
                traces.append(MarkedTrace(longer, [*markers, len(longer) - 1]))
                after.append(state)
        results = model.score_with_costs(traces, after=after)
        found += zip(traces, results, strict=True)
        beams = [(trace, result.state) for trace, result in found[-6::2]]
        between()
    return found


def charged(found):
    return [(result.cost.passes, result.cost.positions, result.cost.flops) for _, result in found]


def computed(found):
    return sum(result.cost.computed_positions for _, result in found)


def assert_plain_scores(model, found):
    plain = model.score_all([trace for trace, _ in found])
    for (_, result), scores in zip(found, plain, strict=True):
        assert result.scores == pytest.approx(scores, abs=1e-5)


def test_a_beam_computes_and_is_charged_for_only_its_new_positions(prm):
    found = search(prm)
    assert_plain_scores(prm, found)
    for trace, result in found[6:]:
        old, whole = (
            scoring_cost(CONFIG, trace.markers[-2] + 1),
            scoring_cost(CONFIG, len(trace.ids)),
        )
        assert result.cost.positions == whole.positions - old.positions
        assert result.cost.flops == whole.flops - old.flops
        assert result.cost.seconds > 0
    assert computed(found[6:]) == pytest.approx(3 * 16 * 16)  # Steps, rows and width.


@pytest.mark.parametrize("rows", [0, 32, 192, "released"])
def test_past_the_bound_only_the_computed_positions_change(prm, rows, monkeypatch):
    roomy = search(prm)
    kept_caches.release_all()
    if rows == "released":
        tight = search(prm, between=kept_caches.release_all)
    else:
        monkeypatch.setattr(kept_caches, "_MOST_ROWS", rows)
        tight = search(prm)
    assert_plain_scores(prm, tight)
    assert charged(tight) == charged(roomy)
    assert computed(tight) > computed(roomy)


def test_a_state_settles_only_the_ids_and_markers_that_a_trace_shares(prm):
    [first] = prm.score_with_costs([("q", ["aaa", "bbb", "ccc"])], after=[None])
    ids = np.frombuffer(first.state.ids, np.int32).tolist()
    traces = [
        ("q", ["aaa", "bxb"]),
        ("q", ["aaa", "bbb", "ccc"]),
        ("q", ["aaa"]),
        ("other", ["aaa"]),
        MarkedTrace(ids, [12, 2, 4]),
        ("q", ["x" * 600]),
    ]
    results = prm.score_with_costs(traces, after=[pickle.loads(pickle.dumps(first.state))] * 6)
    assert_plain_scores(prm, list(zip(traces, results, strict=True))[:5])
    assert [each.cost.positions for each in results] == [3, 1, 1, 9, 11, 0]
    assert results[-1].scores is results[-1].state is None


def test_plain_scoring_keeps_nothing_and_its_state_is_good_all_the_same(prm):
    [first] = prm.score_with_costs([("q", ["aaa"])])
    assert pool(prm) is None
    [second] = prm.score_with_costs([("q", ["aaa", "b"])], after=[first.state])
    assert second.scores == pytest.approx(prm.score("q", ["aaa", "b"]))
    assert second.cost.positions == 2


def test_a_wrong_after_is_refused(prm):
    [first] = prm.score_with_costs([("q", ["a"])])
    for after in ([], [first], first.state, [first.state._replace(model="other")]):
        with pytest.raises(DlmjaxError, match="after must be"):
            prm.score_with_costs([("q", ["a", "b"])], after=after)


def test_the_least_recently_used_goes_first_and_rows_in_use_stay(prm):
    store = kept_caches.Pool(prm._engine(CONFIG), 8)
    ids, nothing = [np.arange(n, n + 3) for n in range(3)], np.zeros(0, int)
    for each in ids[:2]:
        store.add(each, store.reserve(0, nothing, 3))
    held = store.find(ids[0])
    store.add(ids[2], store.reserve(0, held.rows[:1], 4))
    assert [store.find(each) is not None for each in ids] == [True, False, True]
    assert store.reserve(0, nothing, 6) is None
    assert set(store.reserve(0, nothing, 5).rows) == set(range(8)) - set(held.rows)


def test_models_get_equal_pools_and_a_fourth_replaces_the_stalest(prm, monkeypatch):
    def free_bytes(on):
        return 2**24 - kept_caches.held_bytes()

    monkeypatch.setattr(devices, "free_bytes", free_bytes)
    weights = dict(prm.weights)
    models = [dlmjax.Model("random", CONFIG, weights) for _ in range(4)]
    for number in (0, 1, 2, 0, 3):
        kept_caches.open_pool(models[number]._engine(CONFIG))
    assert [pool(model) and pool(model).bytes for model in models] == [2**21, None, 2**21, 2**21]
    last = weakref.ref(pool(models.pop()))
    gc.collect()
    assert last() is None


def test_pools_give_way_to_work_that_would_not_fit_beside_them(prm, monkeypatch):
    trace = MarkedTrace([1] * 100, [99])
    [first] = prm.score_with_costs([trace], after=[None])
    plain = memory.pass_bytes(CONFIG, "float32", 256, predicted=0)
    monkeypatch.setattr(devices, "saturating_positions", lambda config: 1024)
    monkeypatch.setattr(devices, "free_bytes", lambda on: 1000 if pool(prm) else int(1.26 * plain))
    longer = MarkedTrace([1] * 200, [99, 199])
    [second] = prm.score_with_costs([longer], after=[first.state])
    assert pool(prm) is None
    assert second.cost.positions == 100
    assert_plain_scores(prm, [(longer, second)])
