"""Pausing, resuming and forking, held to the unbroken run."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
from scipy.special import log_softmax

from dlmjax import (
    Autoregressive,
    Blank,
    Canvas,
    Diffusion,
    DlmjaxError,
    Draw,
    Pause,
    Request,
    Stop,
    presets,
)
from dlmjax.decoding.fill_rules import Quota, Threshold
from dlmjax.runtime import kept_caches
from dlmjax.training import alphabet
from tests.support import ROOT, TINY, TINY_EXPERTS, mixed_prompts, outcome, random_model

LETTERS = replace(TINY, vocab_size=alphabet.VOCAB_SIZE, layers=2)
MASKED = replace(LETTERS, mask_id=alphabet.MASK_ID)
CONFIGS = {
    "causal": LETTERS,
    "llada": MASKED,
    "dream": replace(MASKED, shifted=True),
    "llada2": replace(MASKED, attention_block=TINY_EXPERTS.attention_block),
}
PROMPTS = mixed_prompts([3, 4, 2], 100)
STOP = Stop(strings=["A", "B"], ids=[48])
BLOCKS = {"length": 12, "block_length": 4, "threshold": 0.3, "temperature": 0.8}
CASES = {
    "causal": ("causal", Autoregressive(length=12, draw=Draw(1.2), stop=replace(STOP, earliest=4))),
    "origin": ("dream", presets.dream(length=12, steps=9, alg="origin", temperature=0.8)),
    "dream-dual": ("dream", presets.fastdllm_dream_cached(cache="dual", **BLOCKS)),
    "prefix": ("llada", replace(presets.fastdllm_llada(**BLOCKS), stop=STOP)),
    "quota": ("llada", replace(presets.fastdllm_llada(cache="dual", **BLOCKS), fill=Quota(3))),
    "llada2": ("llada2", replace(presets.llada2(**BLOCKS), stop=STOP)),
    "long-blocks": ("llada2", presets.llada2(**BLOCKS | {"length": 20, "block_length": 10})),
}
# Most of these strings' last characters complete none of them.
STRINGS = [*"aeiou123=q<>()", *(f"~{letter}" for letter in "bcdfghjklmnpqrstvwxyz")]
PAUSES = [Pause(tokens=1), Pause(tokens=5), Pause(strings=STRINGS), Pause(blocks=1)]
ON_DEVICES = [
    (*CASES["causal"], PROMPTS),
    (*CASES["llada2"], PROMPTS),
    (
        "llada",
        presets.klass(**BLOCKS, kl_threshold=2.0),
        [Canvas(prompt, Blank(3), "ab", Blank(6)) for prompt in PROMPTS],
    ),
]


@cache
def model_of(family):
    return random_model(CONFIGS[family], tokenizer=alphabet.build_tokenizer())


def flat(results):
    return [each for row in results for each in row]


def whole(generation):
    return *outcome(generation), generation.finish, generation.cost.passes


def assert_same(found, expected):
    assert list(map(whole, found)) == list(map(whole, expected))
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one.log_probs, other.log_probs, 0, 1e-3)


def run_with_pauses(model, prompts, sampler, pause, **options):
    """Returns the generations after each round, until none is paused."""
    rounds = [flat(model.generate(prompts, sampler, samples=2, pause=pause, **options))]
    while any(each.finish == "paused" for each in rounds[-1]):
        rounds.append(flat(model.resume(rounds[-1], pause=pause, **options)))
    return rounds


@pytest.mark.parametrize("case", CASES)
def test_pausing_anywhere_gives_the_unbroken_run(case):
    family, sampler = CASES[case]
    model = model_of(family)
    unbroken = flat(model.generate(PROMPTS, sampler, samples=2))
    for pause in PAUSES[: 3 if family == "causal" else 4]:
        rounds = run_with_pauses(model, PROMPTS, sampler, pause)
        assert_same(rounds[-1], unbroken)
        assert len(rounds) > 1 or pause.tokens != 1
        for earlier, last in zip(rounds[0], rounds[-1], strict=True):
            assert earlier.ids == last.ids[: len(earlier.ids)]
            assert last.cost.seconds >= earlier.cost.seconds
            if earlier.finish == "paused" and pause.strings:
                assert any(string in earlier.text for string in STRINGS)
            elif earlier.finish == "paused" and pause.tokens:
                assert len(earlier.ids) >= pause.tokens
        if pause.strings:  # The host finds these, and when it looks must not matter.
            one_by_one = run_with_pauses(model, PROMPTS, sampler, pause, batch_size=1)
            assert_same(flat(one_by_one), flat(rounds))


@pytest.mark.parametrize("case", CASES)
def test_fork_0_is_the_unbroken_run_and_the_others_draw_afresh(case):
    family, sampler = CASES[case]
    model, pause = model_of(family), Pause(tokens=1)
    unbroken = flat(model.generate(PROMPTS, sampler, samples=2))
    paused = flat(model.generate(PROMPTS, sampler, samples=2, pause=pause))
    forks = model.resume(paused, samples=2)
    assert_same([first for first, _ in forks], unbroken)
    assert sum(first.ids != second.ids for first, second in forks) >= 3
    for parent, (_, fork) in zip(paused, forks, strict=True):
        assert fork.ids[: len(parent.ids)] == parent.ids
    assert_same(flat(model.resume(paused[::-1], samples=2, batch_size=1)[::-1]), flat(forks))

    seconds = [second for _, second in model.resume(paused, samples=2, pause=pause)]
    of_forks = model.resume(seconds, samples=2)
    assert_same([first for first, _ in of_forks], [second for _, second in forks])
    assert any(first.ids != second.ids for first, second in of_forks)


@pytest.mark.parametrize("case", ["causal", "prefix"])
def test_fresh_and_resumed_rollouts_share_a_call(case):
    family, sampler = CASES[case]
    model = model_of(family)
    [[paused]] = model.generate(PROMPTS[:1], sampler, pause=Pause(tokens=1))
    requests = [Request(paused, [(0, 1), (9, 0)]), Request(PROMPTS[1], [(0, 0), (0, 1)])]
    found = dict(model.stream(requests, sampler))
    assert_same(found[0], flat(model.resume([paused, paused]))[::-1])
    assert_same(found[1], model.generate(PROMPTS[1:2], sampler, samples=2)[0])


def test_a_block_edge_wastes_no_pass():
    model, (_, sampler) = model_of("llada"), CASES["quota"]
    rounds = run_with_pauses(model, PROMPTS[:1], sampler, Pause(blocks=1), batch_size=1)
    assert [len(first.ids) for first, _ in rounds] == [4, 8, 12]
    [[unbroken, _]] = model.generate(PROMPTS[:1], sampler, samples=2, batch_size=1)
    assert rounds[-1][0].cost.computed_positions == unbroken.cost.computed_positions


def test_an_exact_cache_is_kept_through_a_pause_or_else_recomputed():
    model, sampler = model_of("llada2"), replace(CASES["llada2"][1], stop=Stop())
    unbroken = flat(model.generate(PROMPTS[:1], sampler, samples=2, batch_size=1))
    paused = flat(
        model.generate(PROMPTS[:1], sampler, samples=2, pause=Pause(blocks=2), batch_size=1)
    )
    kept = flat(model.resume(paused, batch_size=1))
    assert kept_caches.release_all()
    recomputed = flat(model.resume(paused, batch_size=1))
    assert_same(kept + recomputed, unbroken * 2)
    spent = [run[0].cost.computed_positions for run in (unbroken, kept, recomputed)]
    assert spent[0] == spent[1] < spent[2]


def test_pausing_holds_on_simulated_devices():
    flags = os.environ.get("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=2"
    script = """
from tests.test_pausing import *
for family, sampler, prompts in ON_DEVICES:
    model = model_of(family)
    assert len(model.programs.devices) == 2
    last = run_with_pauses(model, prompts, sampler, Pause(tokens=3, strings=STRINGS), batch_size=1)
    print(list(map(whole, last[-1])))
"""
    environment = os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=ROOT)
    for line, (family, sampler, prompts) in zip(printed.splitlines(), ON_DEVICES, strict=True):
        unbroken = flat(model_of(family).generate(prompts, sampler, samples=2))
        assert line.decode() == str(list(map(whole, unbroken)))


def test_log_probs_are_untempered_and_of_the_pass_that_wrote_each_token():
    prompt, model = PROMPTS[0], model_of("causal")
    [[found, _]] = model.generate([prompt], CASES["causal"][1], samples=2)
    rows = log_softmax(model.logits(prompt + found.ids), axis=1)[len(prompt) - 1 : -1]
    np.testing.assert_allclose(found.log_probs, rows[range(len(rows)), found.ids], 0, 1e-3)

    model = model_of("dream")
    [[found]] = model.generate([prompt], CASES["origin"][1], batch_size=1)
    for index, step in enumerate(found.fill_order):
        canvas = np.where(np.less(found.fill_order, step), found.ids, alphabet.MASK_ID).tolist()
        row = log_softmax(model.logits(prompt + canvas)[len(prompt) + index - 1])
        assert found.log_probs[index] == pytest.approx(row[found.ids[index]], abs=1e-3)


def test_other_temperatures_top_ps_and_thresholds_compile_nothing():
    for family in ("causal", "llada"):
        model, counts, texts = model_of(family), set(), set()
        for number in (0.3, 0.6, 0.95):
            sampler = Autoregressive(length=4, draw=Draw(3 * number, number))
            if family == "llada":
                sampler = Diffusion(length=4, draw=sampler.draw, fill=Threshold(number))
            texts.add(model.generate(PROMPTS[:1], sampler)[0][0].text)
            counts.add(len(model.programs))
        assert len(counts) == 1 < len(texts)


def test_a_users_subclass_of_a_rule_still_sees_plain_numbers():
    @dataclass(frozen=True)
    class Branching(Threshold):
        def __call__(self, block):
            return block.best(2 if self.threshold < 0.5 else 1)

    [[found]] = model_of("llada").generate([[1]], Diffusion(length=4, fill=Branching(0.1)))
    assert found.cost.steps == 2


def test_bad_pauses_are_refused():
    model, (_, sampler) = model_of("causal"), CASES["causal"]
    [[paused]] = model.generate(PROMPTS[:1], sampler, pause=Pause(tokens=1))
    [[ended]] = model.resume([paused])
    refused = {
        "needs blocks, tokens or strings": Pause,
        "tokens must be a whole number": lambda: Pause(tokens=0),
        "not empty": lambda: Pause(strings=[""]),
        "must be of type Pause": lambda: model.resume([paused], pause=3),
        "has no blocks": lambda: model.resume([paused], pause=Pause(blocks=1)),
        "flat list": lambda: model.resume([[paused]]),
        "another model": lambda: random_model(TINY).resume([paused]),
        "only a paused": lambda: list(model.stream([Request(ended, [(0, 0)])], sampler)),
        "that began it": lambda: list(model.stream([Request(paused, [(0, 0)])], Autoregressive())),
    }
    for message, call in refused.items():
        with pytest.raises(DlmjaxError, match=message):
            call()
