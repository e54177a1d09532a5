"""How each small model is made."""

from dataclasses import dataclass, replace

from dlmjax.checkpoints.families import DREAM, LLADA, QWEN2, QWEN2_PRM, Family
from dlmjax.models.config import ModelConfig
from dlmjax.training import alphabet, examples, flawed_traces
from dlmjax.training.corpus import Stream

CANVAS = 64
"""The most positions after a prompt, in training as in the experiments."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A small model's shape, data and schedule."""

    family: Family
    config: ModelConfig
    tasks: tuple[str, ...]
    streams: tuple[Stream, ...]
    steps: int
    learning_rate: float = 3e-3
    start_from: str | None = None
    """The recipe whose weights this one starts from."""


_SHORT_ANSWERS = Stream(width=56, rows=512, mixture=((examples.countdown_answers, 1.0),))
_LONG_ANSWERS = Stream(
    width=96,
    rows=192,
    mixture=(
        (examples.countdown_answers, 0.3),
        (examples.countdown_traces, 0.5),
        (examples.sudoku_answers, 0.2),
    ),
)
_TRACES = Stream(width=96, rows=384, mixture=((examples.countdown_traces, 1.0),))
_SOLVING = Stream(
    width=424,
    rows=48,
    mixture=(
        (flawed_traces.answers_from_evidence, 0.8),
        (flawed_traces.answers_without_evidence, 0.2),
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

_BASE = Recipe(
    family=QWEN2,
    config=_CAUSAL,
    tasks=("countdown", "mini_sudoku", "countdown4"),
    streams=(_SHORT_ANSWERS, _LONG_ANSWERS),
    steps=11_000,
)

RECIPES = {
    "small-base": _BASE,
    "small-qwen": replace(
        _BASE,
        streams=(_SHORT_ANSWERS, _LONG_ANSWERS, _SOLVING),
        steps=4_000,
        learning_rate=1.5e-3,
        start_from="small-base",
    ),
    "small-dream": replace(
        _BASE,
        family=DREAM,
        config=replace(_CAUSAL, mask_id=alphabet.MASK_ID, shifted=True),
        start_from="small-base",
    ),
    "small-llada": Recipe(
        family=LLADA,
        config=replace(_CAUSAL, mask_id=alphabet.MASK_ID, qkv_bias=False),
        tasks=("countdown4",),
        streams=(_TRACES,),
        steps=7_000,
    ),
    "small-draft": Recipe(
        family=QWEN2,
        config=replace(_CAUSAL, width=128, layers=2, heads=4, kv_heads=4, mlp_width=256),
        tasks=("countdown4",),
        streams=(_TRACES,),
        steps=6_000,
    ),
    "small-prm": Recipe(
        family=QWEN2_PRM,
        config=replace(_CAUSAL, scores_steps=True),
        tasks=("countdown4",),
        streams=(_TRACES._replace(mixture=((flawed_traces.labelled_traces, 1.0),)),),
        steps=6_000,
        learning_rate=1.5e-3,
        start_from="small-base",
    ),
}
