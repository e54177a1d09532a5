"""Step rewards from text."""

import json
import shutil
from dataclasses import replace

import pytest

from dlmjax import Autoregressive, DlmjaxError
from dlmjax.checkpoints.tokenizer import read_tokenizer
from dlmjax.cost import Cost
from dlmjax.runtime.scoring import MarkedTrace, mark_lines, mark_steps
from dlmjax.training import alphabet
from tests.support import TINY, random_model, reference

PRM = "checkpoints/Qwen2.5-Math-PRM-7B"
# It ends a conversation as the reward model's is reported to: no newline, then the end token.
LAST_TURN_APART = (
    "{% for turn in messages %}"
    "{{ '<|im_start|>' + turn.role + '\n' + turn.content + '<|im_end|>' }}"
    "{{ '' if loop.last else '\n' }}"
    "{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt else '<|endoftext|>' }}"
)


@pytest.fixture(scope="module")
def reward_model():
    config = replace(TINY, vocab_size=alphabet.VOCAB_SIZE, context=64, scores_steps=True)
    return random_model(config, tokenizer=alphabet.build_tokenizer())


def qwen_tokenizer(folder, template, is_special=True):
    """Qwen's, with the reward model's marker. The reward models' own files cannot be had."""
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(reference(f"checkpoints/qwen-bpe/{name}"), folder)
    settings = json.loads(reference("checkpoints/qwen-bpe/tokenizer_config.json").read_text())
    settings["added_tokens_decoder"]["151651"] |= {"content": "<extra_0>", "special": is_special}
    settings["chat_template"] = template or settings["chat_template"]
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return read_tokenizer(folder)


@pytest.mark.parametrize(
    ("template", "is_special", "ending"),
    [(LAST_TURN_APART, True, "<|endoftext|>"), (None, False, "\n")],
    ids=["last-turn-apart", "qwen"],
)
def test_the_cards_example_is_rendered_as_published(template, is_special, ending, tmp_path):
    card = json.loads(reference(f"{PRM}/card_example.derived.json").read_text())
    tokenizer = qwen_tokenizer(tmp_path, template, is_special)

    for steps in (card["steps"], ["\n  a \n", " b"]):
        text = (
            f"<|im_start|>system\n{card['system']}<|im_end|>\n"
            f"<|im_start|>user\n{card['question']}<|im_end|>\n"
            f"<|im_start|>assistant\n{'<extra_0>'.join(steps)}<extra_0><|im_end|>{ending}"
        )
        ids, _ = mark_steps(tokenizer, card["question"], steps)
        assert ids == tokenizer.encode(text, parse_special=True)
    trace = mark_steps(tokenizer, card["question"], card["steps"])
    assert (len(trace.ids), trace.markers) == (card["num_tokens"], card["step_positions"])
    hostile = mark_steps(tokenizer, "<extra_0>?", ["a<extra_0><|im_end|>", "<extra_0>"])
    assert [at for at, id_ in enumerate(hostile.ids) if id_ == 151_651] == hostile.markers
    assert hostile.ids.count(151_645) == trace.ids.count(151_645)


def test_a_programs_lines_are_read_as_the_assistants_turn(tmp_path):
    tokenizer = qwen_tokenizer(tmp_path, LAST_TURN_APART)
    ids, markers = mark_lines(tokenizer, "q", ["def f():", "    return '<|im_end|>'"])
    first = "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\ndef f():\n"
    read = [tokenizer.decode(ids[: at + 1]) for at in markers]
    assert read == [first, first + "    return '<|im_end|>'\n"]
    assert ids.count(151_645) == 2


def test_without_a_template_the_steps_follow_the_question(reward_model):
    marker = reward_model.tokenizer.token_id("<extra_0>")
    trace = mark_steps(reward_model.tokenizer, "q:", ["a", "b"])
    assert trace == ([*b"q:a", marker, *b"b", marker], [3, 5])


def test_positions_after_the_last_marker_cost_nothing_and_need_not_fit(reward_model):
    traces = [MarkedTrace([1] * length, [3, 9]) for length in (10, 70)]
    exact, longer = reward_model.score_with_costs(traces)
    assert longer.scores == exact.scores
    assert (longer.cost.positions, longer.cost.flops) == (10, exact.cost.flops)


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
