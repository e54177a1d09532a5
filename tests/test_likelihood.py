"""Log-likelihoods against the authors' estimators, and against plain logits."""

import json
import math
from dataclasses import replace
from itertools import combinations

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmjax import DlmjaxError
from dlmjax.runtime import devices, estimators, likelihood_passes, prefix_trees
from tests.support import (
    GOLDEN,
    MASK,
    TINY,
    TINY_DIFFUSION,
    TINY_EXPERTS,
    mixed_prompts,
    random_model,
)

CASES = {
    f"{file.parent.name}-{case['name']}": (file.parent.name, case)
    for file in sorted(GOLDEN.glob("*/more_cases.json"))
    for case in json.loads(file.read_text()).get("likelihoods", ())
}


@pytest.fixture(scope="module")
def causal():
    return random_model(replace(TINY, context=64), end_ids=[3])


@pytest.fixture(scope="module")
def diffusion():
    return random_model(TINY_DIFFUSION)


def read(model, ids, rows, targets):
    """The targets' summed log-probabilities at these rows of the plain logits."""
    return np.asarray(jax.nn.log_softmax(model.logits(ids)))[list(rows), targets].sum()


def golden(name, golden_models):
    family, case = CASES[name]
    pairs = [(run["context"], run["continuation"]) for run in case["runs"]]
    return golden_models[family], pairs, case["settings"].get("cfg_scale", 0), case["runs"]


def test_both_estimators_have_golden_cases():
    assert {case["estimator"] for _, case in CASES.values()} == {"llada", "dream"}


@pytest.mark.parametrize("name", CASES)
def test_with_a_draw_for_every_mask_the_value_is_the_golden_expectation(name, golden_models):
    model, pairs, cfg_scale, runs = golden(name, golden_models)
    draws = 2 ** max(len(continuation) for _, continuation in pairs)
    values = model.log_likelihood(pairs, draws=draws, cfg_scale=cfg_scale)
    assert values == pytest.approx([run["expectation"] for run in runs], rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_with_fewer_draws_the_mean_is_the_golden_expectation(name, golden_models):
    model, pairs, cfg_scale, runs = golden(name, golden_models)
    values = model.log_likelihood(pairs, draws=5, cfg_scale=cfg_scale, seed=0)
    config = model.config

    def estimate(run, seed):
        """What the draws of a seed come to, with the authors' sum for each set of masks."""
        start, end = len(run["context"]), len(run["context"] + run["continuation"])
        ids = np.array(run["context"] + run["continuation"] + [*model.end_ids] * config.shifted)
        [span] = estimators.spans(config, 0, ids, start, end)
        return sum(
            term.weight * run["mask_sums"][sum(2 ** (term.rows + config.shifted - start))]
            for term in estimators.terms(config, span, 5, seed)
        )

    for value, run in zip(values, runs, strict=True):
        estimates = np.array([estimate(run, seed) for seed in range(1000)])
        assert value == pytest.approx(estimates[0], rel=1e-4, abs=1e-3)
        error = estimates.std() / math.sqrt(len(estimates))
        assert estimates.mean() == pytest.approx(run["expectation"], abs=4 * error + 1e-3)
        assert estimates.std() <= run["std"] / math.sqrt(5) + 1e-9


def test_an_autoregressive_likelihood_is_the_sum_of_log_probabilities(causal, monkeypatch):
    monkeypatch.setattr(devices, "saturating_positions", lambda config: 24)  # Several chunks.
    sequences, cuts = mixed_prompts([2, 9, 65, 30, 31, 12], 24), [1, 8, 1, 10, 30, 12]
    pairs = [(ids[:cut], ids[cut:]) for ids, cut in zip(sequences, cuts, strict=True)]
    expected = [
        read(causal, ids[:-1], range(cut - 1, len(ids) - 1), ids[cut:])
        for ids, cut in zip(sequences, cuts, strict=True)
    ]
    assert causal.log_likelihood(pairs) == pytest.approx(expected, rel=1e-5)
    assert causal.log_likelihood([]) == []


def test_an_empty_context_is_the_start_token_where_one_is_needed(causal, diffusion):
    assert causal.log_likelihood([([], [5, 6])]) == causal.log_likelihood([([3], [5, 6])])
    expected = read(diffusion, [MASK], [0], [5])
    assert diffusion.log_likelihood([([], [5]), ([], [])]) == pytest.approx([expected, 0], abs=1e-5)


def test_block_attention_is_estimated_block_by_block():
    model, [ids] = random_model(TINY_EXPERTS), mixed_prompts([10], MASK)
    expected = 0
    for block in (range(3, 4), range(4, 8), range(8, 10)):
        for count in range(1, len(block) + 1):
            for masked in combinations(block, count):
                noisy = [MASK if at in masked else ids[at] for at in range(block.stop)]
                value = read(model, noisy, masked, [ids[at] for at in masked])
                expected += value / (count * math.comb(len(block), count))
    assert model.log_likelihood([(ids[:3], ids[3:])]) == pytest.approx([expected], rel=1e-4)


def test_a_value_depends_on_its_pair_and_seed_and_not_on_its_batch(diffusion):
    pairs = [(ids[:4], ids[4:]) for ids in mixed_prompts([12, 40, 13, 5], MASK)]
    together = diffusion.log_likelihood(pairs, draws=8)
    assert diffusion.log_likelihood(pairs[::-1], draws=8) == pytest.approx(together[::-1], rel=1e-5)
    assert diffusion.log_likelihood(pairs[:1] * 2, draws=8) == pytest.approx(
        together[:1] * 2, rel=1e-5
    )
    assert diffusion.log_likelihood(pairs, draws=8, seed=1)[0] != pytest.approx(together[0])


def test_other_continuations_and_scales_compile_nothing(diffusion):
    diffusion.log_likelihood([([1] * 20, [2] * 8)], draws=8, cfg_scale=1)
    programs = len(diffusion.programs)
    diffusion.log_likelihood([([1] * 5, [2] * 23)], draws=8, cfg_scale=2.5)
    assert len(diffusion.programs) == programs


def test_texts_and_ids_give_the_same_value(small_qwen):
    context, continuation = "185 from 99 74 29 17: ", "99+74"
    ids = (
        small_qwen.tokenizer.encode(context),
        small_qwen.tokenizer.encode(continuation, start=False),
    )
    values = small_qwen.log_likelihood([(context, continuation), ids, (ids[0], continuation)])
    assert values == pytest.approx([values[0]] * 3, rel=1e-5)


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        (("a", "b"), {}, "a context and a continuation"),
        (([1, 2], [3, 4]), {}, "a context and a continuation"),
        ([("a", "b")], {}, "no tokenizer"),
        ([([1], [24])], {}, "outside"),
        ([([1] * 60, [2] * 6)], {}, "context of 64"),
        ([([1], [2])], {"draws": 0}, "draws"),
        ([([1], [2])], {"seed": 0.5}, "seed"),
        ([([1], [2])], {"cfg_scale": math.nan}, "0 or more"),
        ([([1], [2])], {"cfg_scale": 1}, "needs a diffusion model"),
    ],
)
def test_bad_input_is_refused(causal, pairs, options, message):
    with pytest.raises(DlmjaxError, match=message):
        causal.log_likelihood(pairs, **options)


@pytest.fixture
def passes(monkeypatch):
    """The passes that are run from now on."""
    seen, run = [], likelihood_passes.run

    def watched(engine, passes, *arguments, **options):
        seen.extend(passes := list(passes))
        return run(engine, passes, *arguments, **options)

    monkeypatch.setattr(likelihood_passes, "run", watched)
    return seen


def test_a_context_and_the_shots_before_it_are_computed_once(causal, passes):
    shots, first, second = [4] * 20, [5, 6, 7], [8, 9]
    endings = [[10], [11], [10, 12, 13], [10, 12, 14, 15], [16, 17], [10]]
    pairs = [(shots + question, ending) for ending in endings for question in (first, second)]
    values = causal.log_likelihood(pairs)
    assert sum(len(each.ids) for each in passes) == len(shots + first + second) + 2 * 4
    expected = [
        read(causal, (one + other)[:-1], range(len(one) - 1, len(one + other) - 1), other)
        for one, other in pairs
    ]
    assert values == pytest.approx(expected, rel=1e-5)


@given(
    st.lists(st.tuples(*[st.lists(st.integers(1, 3), min_size=1, max_size=40)] * 2), max_size=60)
)
def test_in_any_tree_a_read_sees_exactly_its_own_sequence(pairs):
    terms = [
        estimators.causal_term(span)
        for at, (one, other) in enumerate(pairs)
        for span in estimators.spans(TINY, at, np.int32(one + other), len(one), len(one + other))
    ]
    packed, found = prefix_trees.packed(replace(TINY, width=4096), terms, device_count=2), []
    for each in packed:
        index = np.arange(len(each.ids))
        positions, ends = each.tree or (index, len(index))
        for term in each.terms:
            seen = (index <= term.rows[-1]) & (term.rows[-1] < ends)
            assert each.ids[seen].tolist() == term.ids.tolist() and len(index) <= each.width
            assert positions[seen].tolist() == [*range(seen.sum())]
            found.append(term.span.pair)
    assert sorted(found) == list(range(len(pairs)))


def test_a_cpu_packs_texts_that_share_nothing_tightly(monkeypatch):
    monkeypatch.setattr(devices, "has_accelerator", lambda: False)
    texts = [np.int32([1] + [2 + at] * count) for at, count in enumerate([150, 150, 100, 100] * 2)]
    spans = [estimators.spans(TINY, at, ids, 1, len(ids)) for at, ids in enumerate(texts)]
    terms = [estimators.causal_term(span) for own in spans for span in own]
    packed = prefix_trees.packed(replace(TINY, width=1024), terms, device_count=1)
    assert [each.width for each in packed] == [512] * 2


def test_an_accelerator_packs_unrelated_questions_tightly(monkeypatch):
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    questions = [[at] * count for at, count in enumerate([300, 300, 150, 150] * 2)]
    texts = [np.int32([*question, answer, 1]) for question in questions for answer in range(4)]
    spans = [
        estimators.spans(TINY, at, ids, len(ids) - 2, len(ids)) for at, ids in enumerate(texts)
    ]
    terms = [estimators.causal_term(span) for own in spans for span in own]
    packed = prefix_trees.packed(TINY, terms, device_count=1)
    assert [(each.width, len(each.terms)) for each in packed] == [(512, 8)] * 4


def test_one_pass_of_a_diffusion_model_serves_all_answers_of_one_token(diffusion, passes):
    values = diffusion.log_likelihood([([1, 2], [id_]) for id_ in range(MASK)], check_greedy=True)
    expected = np.asarray(jax.nn.log_softmax(diffusion.logits([1, 2, MASK])[2]))[:MASK]
    assert len(passes) == 1 and values == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["causal", "diffusion", "small_dream"])
def test_a_continuation_is_greedy_if_greedy_decoding_writes_it(name, request):
    model, context = request.getfixturevalue(name), [5, 9, 7]
    config = model.config
    if config.causal:
        written = []
        for _ in range(4):
            written.append(int(model.logits(context + written)[-1].argmax()))
    else:
        written = [config.mask_id] * 4
        closing = [model.tokenizer.named_id("eos_token")] if config.shifted else []
        left = set(range(4))
        while left:
            logits = model.logits(context + written + closing)[3 - config.shifted :]
            at = max(left, key=lambda at: jax.nn.log_softmax(logits[at]).max())
            written[at] = int(logits[at].argmax())
            left.remove(at)
    changed = [[*written[:at], (written[at] + 1) % 20, *written[at + 1 :]] for at in range(4)]
    pairs = [(context, each) for each in (written, *changed)]
    checked, plain = (model.log_likelihood(pairs, check_greedy=each) for each in (True, False))
    assert [each.is_greedy for each in checked] == [True, False, False, False, False]
    assert plain == pytest.approx(checked, rel=1e-5)
    assert plain[0].is_greedy is (True if config.causal else None)
