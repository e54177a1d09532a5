"""The workloads. Random weights have no real confidences, so each fixes its number of passes."""

from dataclasses import dataclass, replace

from dlmjax.decoding import presets
from dlmjax.decoding.draws import Draw
from dlmjax.decoding.fill_rules import Quota
from dlmjax.decoding.samplers import Autoregressive, Sampler
from dlmjax.models.config import ModelConfig

QWEN_7B = ModelConfig(
    vocab_size=152_064,
    width=3584,
    layers=28,
    heads=28,
    kv_heads=4,
    head_width=128,
    mlp_width=18_944,
    context=131_072,
    rope_theta=1e6,
    norm_eps=1e-6,
    qkv_bias=True,
)
DREAM_7B = replace(QWEN_7B, mask_id=151_666, shifted=True)
LLADA_8B = ModelConfig(
    vocab_size=126_464,
    width=4096,
    layers=32,
    heads=32,
    kv_heads=32,
    head_width=128,
    mlp_width=12_288,
    context=4096,
    rope_theta=5e5,
    norm_eps=1e-5,
    mask_id=126_336,
)


@dataclass(frozen=True)
class Call:
    config: ModelConfig
    prompt_length: int
    sampler: Sampler | None
    """None scores `samples` traces with a reward model."""
    samples: int = 1

    def shrunk(self) -> "Call":
        """The same work on a toy model, for a CPU."""
        toy = replace(
            self.config,
            vocab_size=512,
            width=64,
            layers=2,
            heads=2,
            kv_heads=1,
            head_width=32,
            mlp_width=128,
            mask_id=None if self.config.causal else 511,
        )
        return replace(self, config=toy)


_EXPLORE = replace(presets.stitching(length=512, block_length=32, temperature=0.8), fill=Quota(6))

_PREFIX = Call(LLADA_8B, 160, _EXPLORE, samples=4)
_DUAL = Call(LLADA_8B, 160, replace(_EXPLORE, cache="dual"), samples=4)
_SCORE = Call(replace(QWEN_7B, scores_steps=True), 450, None, samples=4)
_SOLVE = Call(QWEN_7B, 1500, Autoregressive(length=12))

Workload = tuple[Call, ...]
"""Calls made in turn, with all their models in memory."""

WORKLOADS: dict[str, Workload] = {
    "explore-prefix": (_PREFIX,),
    "explore-dual": (_DUAL,),
    "stitch": (_DUAL, _SCORE, _SOLVE),
    "stitch-prefix": (_PREFIX, _SCORE, _SOLVE),
    "greedy": (Call(QWEN_7B, 1024, Autoregressive(length=64)),),
    "best-of-35": (Call(QWEN_7B, 1024, Autoregressive(length=64, draw=Draw(1.2, 0.95)), 35),),
    "dream": (Call(DREAM_7B, 1024, presets.dream(length=64, steps=64, top_k=50)),),
}
