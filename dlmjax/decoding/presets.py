"""The published diffusion samplers, under their authors' names for the settings.

Like the originals, all but `llada2`, `llada21` and `sdar` fill the whole canvas.
Replace `stop` to end a rollout with its text.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dlmjax.decoding import confidences
from dlmjax.decoding.draws import Draw
from dlmjax.decoding.fill_rules import (
    EntropyBounded,
    Factor,
    LeftmostThen,
    LinearSchedule,
    OneAtATime,
    Quota,
    RandomSchedule,
    RoundedShares,
    Threshold,
    ThresholdOrQuota,
)
from dlmjax.decoding.samplers import Autoregressive, CacheKind, Diffusion, Sampler, Stop
from dlmjax.decoding.stateful_rules import Editing, Klass
from dlmjax.errors import require, require_choice, require_count
from dlmjax.models.config import ModelConfig

EDITING_THRESHOLD = 0.9
"""LLaDA 2.1's default."""
SDAR_THRESHOLD = 0.85
"""The default of SDAR's script."""

_WHOLE_CANVAS = Stop(early=False)

_DREAM_CONFIDENCES: dict[str, confidences.Confidence] = {
    "entropy": confidences.NegativeEntropy(),
    "maskgit_plus": confidences.DrawProbability(),
    "topk_margin": confidences.Margin(),
    "origin": confidences.RandomConfidence(),
}
_LLADA_CONFIDENCES: dict[str, confidences.Confidence] = {
    "low_confidence": confidences.ModelProbability(),
    "random": confidences.RandomConfidence(),
}
_SDAR_CONFIDENCES: dict[str, confidences.Confidence] = {
    "low_confidence_dynamic": confidences.DrawProbability(),
    "low_confidence_static": confidences.DrawProbability(),
    "sequential": confidences.EqualConfidence(),
}


def dream(
    *,
    length: int = 64,
    steps: int | None = None,
    alg: str = "entropy",
    temperature: float = 0.0,
    top_p: float = 1.0,
    top_k: int | None = None,
    alg_temp: float = 0.0,
    eps: float = 1e-3,
) -> Diffusion:
    """Returns Dream's sampler, by default a step a token. Its own code defaults to `top_k=50`."""
    require_count("length", length)
    require_choice("alg", alg, _DREAM_CONFIDENCES)
    confidence = _DREAM_CONFIDENCES[alg]
    schedule = RandomSchedule if alg == "origin" else LinearSchedule
    return Diffusion(
        length=length,
        draw=Draw(temperature, top_p, top_k, top_k_first=False),
        confidence=confidences.Perturbed(confidence, alg_temp) if alg_temp else confidence,
        fill=schedule(length if steps is None else steps, eps),
        stop=_WHOLE_CANVAS,
    )


def llada(
    *,
    length: int = 128,
    block_length: int = 32,
    steps: int | None = None,
    temperature: float = 0.0,
    cfg_scale: float = 0.0,
    remasking: str = "low_confidence",
) -> Diffusion:
    """Returns LLaDA's sampler. `steps` is the total over all blocks, by default a step a token."""
    require_choice("remasking", remasking, _LLADA_CONFIDENCES)
    sampler = Diffusion(
        length=length,
        block_length=block_length,
        draw=Draw(temperature),
        confidence=_LLADA_CONFIDENCES[remasking],
        guidance=cfg_scale,
        stop=_WHOLE_CANVAS,
    )
    steps = length if steps is None else steps
    require_count("steps", steps)
    blocks = length // sampler.block
    require(steps % blocks == 0, f"steps {steps} must be a multiple of the {blocks} blocks")
    return replace(sampler, fill=Quota(steps // blocks))


def fastdllm_llada(
    *,
    length: int = 128,
    block_length: int = 32,
    threshold: float | None = 0.9,
    factor: float | None = None,
    steps: int | None = None,
    cache: CacheKind = "prefix",
    temperature: float = 0.0,
    remasking: str = "low_confidence",
) -> Diffusion:
    """Returns Fast-dLLM's sampler for LLaDA, by `factor`, else `threshold`, else `steps`."""
    sampler = llada(
        length=length,
        block_length=block_length,
        # It leaves a block once that is full, so steps beyond one a token never count.
        steps=None if steps is None or (threshold, factor) != (None, None) else min(steps, length),
        temperature=temperature,
        remasking=remasking,
    )
    fill = sampler.fill if threshold is None else Threshold(threshold)
    return replace(sampler, fill=fill if factor is None else Factor(factor), cache=cache)


def entropy_bounded(
    *,
    length: int = 128,
    block_length: int = 32,
    gamma: float = 0.1,
    cache: CacheKind = "none",
    temperature: float = 0.0,
) -> Diffusion:
    """Returns the entropy-bounded sampler, which allows `gamma` nats among a pass's tokens."""
    sampler = llada(length=length, block_length=block_length, temperature=temperature)
    return replace(sampler, fill=EntropyBounded(gamma), cache=cache)


def klass(
    *,
    length: int = 128,
    block_length: int = 32,
    steps: int | None = None,
    threshold: float = 0.6,
    kl_threshold: float = 0.015,
    history_length: int = 2,
    temperature: float = 0.0,
) -> Diffusion:
    """Returns KLASS. Where no position is ready, it fills what `llada` would in `steps`."""
    sampler = llada(length=length, block_length=block_length, steps=steps, temperature=temperature)
    steps_a_block = (steps or length) * sampler.block // length
    return replace(sampler, fill=Klass(threshold, kl_threshold, history_length, steps_a_block))


def stitching(
    *,
    length: int = 512,
    block_length: int = 32,
    threshold: float = 0.7,
    cache: CacheKind = "prefix",
    temperature: float = 0.8,
) -> Diffusion:
    """Returns the stitching authors' sampler: Fast-dLLM's, drawing through a top-p of 0.9."""
    sampler = fastdllm_llada(
        length=length, block_length=block_length, threshold=threshold, cache=cache
    )
    return replace(sampler, draw=Draw(temperature, top_p=0.9))


def fastdllm_dream_cached(
    *,
    length: int = 128,
    block_length: int = 32,
    threshold: float = 0.9,
    cache: CacheKind = "prefix",
    temperature: float = 0.0,
    top_p: float = 1.0,
    top_k: int | None = None,
) -> Diffusion:
    """Returns Fast-dLLM's sampler for Dream, with its `confidence_threshold` rule."""
    sampler = dream(
        length=length, alg="maskgit_plus", temperature=temperature, top_p=top_p, top_k=top_k
    )
    fill = LeftmostThen(Threshold(threshold))
    return replace(sampler, block_length=block_length, fill=fill, cache=cache)


def llada2(
    *,
    length: int = 128,
    block_length: int = 32,
    steps: int = 32,
    threshold: float = 0.95,
    minimal_topk: int = 1,
    eos_early_stop: bool = True,
    temperature: float = 0.0,
    top_p: float = 1.0,
    top_k: int | None = None,
    cache: CacheKind = "blocks",
) -> Diffusion:
    """Returns LLaDA 2.0's sampler. `steps` is the most a block. Its cache changes no output."""
    for name, count in (("length", length), ("steps", steps), ("minimal_topk", minimal_topk)):
        require_count(name, count)
    draw = Draw(temperature, top_p, top_k)
    return Diffusion(
        length=length,
        block_length=block_length,
        draw=draw if temperature else Draw(),
        confidence=confidences.DrawProbability(),
        fill=ThresholdOrQuota(threshold, min(steps, max(1, length // minimal_topk))),
        cache=cache,
        aligned=True,
        end_check="end_token" if eos_early_stop else "block",
    )


def llada21(
    *,
    length: int = 128,
    block_length: int = 32,
    threshold: float = 0.95,
    editing_threshold: float = EDITING_THRESHOLD,
    max_post_steps: int = 16,
    num_to_transfer: int = 1,
    eos_early_stop: bool = True,
    temperature: float = 0.0,
    top_p: float = 1.0,
    top_k: int | None = None,
    cache: CacheKind = "blocks",
) -> Diffusion:
    """Returns LLaDA 2.1's sampler, which edits a block's tokens until it is done with the block."""
    sampler = llada2(
        length=length,
        block_length=block_length,
        temperature=temperature,
        top_p=top_p,
        top_k=top_k,
        cache=cache,
    )
    fill = Editing(threshold, editing_threshold, max_post_steps, num_to_transfer)
    return replace(sampler, fill=fill, stop=Stop(early=eos_early_stop))


def sdar(
    *,
    length: int = 128,
    block_length: int = 4,
    steps: int | None = None,
    remasking: str = "low_confidence_dynamic",
    threshold: float | None = SDAR_THRESHOLD,
    stop_ids: Sequence[int] = (),
    temperature: float = 0.0,
    top_p: float = 1.0,
    top_k: int | None = None,
    cache: CacheKind = "blocks",
) -> Diffusion:
    """Returns SDAR's sampler. `steps` is the most a block, by default one a token."""
    require_choice("remasking", remasking, _SDAR_CONFIDENCES)
    require_count("block_length", block_length)
    if threshold is None or remasking != "low_confidence_dynamic":
        threshold = 1.0  # No confidence is over it, which leaves the quota.
    draw = Draw(temperature, top_p, top_k)
    return Diffusion(
        length=length,
        block_length=block_length,
        draw=draw if temperature else Draw(),
        confidence=_SDAR_CONFIDENCES[remasking],
        fill=ThresholdOrQuota(threshold, block_length if steps is None else steps),
        cache=cache,
        stop=Stop(ids=stop_ids),
        aligned=True,
        end_check="block",
    )


def mdlm(
    *,
    length: int = 128,
    block_length: int | None = None,
    steps: int | None = None,
    temperature: float = 0.0,
    cfg_scale: float = 0.0,
    remasking: str = "low_confidence",
) -> Diffusion:
    """Returns dllm's MDLM sampler. `steps` is the total over all blocks, by default one a token."""
    require_choice("remasking", remasking, _LLADA_CONFIDENCES)
    return Diffusion(
        length=length,
        block_length=block_length,
        draw=Draw(temperature),
        confidence=_LLADA_CONFIDENCES[remasking],
        fill=OneAtATime() if steps is None else RoundedShares(steps),
        guidance=cfg_scale,
        stop=_WHOLE_CANVAS,
        uneven=True,
    )


def mdlm_infill(
    *,
    block_length: int | None = None,
    steps: int | None = None,
    temperature: float = 0.0,
    cfg_scale: float = 0.0,
    remasking: str = "low_confidence",
) -> Diffusion:
    """Returns `mdlm` for a `Canvas`, all of which it cuts into blocks, given text included."""
    sampler = mdlm(
        block_length=block_length,
        steps=steps,
        temperature=temperature,
        cfg_scale=cfg_scale,
        remasking=remasking,
    )
    return replace(sampler, from_start=block_length is not None)


def block_causal_preset(config: ModelConfig) -> Callable[..., Diffusion]:
    """Returns the preset of a model that attends block by block."""
    return sdar if config.own_sampler == "sdar" else llada2


def greedy(config: ModelConfig, length: int = 64) -> Sampler:
    """Returns the family's own sampler at temperature 0, ending with its text."""
    if config.causal:
        return Autoregressive(length=length)
    if config.attention_block:
        return block_causal_preset(config)(length=length, block_length=config.attention_block)
    if config.own_sampler == "mdlm":
        return replace(mdlm(length=length), stop=Stop())
    sampler = dream(length=length) if config.shifted else llada(length=length, block_length=length)
    return replace(sampler, stop=Stop())


def greedy_infilling(config: ModelConfig) -> Sampler:
    """Returns `greedy` for a canvas: a token a step, however many blanks it has."""
    sampler = greedy(config)
    if isinstance(sampler, Diffusion) and not sampler.aligned:
        return replace(sampler, fill=OneAtATime())
    return sampler
