"""Log-likelihoods against the authors' estimators, and against plain logits."""

import json
import math
from dataclasses import replace
from itertools import combinations

import jax
import numpy as np
import pytest

from dlmjax import DlmjaxError
from dlmjax.runtime import devices, estimators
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
