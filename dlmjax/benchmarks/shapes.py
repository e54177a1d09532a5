"""The published models' shapes, and toy ones for a CPU."""

from dataclasses import replace

from dlmjax.models.config import ExpertsConfig, ModelConfig

TOY_PROMPTS = 8
"""The most prompts that a workload gives a toy model."""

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
QWEN3_4B = ModelConfig(
    vocab_size=151_936,
    width=2560,
    layers=36,
    heads=32,
    kv_heads=8,
    head_width=128,
    mlp_width=9728,
    context=40_960,
    rope_theta=1e6,
    norm_eps=1e-6,
    tied_head=True,
    qk_norm=True,
)
SDAR_4B = replace(QWEN3_4B, tied_head=False, mask_id=151_669, attention_block=4, own_sampler="sdar")
SMOLLM2_135M = ModelConfig(
    vocab_size=49_152,
    width=576,
    layers=30,
    heads=9,
    kv_heads=3,
    head_width=64,
    mlp_width=1536,
    context=8192,
    rope_theta=1e5,
    norm_eps=1e-5,
    tied_head=True,
)
LLADA2_MINI = ModelConfig(
    vocab_size=157_184,
    width=2048,
    layers=20,
    heads=16,
    kv_heads=4,
    head_width=128,
    mlp_width=5120,
    context=32_768,
    rope_theta=6e5,
    norm_eps=1e-6,
    mask_id=156_895,
    qk_norm=True,
    rotary_share=0.5,
    attention_block=32,
    experts=ExpertsConfig(
        count=256,
        chosen=8,
        groups=8,
        chosen_groups=4,
        shared=1,
        width=512,
        scale=2.5,
        first_layer=1,
    ),
)


def toy(config: ModelConfig) -> ModelConfig:
    """Shrinks a config to a size for a CPU, and keeps its traits."""
    return replace(
        config,
        vocab_size=512,
        width=64,
        layers=2,
        heads=2,
        kv_heads=1,
        head_width=32,
        mlp_width=128,
        mask_id=None if config.causal else 511,
        experts=config.experts and replace(config.experts, count=32, width=16),
    )
