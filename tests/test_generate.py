"""Endings, costs and refusals, through `Model.generate`."""

from dataclasses import replace

import numpy as np
import pytest

from dlmjax import Autoregressive, Cost, Diffusion, DlmjaxError, Draw, Stop
from dlmjax.decoding.fill_rules import Quota
from dlmjax.errors import DoesNotFitError
from dlmjax.runtime import devices
from dlmjax.training import alphabet
from tests.support import TINY, TINY_DIFFUSION, random_model, stub_model

LETTERS = replace(TINY, vocab_size=alphabet.VOCAB_SIZE, width=alphabet.VOCAB_SIZE)
SHIFTED_LETTERS = replace(LETTERS, mask_id=alphabet.MASK_ID, shifted=True)
UNDEFINED_ID = alphabet.VOCAB_SIZE - 1


def reciter(config):
    """Goes on with the alphabet, and ends after z. It likes an id that stands for no text best."""
    logits = 20 * np.eye(config.vocab_size, k=1)
    logits[ord("z"), alphabet.END_ID] = 30
    logits[alphabet.MASK_ID] = 0
    logits[ord("a") : ord("z"), UNDEFINED_ID] = 21
    tokenizer = alphabet.build_tokenizer()
    return stub_model(config, logits, tokenizer=tokenizer, end_ids=[alphabet.END_ID])


@pytest.fixture(scope="module", params=["autoregressive", "diffusion"])
def recite(request):
    causal = request.param == "autoregressive"
    model = reciter(LETTERS if causal else SHIFTED_LETTERS)
    sampler = Autoregressive(length=12) if causal else Diffusion(length=12, fill=Quota(12))
    return lambda prompt, stop: model.generate([prompt], replace(sampler, stop=stop))[0][0]


@pytest.mark.parametrize(
    ("prompt", "stop", "text", "tokens", "finish"),
    [
        ("a", Stop(), "bcdefghijklm", 12, "length"),
        ("w", Stop(), "xyz", 4, "end_token"),
        ("a", Stop(ids=[ord("d")]), "bc", 3, "end_token"),
        ("a", Stop("def"), "bc", 5, "stop_string"),
        ("a", Stop(["xd", "hi", "efghij"]), "bcdefg", 8, "stop_string"),
        ("a", Stop("b"), "", 1, "stop_string"),
        ("a", Stop("lm"), "bcdefghijk", 12, "stop_string"),
        ("a", Stop("ab"), "bcdefghijklm", 12, "length"),
    ],
)
def test_an_ending_cuts_the_text_and_ends_the_work(recite, prompt, stop, text, tokens, finish):
    early, whole = recite(prompt, stop), recite(prompt, replace(stop, early=False))
    assert (early.text, len(early.ids), early.finish) == (text, tokens, finish)
    assert (whole.text, len(whole.ids), whole.finish) == (text, 12, finish)
    assert early.cost.steps == early.cost.passes == tokens
    # One prompt is padded to 16 positions; no pass may run beyond the ending.
    assert early.cost.computed_positions in (16 + tokens - 1, 16 * tokens)


def test_stop_strings_can_skip_leading_white_space(recite):
    assert recite("\t", Stop("\n")).text == ""
    assert recite("\t", Stop("\n", in_leading_space=False)).finish == "length"


def test_a_prompt_that_spells_the_end_token_stays_text(recite):
    with pytest.warns(UserWarning, match="stays plain text"):
        assert recite("<|endoftext|>", Stop("A")).text == "?@"


def test_samples_share_one_prompt_pass():
    sampler = Autoregressive(length=5, draw=Draw(1.0))
    [samples] = random_model(TINY).generate([list(range(16))], sampler, samples=6)
    total = sum((sample.cost for sample in samples), Cost())
    assert total.positions == 16 + 6 * 4
    assert total.computed_positions == pytest.approx(total.positions)
    matrices = 2 * (32 * (32 + 16 + 16) + 32 * 32 + 3 * 32 * 48)
    attention = 2 * 2 * 32 * (16 * 17 // 2)
    assert total.prompt_flops == 2 * (16 * matrices + attention + 32 * 24)


@pytest.mark.parametrize("config", [TINY, TINY_DIFFUSION], ids=["causal", "diffusion"])
def test_non_finite_logits_are_an_error(config):
    def damage(weights):
        return weights | {"head.weight": weights["head.weight"].at[3, 0].set(np.nan)}

    model = random_model(config, edit=damage)
    with pytest.raises(DlmjaxError, match="non-finite"):
        model.generate([[1, 2]])
    with pytest.raises(DlmjaxError, match="non-finite"):
        model.logits([1, 2])


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ([[1, 24]], {}, "token id 24 is outside"),
        ([[-1]], {}, "token id -1 is outside"),
        ([[1.5]], {}, "text or a list of ids"),
        ([1, 2], {}, "text or a list of ids"),
        ([[]], {}, "empty"),
        ("hello", {}, "must be a list"),
        (["hello"], {}, "no tokenizer"),
        ([[1] * 500], {}, "500 tokens and 64 new ones exceed"),
        ([[1]], {"samples": 0}, "samples"),
        ([[1]], {"batch_size": 0}, "batch_size"),
        ([[1]], {"sampler": Diffusion()}, "needs a diffusion one"),
        ([[1]], {"sampler": Autoregressive(stop=Stop("x"))}, "need a model with a tokenizer"),
    ],
)
def test_bad_requests_are_refused(prompts, options, message):
    with pytest.raises(DlmjaxError, match=message):
        random_model(TINY).generate(prompts, **options)


@pytest.mark.parametrize("config", [TINY, TINY_DIFFUSION], ids=["causal", "diffusion"])
def test_little_memory_shrinks_the_batch_but_refuses_one_that_was_asked_for(config, monkeypatch):
    model = random_model(config)
    monkeypatch.setattr(devices, "free_bytes", lambda on=None: 1_000_000)
    assert len(model.generate([[1]], samples=40)[0]) == 40
    with pytest.raises(DoesNotFitError, match="batch size"):
        model.generate([[1]], samples=40, batch_size=40)
