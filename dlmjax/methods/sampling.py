"""Makes a model's sampler from a few settings, with the defaults of its family and the task."""

from dataclasses import dataclass, replace
from typing import Any

from dlmjax.decoding import presets
from dlmjax.decoding.draws import Draw
from dlmjax.decoding.samplers import Autoregressive, Sampler, Stop
from dlmjax.errors import require
from dlmjax.methods.prompts import Prompter

DEFAULT_DRAW = Draw(0.7, top_p=0.95)
SHORT_LENGTH = 64
CANVAS_LENGTH = 512
REASONING_LENGTH = 4096

# Threshold and temperature from the stitching authors' code. They suit LLaDA, which reads
# confidence before temperature; other families get the default draw.
_LLADA_BY_TASK = {"gsm8k": (0.7, 1.7), "math500": (0.7, 0.8), "minerva_math": (0.7, 0.8)}
_LLADA_OTHERWISE = (0.9, 0.7)
_LLADA_TOP_P = 0.9
# Ours, from the validation problems: stitching is as accurate as at 0.7, in far fewer steps.
SMALL_LLADA = (0.5, 1.7)
_LLADA2_THRESHOLD = 0.95
_BLOCK_LENGTH = 32
_DIFFUSION_ONLY = ("threshold", "steps", "block_length", "cache")


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The sampler flags. None stands for the default."""

    length: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    threshold: float | None = None
    steps: int | None = None
    block_length: int | None = None
    cache: str | None = None

    def resolved(self, prompter: Prompter) -> "Sampling":
        """Returns the settings with their defaults, or refuses one that the model would ignore."""
        config, task = prompter.checkpoint.config, prompter.task
        given = {name: value for name, value in vars(self).items() if value is not None}
        length = REASONING_LENGTH if config.causal else CANVAS_LENGTH
        defaults = Sampling(
            length=SHORT_LENGTH if prompter.is_small or not task.has_steps else length,
            temperature=DEFAULT_DRAW.temperature,
            top_p=DEFAULT_DRAW.top_p,
        )
        in_blocks = replace(defaults, block_length=_BLOCK_LENGTH, cache="prefix")
        if config.causal:
            flags = [f"--{name}" for name in _DIFFUSION_ONLY if name in given]
            require(not flags, f"{' and '.join(flags)}: only for diffusion models")
        elif config.attention_block:
            defaults = replace(in_blocks, threshold=_LLADA2_THRESHOLD, cache="blocks")
        elif self.threshold is not None and self.steps:
            require(False, "give --steps or --threshold, not both")
        elif not config.shifted:
            published = _LLADA_BY_TASK.get(task.name, _LLADA_OTHERWISE)
            threshold, temperature = SMALL_LLADA if prompter.is_small else published
            defaults = replace(in_blocks, temperature=temperature, top_p=_LLADA_TOP_P)
            defaults = replace(defaults, threshold=None if self.steps else threshold)
        elif self.threshold is not None:
            defaults = in_blocks
        else:
            for name in given.keys() & {"cache", "block_length"}:
                require(False, f"Dream's --{name} needs --threshold")
        return replace(defaults, **given)

    def sampler(self, prompter: Prompter) -> Sampler:
        """Returns the family's own sampler, ending with its text."""
        config = prompter.checkpoint.config
        given: Any = self.resolved(prompter)
        draw = Draw(given.temperature, given.top_p, given.top_k, top_k_first=not config.shifted)
        if config.causal:
            return Autoregressive(length=given.length, draw=draw if draw.temperature else Draw())
        names = ("length", "block_length", "threshold", "cache")
        blocks = {name: getattr(given, name) for name in names}
        if config.attention_block:
            sampler = presets.llada2(**blocks, steps=given.steps or given.block_length)
            draw = draw if draw.temperature else Draw()
        elif not config.shifted:
            sampler = presets.fastdllm_llada(**blocks, steps=given.steps)
        elif given.threshold is None:
            sampler = presets.dream(length=given.length, steps=given.steps)
        else:
            sampler = presets.fastdllm_dream_cached(**blocks)
        return replace(sampler, draw=draw, stop=Stop())


def default_sampler(prompter: Prompter, samples: int) -> Sampler:
    """Returns the family's sampler for the task: greedy for one sample, and random for several."""
    return Sampling(temperature=0 if samples == 1 else None).sampler(prompter)
