"""Times transformers' `generate` on random weights."""

import statistics
import time
from typing import Any

import torch
import transformers

from dlmjax.decoding.samplers import Sampler
from dlmjax.files import Json

# One call compiles, and the next records its CUDA graphs.
_WARM_UPS = 2


def median_seconds(
    hub: Json, prompt_length: int, sampler: Sampler, samples: int, dtype: str, repeats: int
) -> float:
    """Returns the median time of `generate` for the config.json in `hub`, in its faster mode.

    One has the default cache, and the other a static one, which transformers compiles on a GPU.
    """
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        config = transformers.AutoConfig.for_model(**hub, eos_token_id=None, bos_token_id=None)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))

    def median(cache: str) -> float:
        call = model.eval(), prompt_length, sampler, samples, cache
        return statistics.median([_seconds(*call) for _ in range(_WARM_UPS + repeats)][_WARM_UPS:])

    return min(map(median, ("dynamic", "static")))


def _seconds(model: Any, prompt_length: int, sampler: Sampler, samples: int, cache: str) -> float:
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
        cache_implementation=cache,
        **drawing if draw.temperature else {},
    ).cpu()
    return time.perf_counter() - started
