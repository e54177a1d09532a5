"""Parity with transformers on PyTorch."""

import numpy as np
import pytest
import torch
import transformers

import dlmjax
from tests.support import SMOLLM, mixed_prompts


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
        rope_parameters={"rope_type": "default", "rope_theta": 777.0},
        eos_token_id=None,
        **options,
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
