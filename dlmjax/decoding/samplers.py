"""The settings of the two decoding loops."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, get_args

from dlmjax.decoding.confidences import Confidence, ModelProbability
from dlmjax.decoding.draws import Draw
from dlmjax.decoding.fill_rules import FillRule, LeftmostThen, Quota, Threshold
from dlmjax.decoding.stateful_rules import RevisingRule, StatefulRule
from dlmjax.errors import require, require_choice, require_count, require_type
from dlmjax.kernels.arrays import round_up
from dlmjax.models.config import ModelConfig

CacheKind = Literal["none", "prefix", "dual", "blocks"]
EndCheck = Literal["pass", "end_token", "block"]

# The most passes a block that the host leaves unwatched: they go on after a text has ended.
_MOST_UNWATCHED = 8


class Closer(Protocol):
    """A frozen dataclass that finds an ending which no fixed string describes."""

    @property
    def last_characters(self) -> str:
        """The characters that such a text can end with."""

    def __call__(self, text: str) -> int | None:
        """Returns how much of the text to keep, or None if it has not ended."""


@dataclass(frozen=True)
class Stop:
    """Where a text ends, besides at the model's own end tokens."""

    strings: Sequence[str] = ()
    ids: Sequence[int] = ()
    early: bool = True
    """Whether the work ends there too. The text is the same either way."""
    in_leading_space: bool = True
    """Whether strings also count in the white space that a text begins with."""
    closer: Closer | None = None
    earliest: int = 0
    """No end token is drawn among the first this many."""

    def __post_init__(self) -> None:
        strings = (self.strings,) if isinstance(self.strings, str) else tuple(self.strings)
        require(all(strings), "a stop string must not be empty")
        require(isinstance(self.ids, Iterable), "stop ids must be a list")
        if self.earliest:
            require_count("earliest", self.earliest, 2**30)
        object.__setattr__(self, "strings", strings)
        object.__setattr__(self, "ids", tuple(self.ids))

    def position_in(self, text: str) -> int | None:
        """Returns where the first stop string begins or the closer ends the text, if anywhere."""
        start = 0 if self.in_leading_space else len(text) - len(text.lstrip())
        found = [at for string in self.strings if (at := text.find(string, start)) >= 0]
        closed = self.closer(text) if self.closer else None
        return min(found if closed is None else [*found, closed], default=None)


@dataclass(frozen=True, kw_only=True)
class Pause:
    """Where a rollout waits for `Model.resume`: at the first of these, counted from its last pause.

    Diffusion pauses between passes, so it may write past `tokens` or a string.
    """

    blocks: int | None = None
    tokens: int | None = None
    """Tokens that are final and have no gap before them, as a paused generation's `ids` are."""
    strings: Sequence[str] = ()

    def __post_init__(self) -> None:
        require(isinstance(self.strings, Iterable), "pause strings must be a list")
        strings = (self.strings,) if isinstance(self.strings, str) else tuple(self.strings)
        require(
            all(isinstance(string, str) and string for string in strings),
            "a pause string must be a text that is not empty",
        )
        object.__setattr__(self, "strings", strings)
        for name in ("blocks", "tokens"):
            if (count := getattr(self, name)) is not None:
                require_count(name, count)
        require(self.blocks or self.tokens or strings, "a Pause needs blocks, tokens or strings")


@dataclass(frozen=True, kw_only=True)
class Autoregressive:
    """Writes up to `length` tokens, one a pass, from the left."""

    length: int = 64
    """The most new tokens."""
    draw: Draw = field(default_factory=Draw)
    stop: Stop = field(default_factory=Stop)

    def __post_init__(self) -> None:
        _check_shared_settings(self)

    def fit(self, config: ModelConfig, name: str) -> ModelConfig:
        """Returns the config as this sampler runs it, or refuses another kind of model."""
        _refuse_reward_model(config, name)
        require(config.causal, f"{name} is a diffusion model; this needs an autoregressive one")
        return config


@dataclass(frozen=True, kw_only=True)
class Diffusion:
    """Fills `length` masks, block by block from the left."""

    length: int = 64
    block_length: int | None = None
    """None makes the whole length one block."""
    draw: Draw = field(default_factory=Draw)
    confidence: Confidence = field(default_factory=ModelProbability)
    fill: FillRule | StatefulRule = field(default_factory=lambda: Threshold(0.9))
    cache: CacheKind = "none"
    guidance: float = 0.0
    """The scale of classifier-free guidance, against a canvas whose prompt is masked."""
    defer_end: bool = False
    """Whether end tokens wait until no other token is proposed in the block."""
    stop: Stop = field(default_factory=Stop)
    aligned: bool = False
    """Whether blocks count from the start of the prompt, as LLaDA 2.0's attention does."""
    uneven: bool = False
    """Whether the last block may be short, so that `block_length` need not divide `length`."""
    from_start: bool = False
    """Whether uneven blocks count from the start of the prompt, though attention has no blocks."""
    end_check: EndCheck = "pass"
    """A settled end token stops the work after any pass, after one that wrote an end token or
    finished a block, or only after the block."""
    mask_id: int | None = None
    """For a checkpoint whose files do not name their mask."""

    traced = ("draw", "confidence", "fill")

    def __post_init__(self) -> None:
        _check_shared_settings(self)
        require_count("block_length", self.block)
        require(
            self.aligned or self.uneven or self.length % self.block == 0,
            f"block_length {self.block} must divide length {self.length}",
        )
        require(
            not self.uneven or (self.cache == "none" and not self.aligned),
            "uneven blocks are not aligned, and take no cache",
        )
        require(
            not self.from_start or (self.uneven and self.block_length),
            "from_start needs uneven blocks and a block_length",
        )
        caches = ("none", "blocks") if self.aligned else ("none", "prefix", "dual")
        require_choice("cache", self.cache, caches)
        require_choice("end_check", self.end_check, get_args(EndCheck))
        require(0 <= self.guidance < math.inf, f"guidance must be 0 or more, not {self.guidance}")
        require(self.cache == "none" or not self.guidance, "guidance does not work with a cache")
        for name, part in (("confidence", self.confidence), ("fill", self.fill)):
            # Programs are compiled once for each part, so a later change to one would be ignored.
            is_frozen = getattr(getattr(part, "__dataclass_params__", None), "frozen", False)
            require(
                callable(part) and is_frozen and not isinstance(part, type),
                f"{name} must be an instance of a frozen dataclass with __call__, not {part!r}",
            )
        self._check_stateful_rule()

    def _check_stateful_rule(self) -> None:
        name = type(rule := self.fill).__name__
        require(
            not (isinstance(rule, LeftmostThen) and isinstance(rule.rule, StatefulRule)),
            "LeftmostThen takes no stateful rule; with Dream, use one with no cache",
        )
        require(
            not self.looks_ahead or (self.cache != "dual" and not self.aligned),
            f"{name} reads the next block's logits, which the dual cache and aligned blocks lack",
        )
        if isinstance(rule, RevisingRule):
            require_count(f"{name}'s max_passes", rule.max_passes(self.block), 2**24)

    @property
    def looks_ahead(self) -> bool:
        """Whether a pass predicts the next block too."""
        return isinstance(self.fill, StatefulRule) and self.fill.looks_ahead

    @property
    def block(self) -> int:
        """The positions in a block."""
        return self.length if self.block_length is None else self.block_length

    @property
    def counts_from_start(self) -> bool:
        """Whether the first block may hold the end of the prompt."""
        return self.aligned or self.from_start

    @property
    def span(self) -> int:
        """The most positions in a rollout's blocks."""
        return round_up(self.length, self.block) + self.block * self.counts_from_start

    @property
    def passes_per_block(self) -> int | None:
        """A block's passes, if they are known and few: the host can then plan ahead."""
        passes = min(self.fill.steps, self.block) if type(self.fill) is Quota else None
        return passes if passes and passes <= _MOST_UNWATCHED else None

    def origin(self, prompt_length: Any) -> Any:
        """Returns where the first block starts."""
        return (
            prompt_length - prompt_length % self.block if self.counts_from_start else prompt_length
        )

    def end(self, prompt_length: Any) -> Any:
        """Returns where the last block ends."""
        end = prompt_length + self.length
        return end + -end % self.block if self.aligned else end

    def fit(self, config: ModelConfig, name: str) -> ModelConfig:
        """Returns the config as this sampler runs it, or refuses another kind of model."""
        _refuse_reward_model(config, name)
        require(not config.causal, f"{name} is an autoregressive model; this needs a diffusion one")
        require(
            not config.shifted or self.cache == "none" or isinstance(self.fill, LeftmostThen),
            f"{name} predicts each position from the one before, so with a cache its fill rule "
            "must be wrapped in LeftmostThen, as in the fastdllm_dream_cached preset",
        )
        require(
            self.aligned == bool(config.attention_block),
            f"{name} {'does not attend' if self.aligned else 'attends'} block by block, so its "
            f"sampler must have aligned={not self.aligned}; llada2 and sdar are aligned",
        )
        mask_id = config.mask_id if self.mask_id is None else self.mask_id
        require(
            mask_id in range(config.vocab_size),
            f"{name} needs the id of its mask, from a tokenizer or as the sampler's mask_id",
        )
        return replace(
            config, mask_id=mask_id, attention_block=self.block if self.aligned else None
        )


Sampler = Autoregressive | Diffusion


def _check_shared_settings(sampler: Sampler) -> None:
    require_count("length", sampler.length)
    require_type("draw", sampler.draw, Draw)
    require_type("stop", sampler.stop, Stop)


def _refuse_reward_model(config: ModelConfig, name: str) -> None:
    require(not config.scores_steps, f"{name} is a reward model: it scores text and writes none")
