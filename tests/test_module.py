"""`model.module`: calling it, differentiating it, and the model that follows its weights."""

import os
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from flax import nnx

import dlmjax
from dlmjax import DlmjaxError, Pause
from dlmjax.kernels import hardware, products
from dlmjax.models.weights import assemble, weights_of
from dlmjax.runtime import devices
from tests.support import GOLDEN, ROOT, TINY, TINY_EXPERTS, mixed_prompts, random_model

ONE_LAYER = replace(TINY, layers=1)


def loss(module, ids):
    return jnp.mean(jax.nn.logsumexp(module(ids), axis=-1) ** 2)


def gradient(model, ids):
    return jax.jit(jax.grad(lambda w: loss(assemble(model.config, w), ids)))(
        weights_of(model.module)
    )


@pytest.mark.parametrize("name", ["dream", "llada2_moe"])
def test_a_batch_with_padding_gives_each_sequences_logits(name, golden_models):
    model, (short, long) = golden_models[name], mixed_prompts([5, 11], 20)
    logits = nnx.jit(lambda module, *batch: module(*batch))(
        model.module, np.array([short + [1] * 6, long]), np.array([5, 11])
    )
    np.testing.assert_allclose(logits[0, :5], model.logits(short), atol=1e-4)
    np.testing.assert_allclose(logits[1], model.logits(long), atol=1e-4)


def test_the_gradient_is_pytorchs(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "vocab_size": 40}
    config = transformers.Qwen2Config(**sizes, num_attention_heads=4, num_key_value_heads=2)
    torch.manual_seed(0)
    reference = transformers.AutoModelForCausalLM.from_config(config)
    reference.save_pretrained(tmp_path)
    ids = mixed_prompts([9, 9], 40)
    (reference(torch.tensor(ids)).logits.logsumexp(-1) ** 2).mean().backward()
    attention = reference.model.layers[0].self_attn
    found = gradient(dlmjax.load(tmp_path, dtype="float32"), np.array(ids))
    for name, parts in {
        "embedding.weight": [reference.model.embed_tokens],
        "layers.0.qkv.weight": [attention.q_proj, attention.k_proj, attention.v_proj],
    }.items():
        expected = np.concatenate([part.weight.grad for part in parts])
        np.testing.assert_allclose(found[name], expected, atol=1e-4 * abs(expected).max())


def test_the_experts_gradient_is_that_of_finite_differences():
    model, ids = random_model(replace(TINY_EXPERTS, layers=1)), np.array(mixed_prompts([7, 7], 23))
    weights, found = weights_of(model.module), gradient(model, ids)
    loss_at = jax.jit(lambda w: loss(assemble(model.config, w), ids))
    for part in ("gate_up.weight", "down.weight", "router.weight"):
        name, slope = (name := f"layers.0.experts.{part}"), np.linalg.norm(found[name])
        step = 1e-2 * found[name] / slope
        up, down = (loss_at(weights | {name: weights[name] + sign * step}) for sign in (1, -1))
        assert (up - down) / 2e-2 == pytest.approx(slope, rel=0.02)


@pytest.mark.parametrize("rows", [1, 128])
def test_the_fast_products_have_their_plain_twins_gradient(rows, monkeypatch):
    x, weight = (jax.random.normal(jax.random.key(0), (n, 2048)) / 8 for n in (2 * rows, 256))

    def gradients():
        def total(x, weight):
            batch = x.reshape(2, rows, -1)
            return jax.vmap(lambda x: products.gated_product(x, weight, None))(batch).sum()

        return jax.grad(total, (0, 1))(x, weight)

    expected = gradients()
    for name in ("has_hopper_kernels", "has_fast_row_sums"):
        monkeypatch.setattr(hardware, name, lambda _: True)
    monkeypatch.setattr(hardware, "processor_count", lambda: 1)
    for found, plain in zip(gradients(), expected, strict=True):
        np.testing.assert_allclose(found, plain, rtol=1e-4, atol=1e-4)


def test_the_model_follows_its_module_and_forgets_the_caches_that_it_kept():
    model, other = random_model(ONE_LAYER), random_model(ONE_LAYER, seed=1)
    sampler, prompts = dlmjax.Autoregressive(length=8), mixed_prompts([6], 24)
    [paused] = model.generate(prompts, sampler, pause=Pause(tokens=4))
    nnx.update(model.module, nnx.state(other.module))
    [[found]] = model.resume(paused)
    [[expected]] = other.generate([prompts[0] + paused[0].ids], dlmjax.Autoregressive(length=4))
    assert found.ids[4:] == expected.ids
    assert found.log_probs[4:] == pytest.approx(expected.log_probs, abs=1e-4)


def test_bad_use_of_a_module_is_refused():
    model = random_model(ONE_LAYER)
    with pytest.raises(DlmjaxError, match="ids must be integers"):
        model.module(np.ones((2, 3)))
    with pytest.raises(DlmjaxError, match="a number for each sequence"):
        model.module(np.ones((2, 3), int), np.ones((2, 3), int))
    model.module.norm.scale = nnx.Param(jnp.ones(3))
    with pytest.raises(DlmjaxError, match=r"resized \['norm.scale'\]"):
        model.logits([1, 2])
    with pytest.raises(DlmjaxError, match="an fp8 model has no module"):
        _ = dlmjax.load(GOLDEN / "dream", dtype="fp8").module


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ([99], "not one of"),
        (["gpu"], "not one of"),
        ([0, 0], "twice"),
        ([], "a list"),
        (1, "a list"),
    ],
)
def test_devices_that_cannot_be_had_are_refused(wanted, message):
    with pytest.raises(DlmjaxError, match=message):
        dlmjax.load(GOLDEN / "dream", devices=wanted)


def use_two_of_three_devices():
    local, asked, free_bytes = jax.local_devices(), set(), devices.free_bytes
    devices.free_bytes = lambda on=None: asked.update(on or local) or free_bytes(on)
    model = dlmjax.load(GOLDEN / "llada", devices=[2, local[1]])
    assert model.module.norm.scale[...].devices() == {local[2]}
    model.on_one_device()
    model.module.head.weight[...] *= 0
    results = model.generate(
        mixed_prompts([5, 6], 20), dlmjax.presets.llada(length=8, block_length=8)
    )
    assert not model.logits([1, 2]).any()
    assert all(len(set(each.log_probs)) == 1 for [each] in results)
    assert model.weights["head.weight"].devices() == asked == set(local[1:])


def test_a_model_keeps_to_its_devices_and_updates_them_all():
    flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count=3"
    program = f"import {__name__} as test; test.use_two_of_three_devices()"
    environment = os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=ROOT, check=True)
