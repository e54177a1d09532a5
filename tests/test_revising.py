"""Fill rules that see distributions, carry state, and mask or rewrite tokens."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from dlmjax import Blank, Canvas, Diffusion, DlmjaxError, Draw, Pause, presets
from dlmjax.decoding.fill_rules import Block, EntropyBounded, Factor, LeftmostThen, Threshold
from dlmjax.decoding.sampler_flags import SamplerFlags
from dlmjax.decoding.stateful_rules import Editing, Klass, RevisingRule, Revision, StatefulRule
from dlmjax.training.alphabet import MASK_ID
from tests.test_pausing import (
    CONFIGS,
    PROMPTS,
    STOP,
    assert_same,
    flat,
    model_of,
    run_with_pauses,
)

BLOCKS = {"length": 12, "block_length": 4, "temperature": 0.8}
KLASS = presets.klass(**BLOCKS, threshold=0.2, kl_threshold=2.0)
CASES = {
    "klass": ("llada", replace(KLASS, cache="prefix")),
    "editing": ("llada2", replace(presets.llada21(**BLOCKS, editing_threshold=0.3), stop=STOP)),
}


@dataclass(frozen=True)
class NeverContent(RevisingRule):
    """Writes everywhere, masks everything again, and so on."""

    def max_passes(self, size):
        return 70  # More than a chunk has.

    def start(self, block):
        return 0

    def __call__(self, block, passes):
        everywhere = jnp.ones_like(block.masked)
        return Revision(everywhere, mask=passes % 3 == 2, done=False), passes + 1


def replay(generation):
    """Returns the tokens that the edits lead to, having checked that each follows from the last."""
    ids = dict.fromkeys(range(len(generation.ids)), "first")
    for step, position, old, new in generation.edits:
        assert step > generation.fill_order[position] and ids[position] in ("first", old)
        ids[position] = new
    return [generation.ids[at] if id_ == "first" else id_ for at, id_ in ids.items()]


@pytest.mark.parametrize("case", CASES)
def test_a_rules_state_survives_pauses_and_forks(case):
    family, sampler = CASES[case]
    model = model_of(family)
    unbroken = flat(model.generate(PROMPTS, sampler, samples=2))
    assert any(each.edits for each in unbroken) == (case == "editing")
    for pause in (Pause(tokens=1), Pause(blocks=1)):
        rounds = run_with_pauses(model, PROMPTS, sampler, pause)
        assert_same(rounds[-1], unbroken)
        assert [each.edits for each in rounds[-1]] == [each.edits for each in unbroken]
        forks = model.resume(rounds[0], samples=2)
        assert_same([first for first, _ in forks], unbroken)
        assert any(first.ids != second.ids for first, second in forks)


def test_the_cap_ends_a_rule_that_never_would_and_given_text_stays():
    model, ids = model_of("llada"), [1, 2, MASK_ID, 3, MASK_ID, MASK_ID, MASK_ID]
    sampler = Diffusion(length=8, block_length=4, draw=Draw(2.0), fill=NeverContent())
    [[paused]] = model.generate([Canvas(ids)], sampler, pause=Pause(blocks=1))
    canvas = paused.state.job.progress.loop.rollout.canvas
    assert canvas[[0, 1, 3, 6]].tolist() == [1, 2, 3, MASK_ID]
    [[found]] = model.resume([paused])
    assert (found.cost.steps, found.cost.passes, found.cost.positions) == (140, 140, 140 * 7)
    assert found.fill_order == [0, 0, 0, 70]
    assert replay(found) == found.ids and MASK_ID not in found.ids
    kinds = {(old is None, new is None) for *_, old, new in found.edits}
    assert kinds == {(False, False), (False, True), (True, False)}


def test_the_entropy_bound_fills_the_longest_prefix_that_sorting_finds():
    generator, counts = np.random.default_rng(0), set()
    for bound in (0, 0.1, 1, 3, 100):
        logits = 8 * generator.standard_normal((16, 30), np.float32)
        masked = generator.random(16) < 0.7
        entropy = stats.entropy(special.softmax(logits, axis=1), axis=1)
        order = [at for at in np.argsort(entropy) if masked[at]]
        count = np.sum(np.cumsum(entropy[order]) - entropy[order] <= bound)
        chosen = masked & EntropyBounded(bound)(Block(masked, None, 0, None, logits=logits))
        assert np.flatnonzero(chosen).tolist() == sorted(order[:count])
        counts.add(count)
    assert len(counts) >= 4


@pytest.mark.parametrize(
    ("family", "name", "flags", "rule"),
    [
        ("llada", "", {"factor": 1}, Factor(1)),
        ("dream", "", {"entropy_bound": 0.2, "cache": "dual"}, LeftmostThen(EntropyBounded(0.2))),
        ("dream", "", {"kl_threshold": 0.1, "steps": 8, "block_length": 32}, Klass(0.6, 0.1, 2, 4)),
        ("llada2", "LLaDA2.1-mini", {"threshold": 0.7}, Editing(0.7, 0.9)),
        ("llada", "", {"editing_threshold": 0, "max_post_steps": 0}, Editing(0.95, 0, 0)),
        ("llada", "", {"threshold": 0}, Threshold(0)),
    ],
)
def test_flags_choose_the_rule(family, name, flags, rule):
    assert SamplerFlags(**flags).for_model(name).build(CONFIGS[family]).fill == rule


@pytest.mark.parametrize(
    ("family", "flags", "message"),
    [
        ("causal", {"factor": 1}, "--factor: only for diffusion"),
        ("llada", {"factor": 1, "threshold": 0.5}, "--factor or --threshold, not both"),
        ("llada", {"factor": 1, "kl_threshold": 0.5}, "not both"),
        ("llada", {"max_post_steps": 1}, "needs --editing_threshold"),
        ("llada", {"factor": 0}, "factor must be above 0"),
        ("llada", {"kl_threshold": 0.1, "cache": "dual"}, "next block's logits"),
        ("llada2", {"kl_threshold": 0.1}, "next block's logits"),
        ("dream", {"editing_threshold": 0.1, "cache": "dual"}, "with no cache"),
    ],
)
def test_flags_that_cannot_work_are_refused(family, flags, message):
    with pytest.raises(DlmjaxError, match=message):
        SamplerFlags(**flags).build(CONFIGS[family])


@pytest.mark.parametrize(
    ("base", "call", "message"),
    [
        (object, lambda self, block: Revision(block.masked), "must derive from"),
        (object, lambda self, block: block.confidence.argmax(), "a boolean for each position"),
        (object, lambda self, block: block.confidence, "a boolean for each position"),
        (object, lambda self, block: block.masked[:-1], "a boolean for each position"),
        (object, lambda self, block: None, "a boolean for each position"),
        (StatefulRule, lambda self, block, state: block.masked, "its state too"),
        (StatefulRule, lambda self, block, state: (block.masked, 1), "keep the shapes"),
        (StatefulRule, lambda self, block, state: (Revision(block.masked), state), "RevisingRule"),
        (RevisingRule, lambda self, block, state: (block.masked, state), "return a Revision"),
    ],
)
def test_a_rule_that_breaks_the_protocol_is_told_how(base, call, message):
    rule = dataclass(frozen=True)(type("Mine", (base,), {"__call__": call}))()
    with pytest.raises(DlmjaxError, match=message):
        model_of("llada").generate([Canvas([1], Blank(2))], Diffusion(length=4, fill=rule))
