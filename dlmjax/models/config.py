"""What tells one transformer from another."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ExpertsConfig:
    """The sizes and routing of a mixture of experts."""

    count: int
    chosen: int
    groups: int
    chosen_groups: int
    shared: int
    """How many more experts every token goes through."""
    width: int
    scale: float
    first_layer: int
    """The layers before this one have a plain feed-forward."""


@dataclass(frozen=True, kw_only=True)
class RopeScaling:
    """How rotary embeddings are slowed, so that they reach a longer context."""

    kind: str
    """`linear` slows every pair of channels. `llama3` and `yarn` spare the fast ones."""
    factor: float
    original_context: int = 0
    slow_turns: float = 0.0
    """A pair that makes fewer turns in the original context is slowed by the whole factor."""
    fast_turns: float = 0.0
    """One that makes more is not slowed. Those between are blended."""
    magnitude: float = 1.0
    """What YaRN multiplies queries and keys by."""
    truncate: bool = True
    """Whether YaRN's blend begins and ends at whole pairs."""


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A transformer's sizes and traits. It is static: each config has its own programs."""

    vocab_size: int
    width: int
    layers: int
    heads: int
    kv_heads: int
    head_width: int
    mlp_width: int
    context: int
    rope_theta: float
    norm_eps: float
    qkv_bias: bool = False
    tied_head: bool = False
    mask_id: int | None = None
    """Set for a diffusion model, whose positions all attend to each other."""
    shifted: bool = False
    """Whether a diffusion model's output at a position predicts the next one, as Dream's does."""
    scores_steps: bool = False
    """Whether the head gives two logits, for a wrong and a right step, in place of tokens."""
    value_head: bool = False
    """Whether that head gives a single value instead, as AceCodeRM's does."""
    plain_lines: bool = False
    """Whether a reward model reads lines with no chat template, as Skywork's does."""
    qk_norm: bool = False
    rotary_share: float = 1.0
    rope_scaling: RopeScaling | None = None
    attention_block: int | None = None
    """Set where a position sees only its own block and earlier ones, as in LLaDA 2.0."""
    own_sampler: str | None = None
    """A diffusion model's preset, where its maths does not imply that: `sdar` or `mdlm`."""
    experts: ExpertsConfig | None = None
    eight_bits: str | None = None
    """`fp8` or `int8`, if the layers' matrices are held and multiplied so."""

    @property
    def causal(self) -> bool:
        return (self.mask_id, self.attention_block, self.own_sampler) == (None, None, None)

    @property
    def qkv_widths(self) -> tuple[int, int, int]:
        """The output channels of the queries, the keys and the values."""
        kv_width = self.kv_heads * self.head_width
        return self.heads * self.head_width, kv_width, kv_width

    def experts_in(self, layer: int) -> ExpertsConfig | None:
        """Returns a layer's experts, or None if it has a plain feed-forward."""
        return self.experts if self.experts and layer >= self.experts.first_layer else None
