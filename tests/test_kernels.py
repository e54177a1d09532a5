"""Each fast path against its plain twin. Those that need a GPU skip without one."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import dlmjax
from dlmjax.kernels import decode_attention, grouped_tiling, hardware, product_tiling, products
from dlmjax.kernels import grouped_product as grouped
from dlmjax.kernels.attention import VisibleCache, attend, length_arguments
from dlmjax.kernels.eight_bits import FORMATS, quantise
from dlmjax.models.weights import assemble
from dlmjax.runtime import programs
from dlmjax.runtime.scoring import MarkedTrace
from tests.support import GOLDEN, TINY, TINY_DIFFUSION, mixed_prompts, outcome, random_model

needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs an NVIDIA GPU")
needs_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs a CPU")


def error(found, expected):
    found, expected = (np.asarray(each, float) for each in (found, expected))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def in_both_dtypes(config):
    exact = random_model(replace(config, head_width=128, vocab_size=512))
    weights = {name: weight.astype(jnp.bfloat16) for name, weight in exact.weights.items()}
    return exact, dlmjax.Model("narrow", exact.config, weights)


@pytest.mark.parametrize("sizes", [[0, 1, 200, 16, 17, 0, 64, 65], [0] * 7 + [3], [1] * 8])
def test_the_grouped_product_gives_each_run_its_own_matrix(sizes):
    starts, count, tiles = grouped_tiling.lay_out(jnp.array(sizes), sum(sizes))
    rows = jax.random.normal(jax.random.key(0), (count, 512), jnp.bfloat16)
    matrices = jax.random.normal(jax.random.key(1), (len(sizes), 256, 512), jnp.bfloat16)
    for product in (grouped.grouped_product, grouped.plain_grouped_product):
        found = np.asarray(jax.jit(product)(rows, matrices, tiles), float)
        for matrix, start, size in zip(np.asarray(matrices, float), starts, sizes, strict=True):
            run = slice(start, start + size)
            assert not size or error(found[run], np.asarray(rows, float)[run] @ matrix.T) < 0.005


def test_the_grouped_kernel_lowers_with_this_jax(monkeypatch):
    monkeypatch.setattr(hardware, "has_hopper_kernels", lambda dtype: True)
    _, count, tiles = grouped_tiling.lay_out(jnp.array([3, 5]), 8)
    rows, matrices = jnp.ones((count, 512), jnp.bfloat16), jnp.ones((2, 128, 512), jnp.bfloat16)
    traced = jax.jit(lambda *operands: grouped.grouped_product(*operands)).trace(
        rows, matrices, tiles
    )
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


@partial(jax.jit, static_argnums=(0, 1, 2))
def product_operands(rows, form, weight_shape):
    """Rows of differing sizes, so that a misplaced scale shows."""

    def normal(seed, *shape):
        values, sizes = jax.random.split(jax.random.key(seed))
        sizes = jax.random.uniform(sizes, (*shape, 1), minval=0.03, maxval=0.3)
        return (sizes * jax.random.normal(values, (*shape, weight_shape[1]))).astype(jnp.bfloat16)

    x, weight = normal(0, *rows), normal(1, weight_shape[0])
    return x, *(quantise(weight, FORMATS[form]) if form else (weight, None))


def require_like_plain_products(fast, operands, monkeypatch):
    def run():
        found = jax.jit(lambda *each: jax.vmap(fast, (0, None, None))(*each))(*operands)
        return np.asarray(found, np.float32).reshape(-1, found.shape[-1])

    found = run()
    monkeypatch.setattr(hardware, "has_hopper_kernels", lambda _: False)
    expected = run()
    # A column of two values can be near zero by chance, so only longer ones are judged.
    for axis, most in ((1, 0.01), (0, 0.03))[: 1 + (len(found) > 2)]:
        misses, sizes = (np.square(each).sum(axis) for each in (found - expected, expected))
        assert np.all(misses <= most**2 * sizes)


ROWS = [(8, 1), (3, 40), (1, 192), (5, 200), (35, 1), (3, 1096)]
ungated_product = partial(products.product, dtype=jnp.bfloat16)


@needs_gpu
@pytest.mark.parametrize("form", [None, "fp8", "int8"])
@pytest.mark.parametrize("rows", ROWS)
def test_the_gated_kernel_gives_every_row_what_plain_products_do(rows, form, monkeypatch):
    operands = product_operands(rows, form, (2 * 8704, 2048))
    require_like_plain_products(products.gated_product, operands, monkeypatch)


@needs_gpu
@pytest.mark.parametrize("shape", [(4608, 3584), (256, 18_944)])
@pytest.mark.parametrize("rows", [(2, 1), *ROWS[3:]])
def test_the_int8_kernels_give_every_row_what_plain_products_do(rows, shape, monkeypatch):
    require_like_plain_products(ungated_product, product_operands(rows, "int8", shape), monkeypatch)


@needs_cpu
@pytest.mark.parametrize(
    ("product", "rows", "form", "outputs"),
    [
        (products.gated_product, (2, 8), None, 5 * 128),
        (products.gated_product, (2, 8), "fp8", 512),
        (products.gated_product, (5, 1), "int8", 256),
        (ungated_product, (35, 1), "int8", 256),
        (ungated_product, (2, 104), "int8", 384),
    ],
)
def test_the_product_kernel_is_right_in_jaxs_interpreter(product, rows, form, outputs, monkeypatch):
    """It simulates four processors, so that tiles take turns or sums are split."""
    from jax._src.pallas.mosaic_gpu.interpret.params import force_gpu_interpret_mode

    monkeypatch.setattr(hardware, "has_hopper_kernels", lambda dtype: True)
    monkeypatch.setattr(hardware, "processor_count", lambda: 4)
    operands = product_operands(rows, form, (outputs, 2048))
    with force_gpu_interpret_mode():
        require_like_plain_products(product, operands, monkeypatch)


@pytest.mark.parametrize(
    ("product", "rows", "form", "kernels"),
    [
        (products.gated_product, (8, 1), None, 1),
        (products.gated_product, (1, 192), "fp8", 1),
        (ungated_product, (35, 1), "int8", 2),
    ],
)
def test_the_product_kernel_lowers_with_this_jax(product, rows, form, kernels, monkeypatch):
    monkeypatch.setattr(hardware, "has_hopper_kernels", lambda dtype: True)
    monkeypatch.setattr(hardware, "processor_count", lambda: 132)
    operands = jax.eval_shape(lambda: product_operands(rows, form, (2 * 8704, 2048)))
    traced = jax.jit(lambda *each: jax.vmap(product, (0, None, None))(*each)).trace(*operands)
    assert traced.lower(lowering_platforms=("cuda",)).as_text().count("@mosaic_gpu") == kernels


@given(st.integers(1, 20_000), st.integers(1, 400), st.sampled_from([78, 114, 132]))
def test_tiles_cover_the_product_and_run_at_once(rows, wanted, processors):
    outputs, inputs = 2 * product_tiling.TILE_COLUMNS * wanted, 3584
    of_floats = product_tiling.float_tiling(rows, outputs, processors)
    of_integers = product_tiling.integer_tiling(rows, (outputs, inputs), processors, may_split=True)
    assert of_floats is None or rows % 8 == 0
    assert of_integers.height % 16 == inputs % (128 * of_integers.splits) == 0
    for tiling in filter(None, (of_floats, of_integers)):
        assert 0 <= tiling.rows - rows < tiling.height
        assert tiling.shape[1] == wanted
        assert tiling.blocks <= min(tiling.size, processors)


@pytest.mark.parametrize("inputs", [64, 8193, 18_944])
@pytest.mark.parametrize("batch", [(), (1, 1), (1, 3), (3, 1)])
def test_a_lone_row_is_multiplied_as_many_are(batch, inputs, monkeypatch):
    monkeypatch.setattr(hardware, "has_fast_row_sums", lambda *_: True)
    rows = jax.random.normal(jax.random.key(0), (*batch, 1, inputs), jnp.bfloat16)
    weight = jax.random.normal(jax.random.key(1), (48, inputs), jnp.bfloat16)
    product = partial(products.product, weight=weight, row_scales=None, dtype=jnp.float32)
    for _ in batch:
        product = jax.vmap(product)
    assert error(product(rows), np.asarray(rows, float) @ np.asarray(weight, float).T) < 1e-5


@pytest.mark.parametrize("batch", [(2, 1), (3, 16), (7, 7)])
def test_a_cpus_few_rows_are_multiplied_as_many_are(batch):
    rng = np.random.default_rng(0)
    rows, weight = (rng.standard_normal((*shape, 512), np.float32) for shape in (batch, [520]))
    product = partial(products.product, weight=weight, row_scales=None, dtype=jnp.float32)
    with jax.default_matmul_precision("highest"):
        assert error(jax.vmap(product)(rows), rows @ weight.T) < 1e-5


def scattered_tiles():
    """A mask that hides whole tiles, among them the first that some queries could see."""
    rng = np.random.default_rng(0)
    tiles = np.array([[1, 0, 1], [0, 0, 1], [1, 1, 0]], bool).repeat(128, 0).repeat(128, 1)
    mask = tiles[:300, :300] & (rng.random((300, 300)) < 0.5)
    mask[:64, :128] = False
    return {"mask": np.tile(mask, (4, 1, 1))}


@needs_cpu
@pytest.mark.parametrize(
    "hiding", [{"is_causal": True}, length_arguments(np.int32([200]), 300), scattered_tiles()]
)
def test_a_cpus_tiles_give_the_values_and_gradients_of_plain_attention(hiding):
    rng = np.random.default_rng(0)
    heads = [3 * rng.standard_normal((300, count, 8), np.float32) for count in (4, 2, 2)]

    def outputs(attention):
        def attended(queries, keys, values):
            return attention(queries, key=keys, value=values, **hiding)

        return jax.jit(attended)(*heads), *jax.jit(jax.grad(lambda h: attended(*h).sum()))(heads)

    for found, expected in zip(*map(outputs, (attend, jax.nn.dot_product_attention)), strict=True):
        assert error(found, expected) < 1e-5


def token_operands(samples, own, prompt, heads):
    """Three groups, whose caches are nearly empty, part full and full."""
    rng, (kv_heads, sharing, width) = np.random.default_rng(0), heads

    def normal(*shape):
        return rng.standard_normal((3, *shape, width), np.float32).astype(jnp.bfloat16)

    def seen(*rows, positions):
        visible = np.linspace(1, positions, 3 * np.prod(rows, dtype=int), dtype=np.int32)
        kept = (normal(*rows, kv_heads, positions) for _ in range(2))
        return VisibleCache(*kept, visible.reshape(3, *rows))

    shared = [seen(positions=prompt)] if prompt else []
    return 2 * normal(samples, kv_heads, sharing), seen(samples, positions=own), *shared


def over_groups(attention, operands):
    return jax.jit(jax.vmap(jax.vmap(attention, (0, 0, None)[: len(operands)])))


def require_like_plain_attention(attention, operands):
    found, expected = (
        np.asarray(over_groups(each, operands)(*operands), float)
        for each in (attention, decode_attention.plain_attention)
    )
    misses, sizes = (np.linalg.norm(each, axis=-1) for each in (found - expected, expected))
    assert np.all(misses < 0.02 * sizes)
    assert error(found, expected) < 0.01


@pytest.mark.parametrize("heads", [(1, 6, 128), (2, 3, 128), (6, 1, 64)])
def test_cudnns_form_of_attention_gives_what_the_plain_one_does(heads):
    require_like_plain_attention(
        decode_attention.cudnn_attention, token_operands(1, 64, None, heads)
    )


@needs_gpu
@pytest.mark.parametrize(
    "shape",
    [
        (35, 64, 1024, (4, 7, 128)),
        (5, 8, 208, (3, 3, 64)),
        (11, 200, 48, (2, 10, 128)),
        (1, 1088, None, (8, 1, 128)),
        (40, 720, None, (4, 7, 64)),
    ],
)
def test_the_decode_kernel_gives_every_head_what_plain_attention_does(shape):
    require_like_plain_attention(decode_attention.hopper_attention, token_operands(*shape))


@pytest.mark.parametrize(("prompts", "samples"), [(1, 9), (9, 1)])
def test_caches_have_lengths_that_the_decode_kernel_can_copy(prompts, samples, monkeypatch):
    lengths = set()

    def attention(queries, *seen):
        lengths.update(each.keys.shape[1] for each in seen)
        return decode_attention.plain_attention(queries, *seen)

    monkeypatch.setattr(decode_attention, "choose_attention", lambda *_, **__: attention)
    sampler = dlmjax.Autoregressive(length=3)
    random_model(TINY).generate([[1] * 5] * prompts, sampler, samples=samples)
    assert {length % hardware.COPIED_ROWS for length in lengths} == {0}


def test_the_decode_kernel_lowers_with_this_jax(monkeypatch):
    monkeypatch.setattr(hardware, "processor_count", lambda: 132)
    operands = token_operands(5, 8, 208, (3, 3, 64))
    traced = over_groups(decode_attention.hopper_attention, operands).trace(*operands)
    assert traced.lower(lowering_platforms=("cuda",)).as_text().count("@mosaic_gpu") == 2


stitching = partial(dlmjax.presets.stitching, length=64, threshold=0.05)
LONG_BLOCK = dlmjax.presets.dream(length=300, steps=5, temperature=3.0, top_p=0.3)


def nucleus(top_p):
    return dlmjax.Autoregressive(length=64, draw=dlmjax.Draw(3.0, top_p))


def test_the_draws_loop_has_a_condition_for_a_cuda_graph_to_run():
    traced = jax.make_jaxpr(nucleus(0.9).draw.sample)(jnp.ones(9), jax.random.key(0), True)
    [loop] = (each for each in traced.eqns if each.primitive.name == "while")
    assert loop.params["cond_jaxpr"].eqns


@needs_gpu
@pytest.mark.parametrize(
    ("config", "sampler", "samples"),
    [
        *((TINY_DIFFUSION, stitching(cache=cache), 4) for cache in ("none", "prefix", "dual")),
        (TINY_DIFFUSION, stitching(block_length=1), 1),
        *((TINY_DIFFUSION, LONG_BLOCK, count) for count in (1, 3)),
        # Most draws from so narrow a nucleus need a loop of their own.
        *((TINY, nucleus(top_p), count) for top_p in (0.95, 0.01) for count in (1, 2)),
    ],
)
def test_loops_inside_cuda_graphs_change_no_token(config, sampler, samples, monkeypatch):
    def rollouts():
        _, model = in_both_dtypes(config)
        return list(map(outcome, model.generate([[1, 2, 3]], sampler, samples=samples)[0]))

    inside = rollouts()
    monkeypatch.setattr(programs, "_OPTIONS", {})
    assert inside == rollouts()


@needs_gpu
@pytest.mark.parametrize("family", ["dream", "llada", "llada2_moe", "qwen2_prm"])
def test_fused_attention_in_bfloat16_is_as_close_to_float32_as_plain_attention(family, monkeypatch):
    expected = load_file(GOLDEN / family / "expected.safetensors")
    ids = expected["forward.2.input_ids"]
    [block] = expected.get("forward.2.block_length", np.array([None])).tolist()
    errors = {}
    for is_fused in (False, True):
        monkeypatch.setattr(hardware, "has_fused_attention", lambda *_, fused=is_fused: fused)
        jax.clear_caches()
        model = dlmjax.load(GOLDEN / family, dtype="bfloat16")
        transformer = assemble(replace(model.config, attention_block=block), model.weights)
        padded = np.stack([np.pad(ids, (0, 128 - len(ids)), constant_values=pad) for pad in (1, 9)])
        logits, _ = jax.jit(jax.vmap(transformer.full_pass))(padded, np.full(2, len(ids)))
        errors[is_fused] = error(logits[0, : len(ids)], expected["forward.2.logits"])
        assert error(logits[1, : len(ids)], logits[0, : len(ids)]) < 1e-6
    jax.clear_caches()
    print(family, errors)
    assert errors[True] < max(0.05, 1.5 * errors[False])


@needs_gpu
@pytest.mark.parametrize(("count", "samples"), [(1, 1), (4, 1), (12, 1), (3, 9)])
def test_bfloat16_decoding_picks_tokens_that_float32_ranks_at_the_top(count, samples):
    length = 64 if samples == 1 else 21  # Short samples share their prompt's cache.
    exact, model = in_both_dtypes(TINY)
    prompts = mixed_prompts(([5, 17, 30, 31] * 3)[:count], 512)
    results = model.generate(prompts, dlmjax.Autoregressive(length=length), samples=samples)
    for prompt, generations in zip(prompts, results, strict=True):
        for ids in (each.ids for each in generations):
            logits = exact.logits(np.pad(prompt + ids, (0, 40 - len(prompt))))
            predicted = logits[len(prompt) - 1 :][:length]
            assert np.all(predicted.max(axis=1) - predicted[range(length), ids] < 0.3)


@needs_gpu
def test_bfloat16_forks_of_kept_caches_have_float32s_probabilities():
    exact, model = in_both_dtypes(TINY)
    prompts = mixed_prompts([5, 17, 30, 31], 512)
    sampler = dlmjax.Autoregressive(length=48, draw=dlmjax.Draw(temperature=1.0))
    paused = [own[0] for own in model.generate(prompts, sampler, pause=dlmjax.Pause(tokens=20))]
    for prompt, forks in zip(prompts, model.resume(paused, samples=4), strict=True):
        for fork in forks:
            logits = exact.logits(np.pad(prompt + fork.ids, (0, 40 - len(prompt))))
            expected = jax.nn.log_softmax(logits[len(prompt) - 1 :])[np.arange(48), fork.ids]
            assert error(fork.log_probs, expected) < 0.03


@needs_gpu
@pytest.mark.parametrize("added", [8, 40])
def test_bfloat16_scores_after_a_kept_cache_are_float32s(added):
    exact, model = in_both_dtypes(replace(TINY, scores_steps=True))
    texts = mixed_prompts([60, 77, 130, 131], 512)
    starts = [MarkedTrace(text[:-added], []) for text in texts]
    kept = [each.state for each in model.score_with_costs(starts, after=[None] * 4)]
    traces = [MarkedTrace(text, list(range(len(text) - added, len(text)))) for text in texts]
    found = [each.scores for each in model.score_with_costs(traces, after=kept)]
    assert error(found, exact.score_all(traces)) < 0.05
