"""How many diffusion slots a device gets, and how large. The constants are rules of thumb."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax

from dlmjax.decoding.filling import rule_state_shapes
from dlmjax.decoding.samplers import Diffusion
from dlmjax.kernels.arrays import balanced_batch_size, ceil_div, round_up
from dlmjax.models.config import ModelConfig
from dlmjax.runtime import devices, ledger, memory, planning
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Job

WIDTHS = 16
"""Passes come in about this many widths up to the widest, each of which is a compilation."""

# A prompt's rollouts wait until they can start together, so they take one slot in this many.
_SLOTS_PER_COPY = 4
# Padding of up to this share of the positions that saturate a device is cheaper than compiling.
_CHEAP_PADDING_SHARE = 1 / 16
# A layout with fewer than this share of the slots that a batch wants would leave the device idle.
_LEAST_SLOT_SHARE = 2 / 3
# To estimate a rollout's work before it runs: the tokens that a pass fills.
_USUAL_TOKENS_PER_PASS = 4
# A block this short takes so few passes that slots are seldom ready for the same kind of pass.
_SHORT_BLOCK = 8


class Layout(NamedTuple):
    """The shape of one device's slots, which decides the programs that run on them."""

    capacity: int
    """The positions in a slot's canvas and cache."""
    slots: int
    copies: int
    """How many rollouts of a prompt share their first pass."""
    full_width_step: int
    """The widths of full passes are multiples of this power of two."""
    is_one_prompt: bool
    """Whether each device has one prompt, so that all its slots may be ready together."""


def lay_out(
    engine: Engine,
    sampler: Diffusion,
    requests: Sequence[Sequence[Job]],
    batch_size: int | None,
    compiled_in: Hashable,
) -> Layout:
    """Chooses the layout for a bucket of requests, within the free memory.

    Several requests may take one that has run before with the same `compiled_in`. A lone request
    does so only as a round of a larger job, since otherwise its latency is what counts.
    """
    best = _best_layout(engine, sampler, requests, batch_size)
    if len(requests) == 1 and not engine.is_round:
        return best
    rollouts = ceil_div(sum(map(len, requests)), engine.device_count)

    def extra_flops(earlier: Layout) -> float:
        is_large_enough = earlier.capacity >= _longest_canvas(sampler, requests)
        is_large_enough &= earlier.slots >= _LEAST_SLOT_SHARE * best.slots
        if not is_large_enough or earlier.slots > _count_that_fits(engine, sampler, earlier, 0):
            return math.inf
        return _flops(engine, sampler, earlier, rollouts) - _flops(engine, sampler, best, rollouts)

    key = engine.config, compiled_in, batch_size, max(map(len, requests)) > 1
    return engine.programs.layouts.choose(key, best, extra_flops)


def cheap_padding(config: ModelConfig) -> int:
    """Returns how many positions of padding cost little beside a pass's fixed cost."""
    return int(devices.saturating_positions(config) * _CHEAP_PADDING_SHARE)


def most_sliding(config: ModelConfig, sampler: Diffusion) -> int:
    """Returns up to how many slots run `sliding` passes, whose second block is then nearly free."""
    has_short_blocks = sampler.cache == "blocks" and sampler.block <= _SHORT_BLOCK
    return has_short_blocks * devices.saturating_positions(config) // (2 * sampler.block)


def _best_layout(
    engine: Engine, sampler: Diffusion, requests: Sequence[Sequence[Job]], batch_size: int | None
) -> Layout:
    prompts = ceil_div(len(requests), engine.device_count)
    rollouts = ceil_div(sum(map(len, requests)), engine.device_count)
    is_one_prompt = prompts == 1
    # Calls of one prompt each come in series, and can share programs if they share a capacity.
    capacity = planning.bucket_size(_longest_canvas(sampler, requests), 2 if is_one_prompt else 16)
    step = max(cheap_padding(engine.config), capacity // (2 * WIDTHS))
    if not is_one_prompt:  # Each of their widths would be a compilation.
        step *= 2
    step = 2 ** round(math.log2(max(planning.LEAST_STEP, step)))

    rounded = (lambda count: count) if is_one_prompt else planning.ladder_size
    enough = _enough_slots(engine.config, sampler, capacity)
    if devices.has_accelerator() and any(job.pause for job, *_ in requests):
        enough *= 2  # Short moves end together, and the device waits while slots are refilled.
    wanted = min(rounded(rollouts), batch_size or enough)
    layout = Layout(capacity, wanted, 1, step, is_one_prompt)
    most = _count_that_fits(engine, sampler, layout, min(rollouts, batch_size or 1))
    slots = min(most, rounded(balanced_batch_size(rollouts, most)))
    most_copies = max(1, slots // min(prompts, _SLOTS_PER_COPY))
    copies = 1 if sampler.cache == "none" else min(most_copies, max(map(len, requests)))
    return layout._replace(slots=slots - slots % copies, copies=copies)


def _longest_canvas(sampler: Diffusion, requests: Sequence[Sequence[Job]]) -> int:
    return sampler.origin(max(len(job.prompt) for job, *_ in requests)) + sampler.span


def _enough_slots(config: ModelConfig, sampler: Diffusion, capacity: int) -> int:
    """Returns how many slots keep a device busy in every kind of pass."""
    for_full_passes = ceil_div(devices.busy_positions(config), capacity)
    if sliding := most_sliding(config, sampler):
        return sliding
    for_windows = ceil_div(devices.saturating_positions(config), sampler.block)
    return for_full_passes if sampler.cache == "none" else max(for_full_passes, for_windows)


def _count_that_fits(engine: Engine, sampler: Diffusion, layout: Layout, least: int) -> int:
    """Returns how many of a layout's slots fit the free memory, or refuses if under `least`."""
    config, dtype = engine.config, engine.dtype
    canvases = 2 if sampler.guidance else 1
    predicted = (2 if sampler.looks_ahead else 1) * sampler.block
    slot_bytes = canvases * memory.pass_bytes(config, dtype, layout.capacity, predicted)
    rule_state = jax.tree.leaves(rule_state_shapes(sampler, config.vocab_size))
    # A pass holds the slot's rule state, its own copy, and the next one.
    slot_bytes += 3 * sum(each.size * each.dtype.itemsize for each in rule_state)
    if sampler.cache != "none":  # A pass over some of the slots works on a copy of their caches.
        slot_bytes += 2 * memory.cache_bytes(config, dtype, layout.capacity)
    reserved = memory.fetched_expert_bytes(config, dtype)
    return memory.count_that_fits(engine, layout.slots, slot_bytes, least=least, reserved=reserved)


def _flops(engine: Engine, sampler: Diffusion, layout: Layout, rollouts: int) -> float:
    """Estimates the work of whole rollouts in a layout, its idle slots and padding included."""
    if sampler.cache == "none":
        full_passes = sampler.span / _USUAL_TOKENS_PER_PASS
    else:  # A block's windows together cost about as much as its full pass.
        full_passes = 2 * sampler.span / sampler.block
    positions = round_up(rollouts, layout.slots) * layout.capacity * full_passes
    return 2 * ledger.active_weights(engine.config) * positions
