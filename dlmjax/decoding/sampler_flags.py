"""Makes a family's own sampler from the few settings that the command line has."""

from dataclasses import dataclass, replace
from typing import Any, Self

from dlmjax.decoding import presets
from dlmjax.decoding.draws import Draw
from dlmjax.decoding.fill_rules import EntropyBounded, Factor, FillRule, LeftmostThen
from dlmjax.decoding.samplers import Autoregressive, Diffusion, Sampler, Stop
from dlmjax.decoding.stateful_rules import StatefulRule
from dlmjax.errors import require
from dlmjax.models.config import ModelConfig

# Each of these flags chooses a fill rule, which reads the flags listed beside it too.
_RULES = {
    "factor": (),
    "entropy_bound": (),
    "kl_threshold": ("threshold", "steps", "history_length"),
    "editing_threshold": ("threshold", "max_post_steps"),
}
_RULE_FLAGS = ("threshold", "steps", *_RULES, "history_length", "max_post_steps")
_DIFFUSION_FLAGS = (*_RULE_FLAGS, "block_length", "cache")


@dataclass(frozen=True, kw_only=True)
class SamplerFlags:
    """The sampler flags. None stands for the default."""

    length: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    threshold: float | None = None
    steps: int | None = None
    block_length: int | None = None
    cache: str | None = None
    factor: float | None = None
    """Chooses Fast-dLLM's factor rule."""
    entropy_bound: float | None = None
    """Chooses the entropy-bounded rule."""
    kl_threshold: float | None = None
    """Chooses KLASS."""
    history_length: int | None = None
    editing_threshold: float | None = None
    """Chooses LLaDA 2.1's editing."""
    max_post_steps: int | None = None

    @property
    def rule(self) -> str | None:
        """The flag that chooses a fill rule other than a threshold or a schedule, if any."""
        return next(iter(self.given(*_RULES)), None)

    def given(self, *names: str) -> dict[str, Any]:
        """Returns those of these flags that are set."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def for_model(self, name: str) -> Self:
        """Makes editing the default rule for LLaDA 2.1, which only its name tells from 2.0."""
        if "llada2.1" not in name.lower() or self.rule or self.steps is not None:
            return self
        return replace(self, editing_threshold=presets.EDITING_THRESHOLD)

    def check(self, config: ModelConfig) -> None:
        """Refuses a flag that this model or the chosen rule would ignore."""
        if config.causal:
            flags = " and ".join(f"--{name}" for name in self.given(*_DIFFUSION_FLAGS))
            require(not flags, f"{flags}: only for diffusion models")
        elif self.rule:
            for name in self.given(*_RULE_FLAGS):
                is_read = name == self.rule or name in _RULES[self.rule]
                require(is_read, f"give --{self.rule} or --{name}, not both")
        else:
            require(self.history_length is None, "--history_length needs --kl_threshold")
            require(self.max_post_steps is None, "--max_post_steps needs --editing_threshold")
            require(
                config.attention_block or self.steps is None or self.threshold is None,
                "give --steps or --threshold, not both",
            )
            if config.shifted and self.threshold is None:
                flag = next(iter(self.given("cache", "block_length")), None)
                require(
                    flag is None,
                    f"Dream's --{flag} needs --threshold or another rule; try with --threshold=0.9",
                )

    def build(self, config: ModelConfig) -> Sampler:
        """Returns the sampler, ending with its text. By default it is greedy, in one block.

        LLaDA 2.0 and SDAR have their own blocks and exact cache by default.
        """
        self.check(config)
        draw = Draw(**self.given("temperature", "top_p", "top_k"), top_k_first=not config.shifted)
        if not draw.temperature and (config.causal or config.attention_block):
            draw = Draw()
        if config.causal:
            return Autoregressive(**self.given("length"), draw=draw)
        sampler = replace(self._family_sampler(config), draw=draw, stop=Stop())
        if self.rule is None:
            return sampler
        rule = self._rule(sampler)
        if config.shifted and sampler.cache != "none":
            require(not isinstance(rule, StatefulRule), f"Dream takes --{self.rule} with no cache")
            rule = LeftmostThen(rule)  # type: ignore[arg-type]
        return replace(sampler, fill=rule)

    def _family_sampler(self, config: ModelConfig) -> Diffusion:
        length = Diffusion.length if self.length is None else self.length
        given = self.given("block_length", "cache", *(() if self.rule else ("threshold", "steps")))
        if config.attention_block:
            block = given.setdefault("block_length", config.attention_block)
            return presets.block_causal_preset(config)(length=length, **{"steps": block} | given)
        is_plain = not self.rule and self.threshold is None and self.cache in (None, "none")
        if config.own_sampler == "mdlm" and is_plain:
            return presets.mdlm(length=length, **self.given("block_length", "steps"))
        blocks: dict[str, Any] = {"length": length, "block_length": length, "cache": "none"} | given
        if not config.shifted:
            blocks.setdefault("threshold", None)
            return presets.fastdllm_llada(**blocks)
        if self.rule or self.threshold is not None:
            return presets.fastdllm_dream_cached(**blocks)
        return presets.dream(length=length, steps=self.steps)

    def _rule(self, sampler: Diffusion) -> FillRule | StatefulRule:
        if self.factor is not None:
            return Factor(self.factor)
        if self.entropy_bound is not None:
            return EntropyBounded(self.entropy_bound)
        preset = presets.llada21 if self.kl_threshold is None else presets.klass
        given = self.given(*_RULE_FLAGS)
        return preset(length=sampler.length, block_length=sampler.block, **given).fill
