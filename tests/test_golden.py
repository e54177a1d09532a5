"""Parity with the model authors' own code, on the tiny checkpoints in DLMJAX_GOLDEN."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import special, stats

import dlmjax
from dlmjax.models.weights import assemble
from tests.support import GOLDEN

FAMILIES = ("dream", "llada", "llada2_moe", "sdar", "a2d_qwen3")
CASES = {name: json.loads((GOLDEN / name / "cases.json").read_text()) for name in FAMILIES}
for name in FAMILIES:
    if (more := GOLDEN / name / "more_cases.json").exists():
        CASES[name]["cases"] += json.loads(more.read_text())["cases"]
EXPECTED = {name: load_file(GOLDEN / name / "expected.safetensors") for name in FAMILIES}


def missing_sampler(case):
    """Names the case's sampler, if dlmjax does not have it."""
    name, settings = case["sampler"], case["settings"]
    if name == "fastdllm_dream_cached" and settings["alg"] != "confidence_threshold":
        return "Fast-dLLM's cached entropy rule for Dream"
    if name == "fastdllm_dream":
        return "Fast-dLLM's uncached Dream sampler"
    return None if hasattr(dlmjax.presets, name) else name


def sampler_for(name, settings):
    unread = {
        "stitching": ("steps", "remasking"),
        "fastdllm_dream_cached": ("steps", "alg", "eps"),
        "llada2": ("eos_id",),
        "llada21": ("eos_id",),
    }.get(name, ())
    arguments = {
        "length" if key == "gen_length" else key: value
        for key, value in settings.items()
        if key not in (*unread, "sampler", "mask_id") and (value is not None or key == "threshold")
    }
    return getattr(dlmjax.presets, name)(**arguments)


def is_sdar(settings):
    return settings["sampler"] == "sdar"


def up_to_stop(tokens, stops):
    return next((tokens[: at + 1] for at, token in enumerate(tokens) if token in stops), tokens)


def canvas_run(run, mask_id):
    """Restates an infilling run, which lists the whole sequence, for its blanks alone."""
    blanks = np.flatnonzero(np.equal(run["prompt"], mask_id))
    filled = {key: np.array(run[key])[blanks].tolist() for key in ("tokens", "unmask_step")}
    return run | filled | {"prompt": dlmjax.Canvas(run["prompt"])}


def each(kind, keep=lambda item: True):
    return [
        pytest.param(family, number, item, id=f"{family}-{item.get('name', number)}")
        for family in FAMILIES
        for number, item in enumerate(CASES[family].get(kind, ()))
        if keep(item)
    ]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("converted", [False, True], ids=["hub-layout", "converted"])
def test_logits(golden_models, family, converted, tmp_path):
    model = golden_models[family]
    if converted:
        dlmjax.convert(model.name, tmp_path / "out")
        model = dlmjax.load(tmp_path / "out", dtype="float32")
    expected = EXPECTED[family]
    inputs = [key for key in expected if key.startswith("forward.") and key.endswith("input_ids")]
    assert inputs
    for key in inputs:
        [block] = expected.get(key.replace("input_ids", "block_length"), np.array([None])).tolist()
        logits = model.logits(expected[key].tolist(), block_length=block)
        np.testing.assert_allclose(logits, expected[key.replace("input_ids", "logits")], 0, 1e-3)


@pytest.mark.parametrize("family", FAMILIES[:2])
@pytest.mark.parametrize("cache", ["prefix", "dual"])
def test_window_pass_logits(golden_models, family, cache):
    model, expected = golden_models[family], EXPECTED[family]
    first, second = expected["cache.first_ids"], expected["cache.second_ids"]
    start, end = expected["cache.block"]
    positions = np.arange(start, len(first) if cache == "prefix" else end)

    @jax.jit
    def window_logits(weights, length):
        transformer = assemble(model.config, weights)
        _, kept = transformer.full_pass(first, length)
        return transformer.window_pass(second[positions], positions, length, kept, None)[0]

    with jax.default_matmul_precision("highest"):
        logits = window_logits(model.weights, len(first))
    np.testing.assert_allclose(logits, expected[f"cache.{cache}_logits"], 0, 1e-3)


@pytest.mark.parametrize(("family", "number", "case"), each("cases"))
def test_sampler_case(golden_models, family, number, case):
    if missing := missing_sampler(case):
        pytest.xfail(f"not implemented: {missing}")
    model = golden_models[family]
    settings = case["settings"]
    sampler = sampler_for(case["sampler"], settings)
    if family == "llada2_moe":  # Without a tokenizer, the checkpoint names neither id.
        stop = replace(sampler.stop, ids=[settings["eos_id"]])
        sampler = replace(sampler, mask_id=settings["mask_id"], stop=stop)
    elif family == "a2d_qwen3":
        sampler = replace(sampler, mask_id=settings["mask_id"])
    else:
        assert model.config.mask_id == settings["mask_id"]
    runs = case["runs"]
    if case["sampler"] == "mdlm_infill":
        runs = [canvas_run(run, settings["mask_id"]) for run in runs]
    elif family == "sdar":  # Only the case's own stop ids end it, and its tokens are not cut.
        stops = settings["stop_ids"] or ()
        sampler = replace(sampler, stop=dlmjax.Stop(ids=stops, early=bool(stops)))
        runs = [
            run | {"output": up_to_stop(run["tokens"][: sampler.length], stops)} for run in runs
        ]
    results = model.generate([run["prompt"] for run in runs], sampler)
    for run, [generation] in zip(runs, results, strict=True):
        ids, cost = generation.ids, generation.cost
        assert ids[: len(run.get("output", ids))] == run.get("output", run["tokens"])
        assert len(ids) == len(
            run["output"] if sampler.stop.early else run["tokens"][: sampler.length]
        )
        assert ids == run["tokens"][: len(ids)]
        assert generation.fill_order == run["unmask_step"][: len(ids)]
        assert cost.steps == run["nfe"]
        if "edit_log" in run:
            edits = [[step, position, new] for step, position, _, new in generation.edits]
            assert edits == [edit for edit in run["edit_log"] if edit[1] < len(ids)]
            assert cost.passes == sum(run["block_nfe"])
        else:
            assert cost.passes == len(set(run["unmask_step"]) - {-1})


@pytest.mark.parametrize(
    ("family", "number", "schedule"), each("schedules", lambda it: "masks" in it)
)
def test_mdlm_schedule(family, number, schedule):
    counts = dlmjax.fill_rules.RoundedShares.counts(schedule["masks"], schedule["steps"])[-1]
    assert np.trim_zeros(counts, "b").tolist() == schedule["counts"]


@pytest.mark.parametrize(
    ("family", "number", "schedule"), each("schedules", lambda it: "eps" in it)
)
def test_dream_schedule(family, number, schedule):
    rule = dlmjax.fill_rules.LinearSchedule(schedule["steps"], schedule["eps"])
    assert rule.counts(schedule["gen_length"]) == schedule["counts"]


@pytest.mark.parametrize(("family", "number", "settings"), each("draws", is_sdar))
def test_sdar_draws(family, number, settings):
    probabilities = jax.jit(jax.vmap(sampler_for("sdar", settings).draw.probabilities))
    expected = EXPECTED[family][f"draw.{number}.probs"]
    np.testing.assert_allclose(probabilities(EXPECTED[family]["draw.logits"]), expected, 0, 1e-5)


@pytest.mark.parametrize(
    ("family", "number", "settings"), each("draws", lambda it: not is_sdar(it))
)
def test_sampled_frequencies(family, number, settings):
    draw = sampler_for(settings["sampler"], settings).draw
    expected = EXPECTED[family]
    keys = jax.random.split(jax.random.key(number), 20_000)
    sample = jax.jit(jax.vmap(draw.sample, (None, 0, None)))
    for logits, probs in zip(
        expected["draw.logits"], expected[f"draw.{number}.probs"], strict=True
    ):
        np.testing.assert_allclose(jax.jit(draw.probabilities)(logits), probs, 0, 1e-5)
        tokens = sample(logits, keys, np.ones(len(logits), bool))
        counts = np.bincount(tokens, minlength=len(logits))
        low, high = stats.binom.interval(1 - 1e-7, len(keys), probs.astype(float).clip(0, 1))
        assert np.all((low <= counts) & (counts <= high))


@pytest.mark.parametrize(
    ("family", "number", "settings"), each("draws", lambda draw: draw["sampler"] == "dream")
)
@pytest.mark.parametrize("alg", ["topk_margin", "entropy"])
def test_dream_confidences(family, number, settings, alg):
    sampler = sampler_for("dream", settings | {"alg": alg})

    def confidence(logits):
        drawn_from = sampler.draw.probabilities(logits)
        return sampler.confidence(dlmjax.confidences.Proposal(0, logits, drawn_from, None))

    found = jax.jit(jax.vmap(confidence))(EXPECTED[family]["draw.logits"])
    np.testing.assert_allclose(found, EXPECTED[family][f"draw.{number}.{alg}"], 0, 1e-4)


@pytest.mark.parametrize("converted", [False, True], ids=["hub-layout", "converted"])
def test_step_rewards_alone_and_in_a_batch(converted, tmp_path):
    folder = GOLDEN / "qwen2_prm"
    expected = load_file(folder / "expected.safetensors")
    if converted:
        receipt = dlmjax.convert(folder, folder := tmp_path / "out")
        assert receipt["tensors"]["lm_head.weight"]["into"] is None
    model = dlmjax.load(folder, dtype="float32")
    names = [key.removesuffix("step_rewards") for key in expected if key.endswith("step_rewards")]
    inputs = [expected[f"{name}input_ids"] for name in names]
    marker = expected["step_token_id"]
    traces = [dlmjax.MarkedTrace(ids, np.flatnonzero(ids == marker)) for ids in inputs]
    assert traces
    for name, trace, batched in zip(names, traces, model.score_all(traces), strict=True):
        np.testing.assert_allclose(model.logits(trace.ids), expected[f"{name}logits"], 0, 1e-3)
        np.testing.assert_allclose(batched, expected[f"{name}step_rewards"], 0, 1e-4)
        np.testing.assert_allclose(model.score_all([trace]), [batched], 0, 1e-5)


@pytest.mark.parametrize("converted", [False, True], ids=["hub-layout", "converted"])
def test_code_rewards_alone_and_in_a_batch(converted, tmp_path):
    folder = GOLDEN / "acecode_rm"
    expected = load_file(folder / "expected.safetensors")
    if converted:
        dlmjax.convert(folder, folder := tmp_path / "out")
    model = dlmjax.load(folder, dtype="float32")
    inputs = [expected[f"forward.{number}.input_ids"] for number in range(3)]
    scores = model.score_all([dlmjax.MarkedTrace(ids, range(len(ids))) for ids in inputs])
    for number, ids in enumerate(inputs):
        values = model.logits(ids)[:, 0]
        np.testing.assert_allclose(values, expected[f"forward.{number}.values"], 0, 1e-3)
        np.testing.assert_allclose(values[-1], expected["batch.rewards"][number], 0, 1e-3)
        np.testing.assert_allclose(scores[number], special.expit(values), 0, 1e-4)
