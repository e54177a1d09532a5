"""What a generation costs, counted the same way for every model."""

from dataclasses import astuple, dataclass

import numpy as np

from dlmjax.decoding.fill_rules import Schedule
from dlmjax.decoding.samplers import Diffusion
from dlmjax.models.config import ModelConfig


@dataclass(frozen=True)
class Cost:
    """Costs add up. What samples share is counted once, so a call's sum is what the call took."""

    steps: int = 0
    """As the papers count them: tokens written, or diffusion steps."""
    passes: int = 0
    """The forward passes behind those steps. A step that fills nothing needs none."""
    positions: int = 0
    """Positions that those passes need."""
    flops: int = 0
    """The matrix products of those positions, attention and the head included."""
    prompt_flops: int = 0
    """The part of `flops` that a prompt's autoregressive samples share; its first one bears it."""
    computed_positions: float = 0.0
    """A share of what the device computed, padding and idle slots included."""
    seconds: float = 0.0
    """A share of the synchronised device time, without compilation."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


def flops(config: ModelConfig, *, positions: int, attended: int, predicted: int) -> int:
    """`attended` counts pairs of a query and a key; `predicted`, positions that reach the head."""
    query_width = config.qkv_widths[0]
    layer = config.width * (sum(config.qkv_widths) + query_width + 3 * config.mlp_width)
    per_layer = layer * positions + 2 * query_width * attended
    return 2 * (config.layers * per_layer + config.width * config.vocab_size * predicted)


def autoregressive_cost(config: ModelConfig, prompt: int, tokens: int, bears_prompt: bool) -> Cost:
    fed = tokens - 1
    own = flops(config, positions=fed, attended=fed * prompt + _triangle(fed), predicted=fed)
    shared = bears_prompt * flops(config, positions=prompt, attended=_triangle(prompt), predicted=1)
    return Cost(
        steps=tokens,
        passes=fed + bears_prompt,
        positions=fed + bears_prompt * prompt,
        flops=own + shared,
        prompt_flops=shared,
    )


def scoring_cost(config: ModelConfig, length: int, seconds: float) -> Cost:
    """One causal pass. The papers' code counts it as no step."""
    work = flops(config, positions=length, attended=_triangle(length), predicted=0)
    return Cost(passes=min(length, 1), positions=length, flops=work, seconds=seconds)


def diffusion_cost(
    config: ModelConfig, sampler: Diffusion, prompt: int, filled_at: np.ndarray, kept: int
) -> Cost:
    """The cost of filling the first `kept` positions, read from the order in which they came."""
    last_step = int(filled_at[:kept].max())
    canvas = prompt + sampler.length
    passes = positions = 0
    for start in range(0, kept, sampler.block):
        steps = filled_at[start : start + sampler.block]
        # Every pass fills something, so a block's passes are its distinct steps.
        block_passes = len(np.unique(steps[(steps >= 0) & (steps <= last_step)]))
        window = {"none": canvas, "prefix": sampler.length - start, "dual": sampler.block}
        passes += block_passes
        positions += canvas + (block_passes - 1) * window[sampler.cache]
    total_steps = last_step + 1
    if isinstance(sampler.fill, Schedule) and kept == sampler.length:
        total_steps = sampler.fill.steps * sampler.length // sampler.block
    copies = 2 if sampler.guidance else 1
    work = flops(
        config, positions=positions, attended=positions * canvas, predicted=passes * sampler.block
    )
    return Cost(steps=total_steps, passes=passes, positions=copies * positions, flops=copies * work)


def _triangle(count: int) -> int:
    return count * (count + 1) // 2
