"""The backbone, with the sampler and the defaults that suit its family."""

from dataclasses import replace

from dlmjax.decoding import presets
from dlmjax.decoding.samplers import Autoregressive, Sampler, Stop
from dlmjax.errors import require
from dlmjax.protocols.stitching.roles import OTHER_DRAW, SMALL_LENGTH, Role
from dlmjax.settings import Stitch
from dlmjax.tasks.questions import Question

# Threshold and temperature from the authors' code. They suit LLaDA, which reads confidence before
# temperature; other backbones get our own draw.
_LLADA_SETTINGS = {"gsm8k": (0.7, 1.7), "math500": (0.7, 0.8), "minerva_math": (0.7, 0.8)}
_LLADA_OTHERWISE = (0.9, 0.7)
# Ours, from the validation problems: stitching is as accurate as at 0.7, in far fewer steps.
SMALL_LLADA = (0.5, 1.7)
_LLADA2_THRESHOLD = 0.95
_SINGLE_THRESHOLD = 0.9
_LENGTH = 512


class Explorer(Role):
    def __init__(self, settings: Stitch) -> None:
        super().__init__(settings.backbone, settings)
        self.settings = settings = self._with_defaults(settings)
        self.sampler = self._sampler(settings)
        self.sampler.fit(self.config, settings.backbone)
        careful = None if settings.threshold is None else max(settings.threshold, _SINGLE_THRESHOLD)
        self.single_sampler = self._sampler(replace(settings, threshold=careful))

    def single_prompt(self, question: Question) -> list[int]:
        """A plan cannot be graded, so on its own the backbone writes the program."""
        return (self.prompter.alone if self.style == "plan" else self.prompter.explore)(question)

    def _with_defaults(self, settings: Stitch) -> Stitch:
        config, threshold, cache = self.config, None, None
        temperature = OTHER_DRAW.temperature
        if config.causal:
            is_unset = settings.threshold is None and not settings.cache
            require(is_unset, "--threshold and --cache are only for diffusion backbones")
        elif config.attention_block:
            threshold, cache = _LLADA2_THRESHOLD, "blocks"
        elif not config.shifted:
            published = _LLADA_SETTINGS.get(str(settings.task), _LLADA_OTHERWISE)
            (threshold, temperature), cache = SMALL_LLADA if self.is_small else published, "prefix"
        elif settings.threshold is None:
            require(not settings.cache, "Dream's --cache needs --threshold")
        else:
            cache = "prefix"
        return replace(
            settings,
            length=settings.length or (SMALL_LENGTH if self.is_small else _LENGTH),
            temperature=temperature if settings.temperature is None else settings.temperature,
            threshold=threshold if settings.threshold is None else settings.threshold,
            cache=settings.cache or cache,
        )

    def _sampler(self, settings: Stitch) -> Sampler:
        given = {name: getattr(settings, name) for name in ("length", "temperature")}
        blocks = {name: getattr(settings, name) for name in ("block_length", "threshold", "cache")}
        sampler: Sampler
        if self.config.causal:
            draw = replace(OTHER_DRAW, temperature=given["temperature"])
            sampler = Autoregressive(length=given["length"], draw=draw)
        elif self.config.attention_block:
            steps = settings.block_length
            sampler = presets.llada2(**given, **blocks, steps=steps, top_p=OTHER_DRAW.top_p)
        elif not self.config.shifted:
            sampler = presets.stitching(**given, **blocks)
        elif settings.threshold is None:
            sampler = presets.dream(**given, top_p=OTHER_DRAW.top_p)
        else:
            sampler = presets.fastdllm_dream_cached(**given, **blocks, top_p=OTHER_DRAW.top_p)
        return replace(sampler, stop=Stop(early=not settings.whole_canvas))
