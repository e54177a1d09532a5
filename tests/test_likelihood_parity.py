"""Likelihoods of texts against transformers on PyTorch."""

import pytest
import torch
import transformers

import dlmjax
from tests.support import SMOLLM


def test_smollm2_scores_the_whole_texts_tokens_as_transformers_does():
    reference = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    text = "The capital of France is Paris, naturally."
    ids = torch.tensor(tokenizer.encode(text))
    with torch.no_grad():
        logits = reference(ids[None, :-1]).logits[0]
    expected = logits.log_softmax(-1)[range(len(logits)), ids[1:]][4:].sum().item()
    assert tokenizer.decode(ids[5:]) == " Paris, naturally."

    # Wherever " Paris" is cut, it is one token, and the continuation's.
    cuts = [text.index(" Paris") + offset for offset in (0, 1, 4)]
    model = dlmjax.load(SMOLLM, dtype="float32")
    values = model.log_likelihood([(text[:cut], text[cut:]) for cut in cuts])
    assert values == pytest.approx([expected] * 3, abs=1e-3)
