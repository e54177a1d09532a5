"""Matrices in eight bits: their rounding, and the models that hold them."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dlmjax
from dlmjax.kernels import hardware, products
from dlmjax.kernels.eight_bits import FORMATS, quantise, rotate
from dlmjax.models.equalising import equalise
from dlmjax.models.weights import quantised
from dlmjax.runtime import memory
from tests.support import GOLDEN, TINY, random_model
from tests.test_kernels import error


def normal(seed, *shape):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape), jnp.float32)


@pytest.mark.parametrize("inputs", [7, 576, 1024])
def test_rotating_both_sides_leaves_a_product_as_it_was(inputs):
    x, weight = normal(0, 5, inputs), normal(1, 9, inputs)
    assert error(rotate(x) @ rotate(weight).T, x @ weight.T) < 1e-5


@pytest.mark.parametrize("has_int8_products", [False, True])
def test_an_outlier_costs_int8_little(has_int8_products, monkeypatch):
    monkeypatch.setattr(hardware, "has_int8_products", lambda: has_int8_products)
    x, weight = normal(0, 8, 512).at[:, 3].set(100), normal(1, 64, 512).at[:, 3].set(0)
    x = x.astype(jnp.bfloat16)
    found = products.product(x, *quantise(weight, jnp.int8), jnp.float32)
    # Unrotated, the other channels would have one level each, and an error of 0.23.
    assert error(found, x @ weight.T) < 0.06


def test_a_lone_row_is_summed_without_being_rounded(monkeypatch):
    monkeypatch.setattr(hardware, "has_fast_row_sums", lambda _: True)
    x, (weight, scales) = normal(0, 1, 512), quantise(normal(1, 64, 512), jnp.int8)
    expected = rotate(x) @ (weight * scales[:, None]).T
    assert error(products.product(x, weight, scales, jnp.float32), expected) < 1e-5


def with_massive_channel(weights):
    """Makes a hidden channel 1,024 times the usual, though the model's function stays."""
    gate_up, down = "layers.0.gate_up.weight", "layers.0.down.weight"
    return weights | {
        gate_up: weights[gate_up].at[TINY.mlp_width + 5].multiply(1024),
        down: weights[down].at[:, 5].divide(1024),
    }


def test_int8_is_as_close_with_a_massive_channel_as_without():
    exact, config = random_model(TINY), replace(TINY, eight_bits="int8")
    ids = list(range(16))
    usual, massive = (
        error(dlmjax.Model("int8", config, quantised(config, each)).logits(ids), exact.logits(ids))
        for each in (exact.weights, with_massive_channel(exact.weights))
    )
    assert 0 < massive < 1.5 * usual < 0.1


@pytest.mark.parametrize("size", [0, 1])
def test_equalising_changes_no_bit_of_the_function(size):
    weights = size * jnp.exp(2 * normal(0, 32)), normal(1, 96, 32) * normal(2, 96, 1) ** 3
    weights = [each.astype(jnp.bfloat16) for each in (*weights, normal(3, 32, 48))]

    def feed_forward(*weights):
        scale, gate_up, down = jax.tree.map(jnp.float32, weights)
        return products.gated(normal(4, 8, 32) * scale @ gate_up.T) @ down.T

    assert np.array_equal(feed_forward(*equalise(*weights)), feed_forward(*weights))


@pytest.mark.parametrize(
    ("family", "dtype", "most"),
    [("dream", "fp8", 0.2), ("dream", "int8", 0.06), ("qwen2_prm", "int8", 0.06)],
)
def test_a_loaded_model_stays_close_to_float32_in_fewer_bytes(family, dtype, most):
    exact, narrow = (dlmjax.load(GOLDEN / family, dtype=each) for each in ("float32", dtype))
    assert narrow.weights["layers.0.qkv.weight"].dtype == FORMATS[narrow.dtype] == FORMATS[dtype]
    held = sum(w.nbytes for name, w in narrow.weights.items() if "row_scales" not in name)
    assert held == memory.weight_bytes(exact.config, dtype)
    assert 0 < error(narrow.logits(list(range(16))), exact.logits(list(range(16)))) < most
