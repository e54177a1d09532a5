"""The diffusion loop's guarantees, mostly on stubs with known logits."""

import re
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dlmjax import Blank, Canvas, Diffusion, DlmjaxError, Draw, Stop, presets
from dlmjax.decoding import filling
from dlmjax.decoding.confidences import DrawProbability, Perturbed, Proposal
from dlmjax.decoding.fill_rules import Quota, Threshold
from dlmjax.runtime import programs
from tests.support import MASK, TINY_DIFFUSION, mixed_prompts, outcome, random_model, stub_model

V = TINY_DIFFUSION.vocab_size
END = 5


def constant_model(logits):
    return stub_model(TINY_DIFFUSION, np.tile(logits, (V, 1)))


def one(model, sampler, prompt=(1, 2)):
    [[generation]] = model.generate([prompt], sampler)
    return generation


@dataclass(frozen=True)
class FillsNothing:
    def __call__(self, block):
        return jnp.zeros_like(block.masked)


@dataclass(frozen=True)
class RightToLeft:
    def __call__(self, block):
        return jnp.arange(len(block.masked)) == len(block.masked) - 1 - block.passes


@pytest.mark.parametrize("fill", [Threshold(1.0), FillsNothing()])
@pytest.mark.parametrize("cache", ["none", "dual"])
def test_flat_logits_fill_one_position_a_pass_from_the_left(fill, cache):
    sampler = Diffusion(length=8, block_length=4, fill=fill, cache=cache)
    assert one(constant_model(np.zeros(V)), sampler).fill_order == list(range(8))


def test_confidences_tied_by_top_p_fill_from_the_left():
    sampler = Diffusion(length=6, draw=Draw(0.1, 0.9), confidence=DrawProbability(), fill=Quota(3))
    assert one(constant_model(np.arange(V, 0, -1)), sampler).fill_order == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("draw", [Draw(), Draw(1.0), Draw(0.5, top_p=0.5), Draw(1.0, top_k=1)])
def test_a_model_that_prefers_the_mask_never_emits_it(draw):
    logits = np.zeros(V)
    logits[[MASK, 3]] = 60, 30
    assert one(constant_model(logits), Diffusion(length=4, draw=draw)).ids == [3] * 4


def test_the_prompt_is_never_changed_even_where_it_holds_masks():
    model = random_model(TINY_DIFFUSION)
    prompt = [4, MASK, MASK, 7]
    with pytest.warns(UserWarning, match="stay unfilled.*Canvas"):
        generation = one(model, Diffusion(length=4, fill=RightToLeft()), prompt)
    assert generation.fill_order == [3, 2, 1, 0]
    canvas = prompt + [MASK] * 4
    for position in (7, 6, 5, 4):
        canvas[position] = int(model.logits(canvas)[position, :MASK].argmax())
    assert generation.ids == canvas[4:]


@pytest.mark.parametrize("temperature", [0, 0.2])
def test_deferring_end_tokens_commits_content_first(temperature):
    # With Dream's shift a mask is predicted from its left: a word after a word, else the end.
    logits = np.zeros((V, V))
    logits[:, 3], logits[MASK, END] = 8, 20
    model = stub_model(replace(TINY_DIFFUSION, shifted=True), logits, end_ids=[END])
    sampler = Diffusion(length=4, fill=Quota(4), draw=Draw(temperature), stop=Stop(early=False))
    assert END in one(model, sampler).ids
    assert one(model, replace(sampler, defer_end=True)).ids == [3] * 4


@pytest.mark.parametrize("cache", ["none", "dual"])
def test_stopping_early_saves_passes_and_changes_no_token(cache):
    model = random_model(TINY_DIFFUSION, end_ids=[END, 6, 7])
    sampler = presets.stitching(length=32, block_length=8, threshold=0.5, cache=cache)
    prompts = mixed_prompts(range(3, 13), MASK)
    whole, early = (
        model.generate(prompts, s, batch_size=2) for s in (sampler, replace(sampler, stop=Stop()))
    )
    for [long], [short] in zip(whole, early, strict=True):
        assert len(long.ids) == 32
        assert short.ids == long.ids[: len(short.ids)]
        assert short.cost.steps == max(short.fill_order) + 1
    spent = [sum(g.cost.computed_positions for [g] in results) for results in (early, whole)]
    assert spent[0] < spent[1]


def test_steps_that_fill_nothing_count_but_run_no_pass():
    cost = one(random_model(TINY_DIFFUSION), presets.llada(length=8, block_length=4, steps=20)).cost
    assert (cost.steps, cost.passes, cost.positions) == (20, 8, 8 * 10)
    assert cost.computed_positions == 8 * 16


@pytest.mark.parametrize(("cache", "positions"), [("prefix", 2 * 10 + 8 + 4), ("dual", 2 * 10 + 8)])
def test_the_ledger_counts_window_positions(cache, positions):
    sampler = Diffusion(length=8, block_length=4, fill=Quota(2), cache=cache)
    assert one(random_model(TINY_DIFFUSION), sampler).cost.positions == positions


def test_origin_fills_each_mask_independently_and_evenly_over_the_steps():
    sampler = presets.dream(length=8, steps=4, alg="origin")
    [samples] = constant_model(np.zeros(V)).generate([[1]], sampler, samples=500)
    orders = np.array([sample.fill_order for sample in samples])
    np.testing.assert_allclose(np.bincount(orders.ravel()) / orders.size, 0.25, 0, 0.03)
    np.testing.assert_allclose(np.corrcoef(orders.T), np.eye(8), 0, 0.17)


def test_alg_temp_draws_positions_by_the_softmax_of_their_confidence():
    confidences = jnp.array([0.1, 0.5, 0.9])
    perturbed = Perturbed(DrawProbability(), 0.4)

    def first_filled(key):
        scores = jax.vmap(lambda token, key: perturbed(Proposal(token, None, confidences, key)))
        return scores(jnp.arange(3), jax.random.split(key, 3)).argmax()

    picks = jax.vmap(first_filled)(jax.random.split(jax.random.key(0), 10_000))
    np.testing.assert_allclose(np.bincount(picks) / 1e4, jax.nn.softmax(confidences / 0.4), 0, 0.02)


@pytest.mark.parametrize("prompt", [[1, 2], Canvas([1], Blank(9), [2] * 6, Blank(5))], ids=type)
def test_drawing_only_a_long_blocks_masks_changes_nothing(prompt, monkeypatch):
    sampler = presets.dream(length=22, steps=5, temperature=0.8, top_p=0.9, alg_temp=0.5)

    def rollouts(rows_at_once):
        monkeypatch.setattr(filling, "_ROWS_AT_ONCE", rows_at_once)
        filling.fill.clear_cache()
        return random_model(TINY_DIFFUSION).generate([prompt], sampler, samples=3)[0]

    for in_runs, whole in zip(rollouts(4), rollouts(128), strict=True):
        assert outcome(in_runs) == outcome(whole)
        np.testing.assert_allclose(in_runs.log_probs, whole.log_probs, atol=1e-6)


def test_only_the_active_block_reaches_the_vocabulary(monkeypatch):
    shapes, lower = set(), programs.Programs._lower

    def lowering(self, call):
        lowered = lower(self, call)
        shapes.update(re.findall(rf"<3x(\d+)x{V}x", lowered.as_text()))
        return lowered

    monkeypatch.setattr(programs.Programs, "_lower", lowering)
    sampler = presets.stitching(length=20, block_length=5, cache="none")
    random_model(TINY_DIFFUSION).on_one_device().generate([[1, 2]], sampler, samples=3)
    assert shapes == {"5"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Diffusion(length=10, block_length=4), "block_length 4 must divide length 10"),
        (lambda: Diffusion(block_length=0), "block_length must be"),
        (lambda: Diffusion(cache="yes"), "cache must be one of"),
        (lambda: Diffusion(cache="dual", guidance=1), "guidance"),
        (lambda: presets.llada(length=64, block_length=8, steps=4), "steps 4 must be a multiple"),
        (lambda: presets.dream(steps=0), "steps must be"),
        (lambda: presets.dream(alg="best"), "alg must be one of"),
        (lambda: presets.stitching(threshold=70), "threshold must be"),
        (lambda: Draw(temperature=float("nan")), "temperature"),
        (lambda: Draw(top_p=0), "top_p"),
        (lambda: Stop([""]), "stop string"),
        (lambda: Draw(top_p=None), "top_p"),
        (lambda: Diffusion(stop="."), "stop must be of type Stop"),
        (lambda: Diffusion(fill=0.9), "fill must be"),
        (lambda: Diffusion(fill=lambda block: block.masked), "frozen dataclass"),
    ],
)
def test_impossible_settings_are_refused_by_name(make, message):
    with pytest.raises(DlmjaxError, match=message):
        make()


def test_dream_with_a_cache_needs_its_first_position_filled_first(golden_models):
    with pytest.raises(DlmjaxError, match="LeftmostThen"):
        one(golden_models["dream"], Diffusion(cache="dual"))
