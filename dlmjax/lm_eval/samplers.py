"""Makes the sampler of a request, from its task's `generation_kwargs` and the user's flags."""

from dataclasses import asdict, fields, replace

from lm_eval.models.utils import normalize_gen_kwargs

from dlmjax.decoding.sampler_flags import SamplerFlags
from dlmjax.decoding.samplers import Sampler, Stop
from dlmjax.errors import require
from dlmjax.files import Json
from dlmjax.models.config import ModelConfig

DEFAULT_LENGTH = 256
"""In tokens, for a task that names none, as under lm-eval's own models."""
FLAG_NAMES = tuple(field.name for field in fields(SamplerFlags))

# Settings of other libraries that tasks give, with the value at which each does nothing.
_NEUTRAL = {"num_beams": 1, "repetition_penalty": 1, "min_p": 0, "presence_penalty": 0}


def sampler_for(
    generation_kwargs: Json, flags: SamplerFlags, config: ModelConfig, model_name: str
) -> Sampler:
    """Returns the task's sampler, in which the flags that are set replace the task's settings."""
    asked: Json = dict(normalize_gen_kwargs(generation_kwargs, DEFAULT_LENGTH))
    stop = Stop([string for string in asked.pop("until") if string])
    asked.setdefault("length", asked.pop("max_gen_toks"))
    if asked.pop("do_sample"):
        asked.setdefault("temperature", 1.0)
    if asked.get("top_k") in (0, -1):  # Other libraries' ways to say none.
        del asked["top_k"]
    own = {name: asked.pop(name) for name in FLAG_NAMES if name in asked}
    unknown = [name for name, value in asked.items() if value not in (None, _NEUTRAL.get(name))]
    require(not unknown, f"dlmjax has no {' or '.join(unknown)}, which generation_kwargs asks for")
    merged = SamplerFlags(**own | flags.given(*asdict(flags)))
    return replace(merged.for_model(model_name).build(config), stop=stop)
