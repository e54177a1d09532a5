"""How each small model is made."""

from dataclasses import dataclass, replace

from dlmjax.checkpoints.families import DREAM, QWEN2, Family
from dlmjax.models.config import ModelConfig
from dlmjax.training import alphabet, examples
from dlmjax.training.corpus import Stream

CANVAS = 64
"""The most positions after a prompt, in training as in the experiments."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    family: Family
    config: ModelConfig
    start_from: str | None = None
    steps: int = 11_000
    learning_rate: float = 3e-3
    streams: tuple[Stream, ...] = (
        Stream(width=56, rows=512, mixture=((examples.countdown_answers, 1.0),)),
        Stream(
            width=96,
            rows=192,
            mixture=(
                (examples.countdown_answers, 0.3),
                (examples.countdown_traces, 0.5),
                (examples.sudoku_answers, 0.2),
            ),
        ),
    )


_CAUSAL = ModelConfig(
    vocab_size=alphabet.VOCAB_SIZE,
    width=192,
    layers=6,
    heads=6,
    kv_heads=6,
    head_width=32,
    mlp_width=512,
    context=512,
    rope_theta=1000.0,
    norm_eps=1e-6,
    qkv_bias=True,
)

RECIPES = {
    "small-qwen": Recipe(family=QWEN2, config=_CAUSAL),
    "small-dream": Recipe(
        family=DREAM,
        config=replace(_CAUSAL, mask_id=alphabet.MASK_ID, shifted=True),
        start_from="small-qwen",
    ),
}
