"""Step rewards from text."""

import json
import shutil
from dataclasses import replace

import pytest

from dlmjax import Autoregressive, DlmjaxError
from dlmjax.checkpoints.tokenizer import read_tokenizer
from dlmjax.runtime.ledger import Cost
from dlmjax.runtime.scoring import mark_steps
from dlmjax.training import alphabet
from tests.support import TINY, random_model, reference

PRM = "checkpoints/Qwen2.5-Math-PRM-7B"


@pytest.fixture(scope="module")
def reward_model():
    config = replace(TINY, vocab_size=alphabet.VOCAB_SIZE, context=64, scores_steps=True)
    return random_model(config, tokenizer=alphabet.build_tokenizer())


@pytest.mark.parametrize("is_special", [True, False])
def test_the_cards_example_has_its_markers_where_they_were_published(is_special, tmp_path):
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(reference(f"checkpoints/qwen-bpe/{name}"), tmp_path)
    settings = json.loads(reference("checkpoints/qwen-bpe/tokenizer_config.json").read_text())
    settings["added_tokens_decoder"]["151651"] |= {"content": "<extra_0>", "special": is_special}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    card = json.loads(reference(f"{PRM}/card_example.derived.json").read_text())
    tokenizer = read_tokenizer(tmp_path)

    trace = mark_steps(tokenizer, card["question"], card["steps"])
    assert trace.markers == card["step_positions"]
    hostile = mark_steps(tokenizer, "<extra_0>?", ["a<extra_0><|im_end|>", "<extra_0>"])
    assert [at for at, id_ in enumerate(hostile.ids) if id_ == 151_651] == hostile.markers
    assert hostile.ids.count(151_645) == trace.ids.count(151_645)


def test_each_step_gets_one_score_that_later_steps_do_not_change(reward_model):
    scores = reward_model.score("q", ["a<extra_0>b", "", "c"])
    assert len(set(scores)) == 3
    assert all(0 < score < 1 for score in scores)
    assert reward_model.score("q", ["a<extra_0>b"]) == pytest.approx(scores[:1], abs=1e-5)
    assert reward_model.score("q", []) == []


def test_a_trace_that_is_too_long_is_marked_and_harms_no_other(reward_model):
    longest, too_long = ["x" * 62], ["x" * 63]
    scores = reward_model.score_all([("q", too_long), ("q", longest)])
    assert scores == [None, reward_model.score("q", longest)]
    with pytest.raises(DlmjaxError, match="context of 64"):
        reward_model.score("q", too_long)


def test_traces_share_their_batchs_padding_by_length(reward_model):
    traces = [("q", ["x" * length]) for length in (8, 63, 28)]
    short, too_long, long = (each.cost for each in reward_model.score_with_costs(traces))
    assert too_long == Cost()
    assert (short.positions, long.positions) == (10, 30)
    assert short.computed_positions + long.computed_positions >= 2 * long.positions
    assert long.computed_positions == pytest.approx(3 * short.computed_positions)
    assert long.seconds == pytest.approx(3 * short.seconds)
    assert short.seconds > 0


def test_each_kind_of_model_refuses_the_others_job(reward_model, small_qwen):
    with pytest.raises(DlmjaxError, match="is a reward model"):
        reward_model.generate([[1]], Autoregressive(length=2))
    with pytest.raises(DlmjaxError, match="not a reward model"):
        small_qwen.score("q", ["a"])
