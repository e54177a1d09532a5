"""How each small model is made."""

from dataclasses import dataclass, replace

from dlmjax.checkpoints.families import DREAM, LLADA, QWEN2, QWEN2_PRM, Family
from dlmjax.models.config import ModelConfig
from dlmjax.tasks.wording import SMALL_LENGTHS
from dlmjax.training import alphabet, examples
from dlmjax.training.corpus import Explored, Generated
from dlmjax.training.worked_tasks import COUNTDOWN4, LINKED_SUMS


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A small model's shape, data and schedule."""

    family: Family
    config: ModelConfig
    tasks: tuple[str, ...]
    generated: tuple[Generated, ...] = ()
    explored: tuple[Explored, ...] = ()
    """A reward model learns their steps' labels, and a solver to answer from them."""
    steps: int
    learning_rate: float = 3e-3
    start_from: str | None = None
    """The recipe whose weights this one starts from."""
    explorer: str = "small-llada"
    """The model that draws the rollouts."""
    prm: str = "small-prm"
    """The model that scores them for a solver."""


_SHORT_ANSWERS = Generated(width=56, rows=512, mixture=((examples.countdown_answers, 1.0),))
_LONG_ANSWERS = Generated(
    width=96,
    rows=192,
    mixture=(
        (examples.countdown_answers, 0.3),
        (COUNTDOWN4.traces, 0.5),
        (examples.sudoku_answers, 0.2),
    ),
)
_COUNTDOWNS = Generated(width=96, rows=384, mixture=((COUNTDOWN4.traces, 1.0),))
_SUMS = Generated(
    width=144, rows=32, canvas=SMALL_LENGTHS["linked_sums"], mixture=((LINKED_SUMS.traces, 1.0),)
)
# Diffusion needs more examples, and room for canvases that are longer than usual.
_SUMS_FOR_DIFFUSION = replace(_SUMS, width=176, rows=64)
_BARE_ANSWERS = Generated(
    width=72, rows=32, mixture=((COUNTDOWN4.bare_answers, 0.5), (LINKED_SUMS.bare_answers, 0.5))
)
# Their answers are a few tokens, which would otherwise be lost among the other streams'.
_SOLVING = (
    Explored(width=424, rows=24, weight=2, task=COUNTDOWN4, problems=16_384, samples=4),
    Explored(width=704, rows=32, weight=8, task=LINKED_SUMS, problems=20_480, samples=4),
)

_CAUSAL = ModelConfig(
    vocab_size=alphabet.VOCAB_SIZE,
    width=192,
    layers=6,
    heads=3,
    kv_heads=3,
    head_width=64,
    mlp_width=512,
    context=768,
    rope_theta=1000.0,
    norm_eps=1e-6,
    qkv_bias=True,
)
_WORKED = ("countdown4", "linked_sums")

_BASE = Recipe(
    family=QWEN2,
    config=_CAUSAL,
    tasks=("countdown", "mini_sudoku", *_WORKED),
    generated=(_SHORT_ANSWERS, _LONG_ANSWERS, _SUMS),
    steps=12_000,
)

RECIPES = {
    "small-base": _BASE,
    "small-qwen": replace(
        _BASE,
        generated=(*_BASE.generated, _BARE_ANSWERS),
        explored=_SOLVING,
        steps=5_000,
        learning_rate=2e-3,
        start_from="small-base",
    ),
    "small-dream": replace(
        _BASE,
        family=DREAM,
        config=replace(_CAUSAL, mask_id=alphabet.MASK_ID, shifted=True),
        generated=(_SHORT_ANSWERS, _LONG_ANSWERS, _SUMS_FOR_DIFFUSION),
        start_from="small-base",
    ),
    "small-llada": Recipe(
        family=LLADA,
        config=replace(_CAUSAL, mask_id=alphabet.MASK_ID, qkv_bias=False),
        tasks=_WORKED,
        generated=(_COUNTDOWNS, _SUMS_FOR_DIFFUSION),
        steps=20_000,
    ),
    "small-draft": Recipe(
        family=QWEN2,
        config=replace(_CAUSAL, width=128, layers=2, heads=2, kv_heads=2, mlp_width=256),
        tasks=_WORKED,
        generated=(_COUNTDOWNS, replace(_SUMS, rows=64)),
        steps=16_000,
    ),
    "small-prm": Recipe(
        family=QWEN2_PRM,
        config=replace(_CAUSAL, scores_steps=True),
        tasks=_WORKED,
        explored=(
            Explored(width=96, rows=192, task=COUNTDOWN4, problems=61_440, samples=2),
            Explored(width=152, rows=128, task=LINKED_SUMS, problems=51_200, samples=2),
        ),
        steps=3_000,
        learning_rate=1.5e-3,
        start_from="small-base",
    ),
}
