"""What a generation costs, counted the same way for every model."""

import functools
from collections.abc import Sequence

from dlmjax.cost import Cost
from dlmjax.decoding.samplers import Diffusion
from dlmjax.models.config import ModelConfig


def flops(config: ModelConfig, *, positions: int, attended: int, predicted: int) -> int:
    """Counts the FLOPs of the matrix products behind some positions.

    `attended` counts pairs of a query and a key; `predicted`, positions that reach the head.
    """
    attention = config.layers * 2 * config.qkv_widths[0] * attended
    head = config.width * config.vocab_size * predicted
    return 2 * (active_weights(config) * positions + attention + head)


@functools.cache
def active_weights(config: ModelConfig) -> int:
    """Counts the layers' weights that one position is multiplied by."""
    rows = config.layers * (sum(config.qkv_widths) + config.qkv_widths[0])
    for experts in map(config.experts_in, range(config.layers)):
        if experts is None:
            rows += 3 * config.mlp_width
        else:
            rows += experts.count + 3 * (experts.chosen + experts.shared) * experts.width
    return rows * config.width


def autoregressive_cost(
    config: ModelConfig, prompt: int, tokens: int, pays_for_prompt: bool, settled: int = 0
) -> Cost:
    """Returns the cost of `tokens` new tokens, with the prefill's if this sample pays for it.

    An earlier generation has paid for the first `settled` positions of the prompt.
    """
    fed = tokens - 1
    own = flops(config, positions=fed, attended=fed * prompt + _triangle(fed), predicted=fed)
    attended = _triangle(prompt) - _triangle(settled)
    prefill = flops(config, positions=prompt - settled, attended=attended, predicted=1)
    shared = pays_for_prompt * prefill
    return Cost(
        steps=tokens,
        passes=fed + pays_for_prompt,
        positions=fed + pays_for_prompt * (prompt - settled),
        flops=own + shared,
        prompt_flops=shared,
    )


def scoring_cost(config: ModelConfig, length: int) -> Cost:
    """Returns the cost of one causal pass. The papers' code counts it as no step."""
    work = flops(config, positions=length, attended=_triangle(length), predicted=0)
    return Cost(passes=1, positions=length, flops=work)


def diffusion_cost(
    config: ModelConfig,
    sampler: Diffusion,
    prompt: int,
    end: int,
    block_passes: Sequence[int],
    steps: int,
    pays_for_prompt: bool,
) -> Cost:
    """Returns the cost of a rollout whose canvas ends at `end`, given each block's passes."""
    passes = positions = work = 0
    each_block = _passes_by_block(config, sampler, prompt, end)
    blocks = [(own, count) for own, count in zip(each_block, block_passes, strict=False) if count]
    for (opening, later), count in blocks:
        passes += count
        positions += opening.positions + (count - 1) * later.positions
        work += opening.flops + (count - 1) * later.flops
    if sampler.cache == "none":
        return Cost(steps=steps, passes=passes, positions=positions, flops=work)
    ((first, _), _), is_free = blocks[0], not pays_for_prompt
    return Cost(
        steps=steps,
        passes=passes - is_free,
        positions=positions - is_free * first.positions,
        flops=work - is_free * first.flops,
        prompt_flops=pays_for_prompt * first.flops,
    )


@functools.lru_cache(256)  # A search asks again for every fork at every step.
def _passes_by_block(
    config: ModelConfig, sampler: Diffusion, prompt: int, end: int
) -> list[list[Cost]]:
    numbers = range(sampler.span // sampler.block)
    return [_block_passes(config, sampler, prompt, end, number) for number in numbers]


def _block_passes(
    config: ModelConfig, sampler: Diffusion, prompt: int, end: int, number: int
) -> list[Cost]:
    """Returns the positions and FLOPs of a block's first pass, and of each later one."""
    block, copies = sampler.block, 2 if sampler.guidance else 1
    start = sampler.origin(prompt) + number * block
    seen = start + block if sampler.aligned else end
    predicted = min(end - start, 2 * block if sampler.looks_ahead else block)
    opening = 2 * block if sampler.cache == "blocks" and number else seen
    later = {"none": seen, "prefix": seen - start}.get(sampler.cache, min(block, end - start))
    costs = []
    for width in (opening, later):
        hidden = width * (width - block) // 2 if sampler.aligned else 0
        work = flops(config, positions=width, attended=width * seen - hidden, predicted=predicted)
        costs.append(Cost(positions=copies * width, flops=copies * work))
    return costs


def _triangle(count: int) -> int:
    return count * (count + 1) // 2
