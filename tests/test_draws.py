"""The sort-free filters against plain sorting."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

from dlmjax import Draw
from dlmjax.decoding.draws import gumbel
from dlmjax.kernels import hardware


def kept_by_sorting(logits, draw, slack=0.0):
    scaled = logits.astype(float) / draw.temperature
    order = np.argsort(-scaled)
    in_top_k = np.arange(len(order)) < (draw.top_k or len(order))
    masses = softmax(np.where(in_top_k | (not draw.top_k_first), scaled[order], -np.inf))
    in_top_p = (np.cumsum(masses) - masses <= draw.top_p + slack) | (draw.top_p == 1)
    return np.isin(np.arange(len(order)), order[in_top_k & in_top_p])


@pytest.mark.parametrize(
    "draw",
    [
        Draw(1.0),
        Draw(1.2, top_p=0.95),
        Draw(2.0, top_p=0.01),
        Draw(2.0, top_k=5),
        Draw(2.0, top_k=5000),
        Draw(3.0, top_p=0.6, top_k=12),
        Draw(1.0, top_p=0.6, top_k=12, top_k_first=False),
    ],
    ids=repr,
)
def test_a_draw_is_the_gumbel_winner_among_the_tokens_that_sorting_keeps(draw):
    rows = 3 * np.random.default_rng(0).standard_normal((40, 2001), np.float32)
    keys = jax.random.split(jax.random.key(0), len(rows))
    tokens = jax.jit(jax.vmap(draw.sample))(rows, keys, np.ones(rows.shape, bool))
    probabilities = jax.jit(jax.vmap(draw.probabilities))(rows)
    for logits, key, token, found in zip(rows, keys, tokens, probabilities, strict=True):
        if kept_by_sorting(logits, draw, 1e-6).sum() > kept_by_sorting(logits, draw, -1e-6).sum():
            continue  # A token lies on the edge, to within float32's rounding.
        scaled = np.where(kept_by_sorting(logits, draw), logits / draw.temperature, -np.inf)
        np.testing.assert_allclose(found, softmax(scaled), 0, 1e-5)
        assert token == np.argmax(scaled + gumbel(key, logits.shape))


@pytest.mark.parametrize("draw", [Draw(0.7, 0.95), Draw(2.0, 0.3, 50), Draw(1e-3, 0.999)], ids=repr)
def test_the_nucleus_is_the_same_however_many_halvings_a_reading_makes(draw, monkeypatch):
    rows = 3 * np.random.default_rng(0).standard_normal((40, 2001), np.float32)

    def kept(is_cpu):
        monkeypatch.setattr(hardware, "has_cpu_forms", lambda: is_cpu)
        return jax.jit(jax.vmap(lambda row: draw.probabilities(row) > 0))(rows)

    assert np.array_equal(kept(is_cpu=True), kept(is_cpu=False))


@pytest.mark.parametrize("is_cpu", [True, False])
@pytest.mark.parametrize("size", [1, 3, 512])
def test_no_nucleus_loses_the_token_at_its_edge(size, is_cpu, monkeypatch):
    monkeypatch.setattr(hardware, "has_cpu_forms", lambda: is_cpu)
    rows, draw = (
        3 * np.random.default_rng(0).standard_normal((999, size), np.float32),
        Draw(1, 0.95),
    )
    found = jax.jit(jax.vmap(lambda row: draw.probabilities(row) > 0))(rows)
    surely_kept = np.array([kept_by_sorting(logits, draw, -1e-6) for logits in rows])
    assert np.all(found >= surely_kept) and np.sum(found > surely_kept) < 5


@pytest.mark.parametrize("spread", [0.0, 0.3, 2.0, 9.0])
@pytest.mark.parametrize("top_p", [1e-6, 0.5, 0.95, 0.9999])
def test_a_large_vocabularys_nucleus_ends_within_rounding_of_the_sorted_one(spread, top_p):
    logits = spread * np.random.default_rng(0).standard_normal(152_064, np.float32)
    draw = Draw(1.0, top_p)
    found = np.asarray(jax.jit(draw.probabilities)(logits))
    least, most = (logits[kept_by_sorting(logits, draw, slack)].min() for slack in (1e-6, -5e-7))
    assert found[logits >= most].all() and not found[logits < least - 2e-5].any()
    assert found.sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("top_p", [0.5, 0.8, 0.95])
def test_a_draw_is_exact_when_a_forbidden_token_holds_most_of_the_nucleus(top_p):
    logits = np.random.default_rng(0).standard_normal(300, np.float32)
    logits[0] = np.log(np.exp(logits[1:]).sum() * (top_p - 0.02) / (1.02 - top_p))
    draw, allowed = Draw(1.0, top_p), np.arange(300) > 0
    keys = jax.random.split(jax.random.key(0), 200)
    tokens = jax.jit(jax.vmap(draw.sample, (None, 0, None)))(logits, keys, allowed)
    scaled = np.where(kept_by_sorting(logits, draw) & allowed, logits, -np.inf)
    expected = np.argmax(scaled + jax.vmap(lambda key: gumbel(key, (300,)))(keys), axis=1).tolist()
    assert len(set(expected)) > 1 and tokens.tolist() == expected


@pytest.mark.parametrize("fill", [np.nan, np.inf, -np.inf, -3e38])
def test_a_draw_ends_on_any_logits(fill):
    logits = np.array([0, fill, 3e38, fill, 1], np.float32)
    allowed = np.array([False, True, False, True, True])
    assert jax.jit(Draw(0.5, 0.5).sample)(logits, jax.random.key(0), allowed) in range(5)
