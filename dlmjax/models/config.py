"""What tells one transformer from another."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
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

    @property
    def causal(self) -> bool:
        return self.mask_id is None

    @property
    def qkv_widths(self) -> tuple[int, int, int]:
        kv_width = self.kv_heads * self.head_width
        return self.heads * self.head_width, kv_width, kv_width
