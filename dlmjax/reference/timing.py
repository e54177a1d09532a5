"""Times transformers' `generate` on random weights."""

import functools
import statistics
import time
from typing import Any, NamedTuple

import torch
import transformers

from dlmjax.files import Json


class Generate(NamedTuple):
    prompt_length: int
    length: int
    samples: int
    temperature: float
    top_p: float


def median_seconds(hub: Json, calls: list[Generate], dtype: str, repeats: int) -> list[float]:
    """`hub` is the content of a config.json."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with torch.device(device):
        config = transformers.AutoConfig.for_model(**hub, eos_token_id=None, bos_token_id=None)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))
    timed = functools.partial(_seconds, model.eval())
    return [statistics.median([timed(call) for _ in range(1 + repeats)][1:]) for call in calls]


def _seconds(model: Any, call: Generate) -> float:
    prompt = torch.randint(model.config.vocab_size // 2, (1, call.prompt_length)).to(model.device)
    drawing = {"do_sample": True, "temperature": call.temperature, "top_p": call.top_p, "top_k": 0}
    started = time.perf_counter()
    model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=call.length,
        num_return_sequences=call.samples,
        pad_token_id=0,
        **drawing if call.temperature else {},
    ).cpu()
    return time.perf_counter() - started
