"""Makes a model's sampler from a few settings, with the defaults of its family and the task."""

from dataclasses import dataclass, replace

from dlmjax.decoding.draws import Draw
from dlmjax.decoding.presets import SDAR_THRESHOLD
from dlmjax.decoding.sampler_flags import SamplerFlags
from dlmjax.decoding.samplers import Sampler
from dlmjax.methods.prompts import Prompter
from dlmjax.models.config import ModelConfig

DEFAULT_DRAW = Draw(0.7, top_p=0.95)
SHORT_LENGTH = 64
CANVAS_LENGTH = 512
REASONING_LENGTH = 4096

# Threshold and temperature from the stitching authors' code. They suit LLaDA, which reads
# confidence before temperature; other families get the default draw.
_LLADA_BY_TASK = {"gsm8k": (0.7, 1.7), "math500": (0.7, 0.8), "minerva_math": (0.7, 0.8)}
_LLADA_OTHERWISE = (0.9, 0.7)
_LLADA_TOP_P = 0.9
# Ours. At the authors' low temperatures a small model's rollouts are nearly all the same.
_SMALL_LLADA = (0.5, 2.0)
_LLADA2_THRESHOLD = 0.95
_BLOCK_LENGTH = 32
_CAREFUL_THRESHOLD = 0.9


@dataclass(frozen=True, kw_only=True)
class Sampling(SamplerFlags):
    """The sampler flags, for which None stands for the default of the family and the task."""

    def resolved(self, prompter: Prompter) -> "Sampling":
        """Returns the settings with their defaults, or refuses one that the model would ignore."""
        config, task = prompter.checkpoint.config, prompter.task
        flags = self.for_model(prompter.checkpoint.model_name)
        flags.check(config)
        length = REASONING_LENGTH if config.causal else CANVAS_LENGTH
        defaults = Sampling(
            length=prompter.small_length or (length if task.has_steps else SHORT_LENGTH),
            temperature=DEFAULT_DRAW.temperature,
            top_p=DEFAULT_DRAW.top_p,
        )
        in_blocks = replace(defaults, block_length=_BLOCK_LENGTH, cache="prefix")
        if config.attention_block:
            defaults = replace(defaults, block_length=config.attention_block, cache="blocks")
            if config.own_sampler == "sdar":  # Its authors' script draws with no filter.
                defaults = replace(defaults, threshold=SDAR_THRESHOLD, temperature=1.0, top_p=1.0)
            else:
                defaults = replace(defaults, threshold=_LLADA2_THRESHOLD)
        elif has_no_blocks(config):
            defaults = in_blocks if flags.rule or flags.threshold is not None else defaults
        elif not config.causal:
            threshold, temperature = llada_setting(task.name, is_small=prompter.is_small)
            defaults = replace(in_blocks, temperature=temperature, top_p=_LLADA_TOP_P)
            defaults = replace(defaults, threshold=None if flags.steps else threshold)
        if flags.rule:  # It has its own default threshold, if it reads one.
            defaults = replace(defaults, threshold=None)
        is_exact = config.own_sampler or flags.given("kl_threshold", "editing_threshold")
        if is_exact and defaults.cache == "prefix":
            defaults = replace(defaults, cache="none")  # Their authors use no stale cache.
        return replace(defaults, **flags.given(*vars(flags)))

    def careful(self) -> "Sampling":
        """Raises any threshold to suit a lone rollout, whose errors no other makes up for."""
        if self.threshold is None:
            return self
        return replace(self, threshold=max(self.threshold, _CAREFUL_THRESHOLD))

    def sampler(self, prompter: Prompter) -> Sampler:
        """Returns the family's own sampler, ending with its text."""
        return self.resolved(prompter).build(prompter.checkpoint.config)


def llada_setting(task: str, *, is_small: bool) -> tuple[float, float]:
    """Returns LLaDA's default threshold and temperature for a task."""
    return _SMALL_LLADA if is_small else _LLADA_BY_TASK.get(task, _LLADA_OTHERWISE)


def has_no_blocks(config: ModelConfig) -> bool:
    """Says whether a diffusion model's own sampler is one block, unless a rule is chosen."""
    return config.shifted or config.own_sampler == "mdlm"


def default_sampler(prompter: Prompter, samples: int) -> Sampler:
    """Returns the family's sampler for the task: greedy for one sample, and random for several."""
    return Sampling(temperature=0 if samples == 1 else None).sampler(prompter)
