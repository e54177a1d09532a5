"""LoRA adapters: parity with peft, conversion, identity, and what is refused."""

import shutil

import numpy as np
import peft
import pytest
import torch
import transformers

import dlmjax
from dlmjax import DlmjaxError
from dlmjax.checkpoints.checkpoint import open_checkpoint
from dlmjax.checkpoints.sources import BUNDLED
from tests.stand_ins import edit_json, write_adapter
from tests.support import GOLDEN, mixed_prompts

BASE = GOLDEN / "qwen2_prm"
PATTERNS = {"rank_pattern": {"layers.1.mlp.up_proj": 2}, "alpha_pattern": {"v_proj": 3}}
VOCABULARY = ["embed_tokens", "lm_head"]


def perturb(parameters):
    for parameter in parameters:
        parameter.data += 0.2 * torch.randn_like(parameter)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    ("is_tied", "vocab_size", "settings"),
    [
        (False, 97, {"target_modules": "all-linear", "use_rslora": True, **PATTERNS}),
        (False, 97, {"target_modules": ["k_proj", *VOCABULARY], "bias": "all"}),
        (True, 97, {"target_modules": ["q_proj", "lm_head"], "modules_to_save": ["model.norm"]}),
        (True, 97, {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"]}),
        (True, 99, {"target_modules": ["v_proj"], "modules_to_save": VOCABULARY}),
        (True, 99, {"target_modules": ["v_proj", "embed_tokens"]}),
        (True, 99, {"target_modules": ["v_proj"]}),
    ],
)
def test_an_adapter_and_its_conversion_and_export_give_pefts_logits(
    is_tied, vocab_size, settings, tmp_path
):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 97}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = transformers.Qwen2Config(**sizes, **heads, tie_word_embeddings=is_tied)
    base = transformers.Qwen2ForCausalLM(config)
    perturb(base.parameters())
    base.bfloat16().save_pretrained(tmp_path / "base")
    base = transformers.Qwen2ForCausalLM.from_pretrained(tmp_path / "base", dtype=torch.float32)
    base.resize_token_embeddings(vocab_size, mean_resizing=False)
    tuned = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=6, **settings)).eval()
    perturb(each for each in tuned.parameters() if each.requires_grad)
    tuned.save_pretrained(tmp_path / "adapter")

    [ids] = mixed_prompts([37], vocab_size)
    expected = tuned(torch.tensor([ids])).logits[0].detach().numpy()
    dlmjax.convert(tmp_path / "adapter", tmp_path / "converted")
    dlmjax.export(tmp_path / "adapter", tmp_path / "exported")
    names = "adapter", "converted", "base"
    for name in (*names[:2], "exported"):
        logits = dlmjax.load(tmp_path / name, dtype="float32").logits(ids)
        np.testing.assert_allclose(logits, expected, 0, 2e-4)
    adapter, converted, base = (open_checkpoint(tmp_path / name) for name in names)
    assert adapter.identity == converted.identity != base.identity
    assert adapter.fingerprint == converted.fingerprint != base.fingerprint


def test_an_adapter_is_known_by_its_scale_and_by_its_base_wherever_that_is(tmp_path):
    dlmjax.convert(BASE, tmp_path / "converted")
    plain, moved, scaled = (
        open_checkpoint(write_adapter(tmp_path / "adapter", base, lora_alpha=alpha))
        for base, alpha in ((BASE, 8), (tmp_path / "converted", 8), (BASE, 4))
    )
    assert plain.identity == moved.identity != scaled.identity
    weights = [dict(each.read_parts())["layer_0"] for each in (open_checkpoint(BASE), moved)]
    before, after = (each["layers.0.attention_out.weight"].astype("f") for each in weights)
    np.testing.assert_array_equal(after, before + 8)


def test_an_adapters_own_tokenizer_wins_and_ends_its_texts(tmp_path):
    folder = write_adapter(tmp_path / "adapter", BASE)
    assert open_checkpoint(folder).tokenizer is None
    for path in (BUNDLED / "small-qwen").glob("tokenizer*"):
        shutil.copy(path, folder)
    edit_json(folder / "tokenizer_config.json", eos_token="a")
    assert open_checkpoint(folder).end_ids == open_checkpoint(BASE).end_ids | {ord("a")}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_dora": True}, "does not implement use_dora = true; merge it"),
        ({"a_new_variant": {"on": 1}}, "does not implement a_new_variant"),
        ({"init_lora_weights": "pissa"}, 'init_lora_weights = "pissa"'),
        ({"peft_type": "IA3"}, 'peft_type = "IA3"'),
        ({"r": 3}, r"lora_A.weight is \[2, 64\] where the config implies \[3, 64\]"),
        ({"r": 0}, "r must be a whole number"),
        ({"lora_alpha": "8"}, "lora_alpha must be a number"),
        ({"rank_pattern": {"(": 2}}, "cannot read rank_pattern"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"base_model_name_or_path": "/no/such/base"}, "base_model_name_or_path.*/no/such/base"),
        ({"base_model_name_or_path": "."}, "is an adapter too"),
        (
            {"base_model_name_or_path": str(GOLDEN / "llada")},
            "its base .*llada: unexpected tensors.*o_proj.lora_A",
        ),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(write_adapter(tmp_path, BASE, **settings))
    with pytest.raises(DlmjaxError, match=message):
        open_checkpoint(tmp_path)


def test_a_pickled_adapter_is_refused_with_the_way_to_safetensors(tmp_path):
    weights = write_adapter(tmp_path, BASE) / "adapter_model.safetensors"
    weights.rename(weights.with_suffix(".bin"))
    with pytest.raises(DlmjaxError, match=r"save_pretrained.*make safetensors"):
        open_checkpoint(tmp_path)
