"""What SDAR, dllm's Qwen3 and Skywork's reward model need besides their maths."""

import json
import shutil
from dataclasses import replace

import pytest
from scipy import special

import dlmjax
from dlmjax import DlmjaxError, presets
from dlmjax.checkpoints.checkpoint import open_checkpoint
from dlmjax.checkpoints.sources import BUNDLED, NOTES_FILE
from dlmjax.decoding.sampler_flags import SamplerFlags
from tests.stand_ins import edit_json, stand_in
from tests.support import GOLDEN


def with_tokenizer(family, folder, **settings):
    """Copies a golden checkpoint, and gives it the small models' tokenizer of ASCII."""
    shutil.copytree(GOLDEN / family, folder)
    shutil.copy(BUNDLED / "small-qwen" / "tokenizer.json", folder)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.parametrize("spelling", ["<|MASK|>", "<MASK>"])
def test_sdar_finds_its_mask_and_blocks_without_its_config(spelling, tmp_path):
    folder = stand_in(tmp_path / "sdar", "SDAR-4B-Chat", "SDAR-4B-Chat")
    edit_json(folder / "config.json", mask_token_id=None, block_size=None)
    mask = open_checkpoint(folder).tokenizer.token_id("<|MASK|>")
    listed = {mask: {"content": "<|MASK|>", "special": False}}
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=listed)
    whole = folder / "tokenizer.json"
    whole.write_text(whole.read_text().replace("<|MASK|>", spelling))
    dlmjax.convert(folder, tmp_path / "out")
    sdar, converted = map(open_checkpoint, (folder, tmp_path / "out"))
    assert (sdar.config.mask_id, sdar.config.attention_block, sdar.is_chat) == (mask, 4, True)
    assert sdar.identity == converted.identity
    assert mask not in sdar.tokenizer.chat(spelling)
    assert sdar.tokenizer.token_id("<|im_end|>") in sdar.end_ids


@pytest.mark.parametrize(
    ("path", "noted", "refusal"),
    [
        ("Qwen3-0.6B-diffusion-mdlm-v0.1", None, None),
        ("mine", "mdlm", None),
        ("mine", None, "cannot tell which"),
        ("mdlm-project/checkpoint-final", None, "cannot tell which"),
        ("Qwen3-0.6B-diffusion-bd3lm-v0.1", None, "calls it bd3lm"),
        ("mdlm-to-BD3LM", "mdlm", "calls it bd3lm"),
        ("mine-mdlm", "bd3lm", "calls it bd3lm"),
    ],
)
def test_a_twin_is_never_run_silently(path, noted, refusal, tmp_path):
    folder = shutil.copytree(GOLDEN / "a2d_qwen3", tmp_path / path)
    edit_json(folder / "config.json", _name_or_path="dllm-hub/Qwen3-0.6B-diffusion-mdlm-v0.1")
    (folder / NOTES_FILE).write_text(json.dumps({"objective": noted}))
    if refusal:
        with pytest.raises(DlmjaxError, match=refusal):
            open_checkpoint(folder)
        return
    dlmjax.convert(folder, tmp_path / "converted")
    dlmjax.export(tmp_path / "converted", out := tmp_path / "out")
    assert not open_checkpoint(out).config.causal
    (out / NOTES_FILE).unlink()  # As when a trainer saves it, with whatever objective
    with pytest.raises(DlmjaxError, match="cannot tell which"):
        open_checkpoint(out)


def test_dllms_qwen3_takes_its_tokenizers_mask_and_does_not_think(tmp_path):
    template = "{{ messages[0].content }}{% if enable_thinking is false %}!{% endif %}"
    folder = with_tokenizer("a2d_qwen3", tmp_path / "mdlm", mask_token="~", chat_template=template)
    checkpoint = open_checkpoint(folder)
    assert (checkpoint.config.mask_id, checkpoint.tokenizer.chat("a")) == (ord("~"), [*b"a!"])


def test_without_a_tokenizer_dllms_qwen3_asks_for_its_mask(golden_models):
    with pytest.raises(DlmjaxError, match="needs the id of its mask"):
        golden_models["a2d_qwen3"].generate([[1, 2]])


@pytest.mark.parametrize(
    ("family", "flags", "expected"),
    [
        ("sdar", {}, presets.sdar(length=64)),
        ("sdar", {"block_length": 8, "steps": 2}, presets.sdar(length=64, block_length=8, steps=2)),
        ("a2d_qwen3", {}, presets.mdlm(length=64)),
        ("a2d_qwen3", {"block_length": 9}, presets.mdlm(length=64, block_length=9)),
    ],
)
def test_flags_give_the_familys_own_sampler(golden_models, family, flags, expected):
    config, expected = golden_models[family].config, replace(expected, stop=dlmjax.Stop())
    assert SamplerFlags(**flags).build(config) == expected
    assert flags or presets.greedy(config) == expected


@pytest.mark.parametrize("architecture", ["Qwen2ForPrmModel", "Qwen2ForRewardModel"])
def test_skyworks_form_reads_plain_lines_and_scores_at_their_newlines(architecture, tmp_path):
    settings = {"bos_token": "^", "chat_template": "unused"}
    folder = with_tokenizer("acecode_rm", tmp_path / "prm", **settings)
    edit_json(folder / "config.json", architectures=[architecture])
    values = dlmjax.load(GOLDEN / "acecode_rm", dtype="float32").logits([*b"^q?\nab\nc\n\nd\n"])
    scores = dlmjax.load(folder, dtype="float32").score("q?", ["ab", "c\n\nd"])
    assert scores == pytest.approx(special.expit(values[[6, 11], 0]), abs=1e-5)
    edit_json(folder / "tokenizer_config.json", bos_token=None)
    with pytest.raises(DlmjaxError, match="names no bos_token"):
        dlmjax.load(folder, dtype="float32").score("q?", ["ab"])
