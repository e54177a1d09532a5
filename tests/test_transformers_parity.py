"""Parity with transformers on PyTorch."""

import copy

import numpy as np
import pytest
import torch
import transformers
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

import dlmjax
from dlmjax.checkpoints.families import LLAMA
from dlmjax.checkpoints.hub_config import format_config, parse_config
from dlmjax.models.rope import rope_frequencies
from tests.support import SMOLLM, mixed_prompts

ORIGINAL = "original_max_position_embeddings"
TURNS = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, ORIGINAL: 64, **TURNS}
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 512}


def greedy_tokens(reference, ids, count):
    settings = transformers.GenerationConfig(max_new_tokens=count, do_sample=False, pad_token_id=0)
    reference.generation_config = settings
    prompt = torch.tensor([ids])
    output = reference.generate(prompt, settings, attention_mask=torch.ones_like(prompt))
    return output[0, len(ids) :].tolist()


def test_converted_smollm2_gives_the_same_64_greedy_tokens(tmp_path):
    receipt = dlmjax.convert(SMOLLM, tmp_path / "smol")
    assert len(receipt["revision"]) == 40
    assert receipt["parameters"] == 134_515_008
    model = dlmjax.load(tmp_path / "smol", dtype="float32")
    reference = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)

    turn = [{"role": "user", "content": "Explain, at length, why the sky is blue."}]
    chat = tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]
    assert model.tokenizer.chat(turn) == chat
    text = "In 1905, Einstein wrote four papers. Naïve readers\n\n  wondered"
    sampler = dlmjax.Autoregressive(length=64, stop=dlmjax.Stop(early=False))
    results = model.generate([chat, text], sampler)
    for ids, [generation] in zip([chat, tokenizer.encode(text)], results, strict=True):
        assert len(generation.ids) == 64
        assert generation.ids == greedy_tokens(reference, ids, 64)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Qwen2", {}),
        ("Qwen2", {"tie_word_embeddings": True}),
        ("Llama", {"head_dim": 16}),
        ("Qwen3", {"head_dim": 16, "tie_word_embeddings": True}),
        ("Qwen3", {"head_dim": 8}),
        ("Phi3", {"pad_token_id": None}),
        ("Llama", {"head_dim": 16, "rope_parameters": LLAMA3 | {"rope_theta": 777.0}}),
        ("Qwen3", {"head_dim": 16, "rope_parameters": YARN | {"rope_theta": 777.0}}),
    ],
)
def test_a_random_model_gives_the_same_logits_and_tokens(kind, options, tmp_path):
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=97,
        hidden_size=48,
        intermediate_size=80,
        num_hidden_layers=3,
        num_attention_heads=6,
        num_key_value_heads=2,
        eos_token_id=None,
        **{"rope_parameters": {"rope_type": "default", "rope_theta": 777.0}} | options,
    )
    torch.manual_seed(0)
    reference = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in reference.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    reference.save_pretrained(tmp_path / "hub", max_shard_size="40KB")
    dlmjax.convert(tmp_path / "hub", tmp_path / "converted")
    model = dlmjax.load(tmp_path / "converted", dtype="float32")

    [ids] = mixed_prompts([37], 97)
    expected = reference(torch.tensor([ids])).logits[0].detach().numpy()
    np.testing.assert_allclose(model.logits(ids), expected, 0, 1e-4)
    [[generation]] = model.generate([ids], dlmjax.Autoregressive(length=70))
    assert generation.ids == greedy_tokens(reference, ids, 70)


@pytest.mark.parametrize(
    ("scaling", "context"),
    [
        ({"type": "linear", "factor": 2.5}, 32768),
        (LLAMA3 | {ORIGINAL: 8192}, 32768),
        ({"type": "yarn", "factor": 4.0, ORIGINAL: 32768}, 131072),
        ({"rope_type": "yarn", "factor": 2.0}, 65536),
        (YARN | {"factor": None, "beta_fast": 16, "beta_slow": 2, "truncate": False}, 32768),
        (YARN | {"mscale": 0.7, "mscale_all_dim": 1.0}, 32768),
        (YARN | {"attention_factor": 0.9, ORIGINAL: 4}, 32768),
    ],
)
def test_scaled_frequencies_at_a_published_size_in_both_forms_of_config(scaling, context):
    sizes = transformers.LlamaConfig(max_position_embeddings=32768).to_dict()
    del sizes["rope_parameters"]
    old = sizes | {"rope_theta": 5e5, "rope_scaling": scaling}
    reference = transformers.LlamaConfig.from_dict(copy.deepcopy(old))
    config = parse_config(old)
    assert config == parse_config(reference.to_dict()) == parse_config(format_config(config, LLAMA))
    expected, magnitude = ROPE_INIT_FUNCTIONS[config.rope_scaling.kind](reference)
    np.testing.assert_allclose(rope_frequencies(5e5, 128, config.rope_scaling), expected, 2e-6)
    assert (config.rope_scaling.magnitude, config.context) == (pytest.approx(magnitude), context)
