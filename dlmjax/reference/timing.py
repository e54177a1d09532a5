"""Times transformers' `generate` on random weights."""

import statistics
import time
from typing import Any

import torch
import transformers

from dlmjax.decoding.samplers import Sampler
from dlmjax.files import Json


def median_seconds(
    hub: Json, prompt_length: int, sampler: Sampler, samples: int, dtype: str, repeats: int
) -> float:
    """Returns the median time of `generate`, after a warm-up, for the config.json in `hub`."""
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        config = transformers.AutoConfig.for_model(**hub, eos_token_id=None, bos_token_id=None)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))
    seconds = [_seconds(model.eval(), prompt_length, sampler, samples) for _ in range(1 + repeats)]
    return statistics.median(seconds[1:])


def _seconds(model: Any, prompt_length: int, sampler: Sampler, samples: int) -> float:
    prompt = torch.randint(model.config.vocab_size // 2, (1, prompt_length)).to(model.device)
    draw = sampler.draw
    drawing = {"do_sample": True, "temperature": draw.temperature, "top_p": draw.top_p, "top_k": 0}
    started = time.perf_counter()
    model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=sampler.length,
        num_return_sequences=samples,
        pad_token_id=0,
        **drawing if draw.temperature else {},
    ).cpu()
    return time.perf_counter() - started
