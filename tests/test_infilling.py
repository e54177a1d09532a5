"""Canvases, held to plain prompts and to filling by hand."""

from dataclasses import replace

import numpy as np
import pytest

from dlmjax import Blank, Canvas, Diffusion, DlmjaxError, Pause, Stop, presets
from dlmjax.decoding.fill_rules import Quota
from dlmjax.training.alphabet import MASK_ID
from tests.test_pausing import CASES, PROMPTS, assert_same, flat, model_of, run_with_pauses

CANVASES = [
    Canvas("ab", Blank(3), "cdefgh", Blank(2), [7]),
    Canvas(Blank(2), [5, MASK_ID, 6], Blank(5)),
    Canvas([1, 2, 3], Blank(1), "z"),
]


@pytest.mark.parametrize("case", ["origin", "prefix", "llada2"])
def test_blanks_at_the_end_give_what_a_prompt_of_that_length_gives(case):
    family, sampler = CASES[case]
    model = model_of(family)
    canvases = [Canvas(prompt, Blank(sampler.length)) for prompt in PROMPTS]
    found = model.generate(canvases, replace(sampler, length=16), samples=2)
    assert_same(flat(found), flat(model.generate(PROMPTS, sampler, samples=2)))


@pytest.mark.parametrize("case", ["dream-dual", "prefix", "quota"])
def test_a_canvas_is_the_same_in_any_batch_and_through_pauses(case):
    family, sampler = CASES[case]
    model = model_of(family)
    together = flat(model.generate(CANVASES, sampler, samples=2))
    assert [len(each.ids) for each in together[:2] + together[4:]] == [5, 5, 1, 1]
    assert [len(each.blanks) for each in together[::2]] == [2, 3, 1]
    for each in together:
        assert MASK_ID not in each.ids and "".join(each.blanks) == each.text
    assert_same(flat(model.generate(CANVASES[1::-1], sampler, samples=2)[::-1]), together[:4])
    for pause in (Pause(tokens=1), Pause(blocks=1)):
        assert_same(run_with_pauses(model, CANVASES, sampler, pause)[-1], together)


@pytest.mark.parametrize(("family", "guidance"), [("dream", 0), ("llada", 1)])
def test_each_pass_fills_the_likeliest_blank_of_the_whole_sequence(family, guidance):
    model, sampler = model_of(family), Diffusion(length=12, fill=Quota(12), guidance=guidance)
    [[found]] = model.generate([CANVASES[0]], sampler)
    ids = np.array([*b"ab", *[MASK_ID] * 3, *b"cdefgh", *[MASK_ID] * 2, 7])
    is_blank, is_allowed = ids == MASK_ID, np.isin(range(len(model.logits([1])[0])), range(MASK_ID))
    while (masked := np.flatnonzero(ids == MASK_ID)).size:
        unguided = model.logits(np.where(is_blank, ids, MASK_ID))
        logits = unguided + (1 + guidance) * (model.logits(ids) - unguided)
        logits = logits[masked - model.config.shifted]
        tokens = np.where(is_allowed, logits, -np.inf).argmax(axis=1)
        scores = logits[range(len(masked)), tokens] - np.logaddexp.reduce(logits, axis=1)
        ids[masked[scores.argmax()]] = tokens[scores.argmax()]
    assert found.ids == ids[is_blank].tolist()
    assert sorted(found.fill_order) == list(range(5))
    assert (found.cost.passes, found.cost.positions) == (5, 5 * 14 * (1 + guidance))


def test_only_a_blank_at_the_end_can_end_the_text():
    model, (_, sampler) = model_of("llada"), CASES["quota"]
    sampler = replace(sampler, stop=Stop(ids=range(MASK_ID)))
    [[inner], [mixed], _] = model.generate(CANVASES, sampler, samples=1)
    assert (len(inner.ids), inner.finish, inner.blanks) == (5, "length", ["", ""])
    assert (len(mixed.ids), mixed.finish) == (4, "end_token")


@pytest.mark.parametrize(
    ("family", "make", "message"),
    [
        ("causal", lambda: Canvas("a", Blank(1)), "needs a diffusion model"),
        ("llada2", lambda: Canvas("a", Blank(1), "b"), "cannot see the text after it"),
        ("llada", lambda: Canvas("a"), "needs a Blank"),
        ("llada", lambda: Canvas("a", Blank(0)), "a blank's length must be"),
        ("llada", lambda: Canvas("a", 3, Blank(1)), "texts, lists of ids and blanks, not 3"),
        ("llada", lambda: Canvas([999], Blank(1)), "token id 999 is outside"),
        ("llada", lambda: Canvas("a", Blank(10**12)), "exceed the context"),
        ("llada", lambda: Canvas("a" * 500, Blank(20)), "context of 512"),
    ],
)
def test_a_canvas_that_cannot_be_filled_is_refused(family, make, message):
    model = model_of(family)
    with pytest.raises(DlmjaxError, match=message):
        model.generate([make()], presets.greedy(model.config))


@pytest.mark.parametrize("case", ["origin", "prefix"])
def test_by_default_a_canvas_takes_a_step_a_blank_and_changes_no_other_prompt(case):
    model = model_of(CASES[case][0])
    short, long = (Canvas("ab", Blank(count), "c") for count in (4, 70))
    [first], plain, [second] = model.generate([short, PROMPTS[0], long])
    assert (first.cost.steps, second.cost.steps) == (4, 70)
    assert sorted(second.fill_order) == list(range(70))
    assert_same(plain, model.generate(PROMPTS[:1])[0])
