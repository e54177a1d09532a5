"""Going on from a kept cache gives the tokens of reading the text again, with less work."""

from dataclasses import replace
from itertools import pairwise

import pytest

from dlmjax import Autoregressive, Diffusion, DlmjaxError, Draw, Pause, Request, Stop
from dlmjax.runtime import devices, kept_caches, ledger
from tests.support import TINY, TINY_DIFFUSION, mixed_prompts, outcome, random_model

SAMPLER = Autoregressive(length=18, draw=Draw(temperature=1.0))
PROMPTS = mixed_prompts([70, 90, 81], 24)


@pytest.fixture(scope="module")
def model():
    return random_model(TINY)


@pytest.fixture(autouse=True)
def no_pools():
    kept_caches.release_all()


def beam(model, samples, **options):
    """Forks at every pause, and goes on from the last fork. Returns all generations by step."""
    pause = Pause(tokens=6)
    steps = [model.generate(PROMPTS, SAMPLER, samples=samples, pause=pause, **options)]
    while steps[-1][0][0].finish == "paused":
        last = [forks[-1] for forks in steps[-1]]
        steps.append(model.resume(last, samples=samples, pause=pause, **options))
    return [[each for forks in step for each in forks] for step in steps]


def computed_after_the_first_step(steps, samples):
    def total(generations):
        return sum(each.cost.computed_positions for each in generations)

    return sum(
        total(step) - samples * total(before[samples - 1 :: samples])
        for before, step in pairwise(steps)
    )


@pytest.mark.parametrize(
    ("samples", "batch_size"), [(4, None), (2, None), (4, 2)], ids=["shared", "copied", "in-turns"]
)
def test_forks_are_the_same_whatever_the_pool_holds(model, samples, batch_size, monkeypatch):
    found, computed = [], []
    for rows in (0, 128, 1024):
        kept_caches.release_all()
        monkeypatch.setattr(kept_caches, "_MOST_ROWS", rows)
        steps = beam(model, samples, batch_size=batch_size)
        found.append([each for step in steps for each in step])
        computed.append(computed_after_the_first_step(steps, samples))
    for other in found[1:]:
        assert list(map(outcome, other)) == list(map(outcome, found[0]))
        for one, same in zip(other, found[0], strict=True):
            assert one.log_probs == pytest.approx(same.log_probs, abs=1e-4)
    assert computed[2] < sum(map(len, PROMPTS)) < computed[0] / 2
    assert computed[2] < computed[1]


def test_many_positions_are_kept_in_several_calls(model, monkeypatch):
    expected = beam(model, 4)
    kept_caches.release_all()
    monkeypatch.setattr(devices, "busy_positions", lambda config: 16)
    assert list(map(outcome, beam(model, 4)[-1])) == list(map(outcome, expected[-1]))


def test_a_longer_text_of_the_same_capacity_compiles_nothing(model):
    beam(model, 4)
    programs = len(model.programs)
    first = model.generate(PROMPTS, SAMPLER, samples=4, pause=Pause(tokens=6))
    second = model.resume([forks[0] for forks in first], samples=4, pause=Pause(tokens=9))
    model.resume([forks[0] for forks in second], samples=4, pause=Pause(tokens=2))
    assert len(model.programs) == programs


def one(model, prompt, sampler=SAMPLER, **fields):
    [(_, [generation])] = model.stream([Request(prompt, [(0, 0)], **fields)], sampler)
    return generation


@pytest.mark.parametrize("is_kept", [True, False])
@pytest.mark.parametrize("accepted", [0, 2, None], ids=["rejected", "partly", "whole"])
def test_given_ids_are_all_that_is_charged_after_a_generation(model, accepted, is_kept):
    prompt, given = PROMPTS[0], [23, 22, 21, 20, 19]
    first = one(model, prompt, replace(SAMPLER, stop=Stop(ids=range(12), earliest=4)), after=[])
    assert first.finish == "end_token"
    assert given[0] not in (first.ids[0], first.ids[2])
    if not is_kept:
        kept_caches.release_all()
    longer = prompt + first.ids[:accepted] + given
    second, plain = one(model, longer, after=prompt + first.ids), one(model, longer)

    assert second.ids == plain.ids
    settled = ledger.scoring_cost(TINY, len(prompt) + len(first.ids[:-1][:accepted]))
    assert second.cost.positions == plain.cost.positions - settled.positions
    assert second.cost.flops == plain.cost.flops - settled.flops
    assert (second.cost.computed_positions < len(prompt)) == is_kept


def test_a_pause_after_given_ids_goes_on_at_the_same_cost(model):
    read = PROMPTS[0] + one(model, PROMPTS[0], after=[]).ids
    request = Request([*read, 1, 2], [(0, 0)], after=read)
    [(_, [paused])] = model.stream([request], SAMPLER, pause=Pause(tokens=5))
    [[resumed]] = model.resume([paused])
    assert outcome(resumed) == outcome(one(model, request.prompt, after=read))


def test_plain_generation_keeps_nothing(model):
    one(model, PROMPTS[0])
    assert not kept_caches.release_all()


def test_a_wrong_after_is_refused(model):
    with pytest.raises(DlmjaxError, match="list of ids"):
        one(model, [1], after="text")
    with pytest.raises(DlmjaxError, match="autoregressive"):
        one(random_model(TINY_DIFFUSION), [1], Diffusion(length=4), after=[])


def test_ever_fewer_prompts_run_in_the_first_rounds_programs():
    model, prompts = random_model(TINY), mixed_prompts(range(20, 32), 24)
    first = model.generate(prompts, SAMPLER, samples=2)
    programs = len(model.programs)
    for count in (9, 5, 2):
        again = model.generate(prompts[:count], SAMPLER, samples=2)
        assert [each.ids for row in again for each in row] == [
            each.ids for row in first[:count] for each in row
        ]
    assert len(model.programs) == programs
