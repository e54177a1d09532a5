"""How many autoregressive slots a device gets, and how they share their prompts.

The constants are rules of thumb for speed. docs/scheduler.md describes the two layouts.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from dlmjax.decoding.autoregressive import FEW_SLOTS, Group
from dlmjax.kernels.arrays import ceil_div, round_up
from dlmjax.kernels.hardware import COPIED_ROWS
from dlmjax.models.attention import Cache
from dlmjax.runtime import devices, extension, ledger, memory, planning
from dlmjax.runtime.autoregressive_keeping import keeps_cache
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Job

# A group waits for its slowest sample. This many samples a slot, in turn, even that out.
_SAMPLES_PER_SLOT = 4
# A prompt waits until it can have all its copies, so they take at most one slot in this many.
_SLOTS_PER_COPY = 16
# Up to this share of the positions that saturate a device, more slots hardly slow a pass.
_CHEAP_SLOT_SHARE = 1 / 4
# Attending to a second cache costs about as much as fetching this many positions.
_LEAST_SAVED_POSITIONS = 8192
# Once the caches are this many times the weights, sharing the weights further gains nothing.
_MOST_CACHE_TO_WEIGHTS = 8
# For each head and cached position: room for three float32 arrays of attention scores.
_SCORE_BYTES = 12
# In tokens. The room for a pause's tokens is a multiple of this, so other pauses share programs.
_PAUSE_STEP = 64


class Layout(NamedTuple):
    """The shape of one device's slots: `groups` of `group_size`, each group with one prompt."""

    groups: int
    group_size: int
    own_capacity: int
    """The positions in each sample's own cache, or 0 if it has none."""
    copies: int
    """How many groups one prefill of a prompt fills."""
    capacity: int
    """The positions in a group's cache: the prompt's, and its sample's if that has no own."""
    prompt_width: int
    """The longest prompt, padded."""

    def shapes(self, engine: Engine, *leading: int) -> Group:
        """Returns the shapes of a device's groups, with `leading` axes before them."""
        rows, heads = (*leading, self.groups), engine.config.kv_heads
        own = engine.cache_shapes(*rows, self.group_size, heads, self.own_capacity)
        cache = engine.cache_shapes(*rows, heads, self.capacity)
        return group_shapes(engine, cache, own if self.own_capacity else [], *rows)


def group_shapes(engine: Engine, cache: Cache, own: Cache, *rows: int) -> Group:
    """Returns the shapes of groups that have these caches and leading axes."""
    length = jax.ShapeDtypeStruct(rows, np.int32)
    logits = jax.ShapeDtypeStruct((*rows, engine.config.vocab_size), np.float32)
    return Group(cache, own, length, logits)  # type: ignore[arg-type]


class _Demand(NamedTuple):
    """What a bucket of requests asks of one device."""

    prompts: int
    samples: int
    """The most for one prompt."""
    longest_prompt: int
    prompt_width: int
    """The longest prompt, padded."""
    new_tokens: int
    """The most that a sample needs room for."""
    positions: int
    """The most for one request's padded prompt and new tokens together."""
    grows: bool
    """Whether later calls will bring longer prompts, as a search's do. Shapes are then coarse."""

    def padded(self, positions: int) -> int:
        return extension.capacity(positions) if self.grows else planning.padded_length(positions)


def lay_out(
    engine: Engine,
    sampler_length: int,
    requests: Sequence[Sequence[Job]],
    batch_size: int | None,
    compiled_in: Hashable,
) -> Layout:
    """Chooses the layout of the slots for a bucket of requests, within the free memory.

    Several requests may take one that has run before with the same `compiled_in`. A lone request
    does so only as a round of a larger job, since otherwise its latency is what counts.
    """
    demand = _demand(engine, sampler_length, requests)
    best = _best_layout(engine, demand, batch_size)
    if len(requests) == 1 and not engine.is_round:
        return best

    def extra_flops(earlier: Layout) -> float:
        if not (_can_replace(earlier, best) and _fits(engine, demand, earlier)):
            return math.inf
        return _flops(engine, demand, earlier) - _flops(engine, demand, best)

    key = engine.config, sampler_length, compiled_in, batch_size
    return engine.programs.layouts.choose(key, best, extra_flops)


def _best_layout(engine: Engine, demand: _Demand, batch_size: int | None) -> Layout:
    """Returns the fastest layout for a demand, with shared prompts or with copied ones."""
    most_slots = batch_size or devices.saturating_positions(engine.config)
    slots = min(most_slots, demand.prompts * demand.samples)
    if _gains_by_sharing(engine, demand, slots):
        return _shared_prompts(engine, demand, slots, is_asked_for=bool(batch_size))
    return _copied_prompts(engine, demand, slots, is_asked_for=bool(batch_size))


def _gains_by_sharing(engine: Engine, demand: _Demand, slots: int) -> bool:
    """Says whether samples should share their prompt's cache, though they then wait for each other.

    Short samples seldom wait long. Long ones share only if none is queued, and a pass takes no
    longer for its idle slots.
    """
    if demand.samples < _SAMPLES_PER_SLOT:
        return False
    cheap_slots = devices.saturating_positions(engine.config) * _CHEAP_SLOT_SHARE
    may_wait = demand.prompts * demand.samples <= min(slots, cheap_slots)
    saves_enough = (slots - demand.prompts) * demand.longest_prompt >= _LEAST_SAVED_POSITIONS
    return demand.longest_prompt > demand.new_tokens or (may_wait and saves_enough)


def _can_replace(earlier: Layout, best: Layout) -> bool:
    """Says whether a layout groups its slots as the best one does, and is nowhere smaller."""

    def grouping(layout: Layout) -> tuple[int, int, bool]:
        return layout.group_size, layout.copies, bool(layout.own_capacity)

    sizes = zip(earlier, best, strict=True)
    return grouping(earlier) == grouping(best) and all(own >= other for own, other in sizes)


def _fits(engine: Engine, demand: _Demand, layout: Layout) -> bool:
    """Says whether a layout that was chosen for another demand fits the free memory."""
    demand = demand._replace(prompts=layout.groups, positions=layout.capacity + layout.own_capacity)
    group_bytes = memory.cache_bytes(engine.config, engine.dtype, layout.capacity)
    group_bytes += layout.group_size * _slot_bytes(engine, demand, layout.own_capacity)
    total = layout.groups * group_bytes + _prefill_bytes(engine, demand)
    return bool(memory.count_that_fits(engine, 1, total, least=0))


def _flops(engine: Engine, demand: _Demand, layout: Layout) -> int:
    """Estimates the token passes' work in a layout, its idle slots and padding included."""
    slots = round_up(demand.prompts * demand.samples, layout.groups * layout.group_size)
    tokens = slots * demand.new_tokens
    attended = tokens * (layout.capacity + layout.own_capacity)
    return ledger.flops(engine.config, positions=tokens, attended=attended, predicted=tokens)


def _demand(engine: Engine, sampler_length: int, requests: Sequence[Sequence[Job]]) -> _Demand:
    lengths = [len(job.context) for job, *_ in requests]
    widths = list(map(planning.padded_length, lengths))
    new_tokens = [_reserved(job, sampler_length) for job, *_ in requests]
    grows = any(keeps_cache(job) for job, *_ in requests)
    return _Demand(
        prompts=ceil_div(len(requests), engine.device_count),
        samples=max(map(len, requests)),
        longest_prompt=max(lengths),
        prompt_width=extension.capacity(max(lengths)) if grows else max(widths),
        new_tokens=max(new_tokens),
        positions=max(width + new for width, new in zip(widths, new_tokens, strict=True)),
        grows=grows,
    )


def _reserved(job: Job, sampler_length: int) -> int:
    """Returns how many new tokens a job's cache has room for."""
    reserved = planning.reserved_length(job.room, sampler_length)
    tokens = job.pause and job.pause.tokens
    return min(reserved, round_up(tokens, _PAUSE_STEP)) if tokens else reserved


def _shared_prompts(engine: Engine, demand: _Demand, slots: int, is_asked_for: bool) -> Layout:
    """Gives each group one cache of its prompt, and each of its slots a cache of new tokens."""
    own_capacity = round_up(demand.new_tokens, COPIED_ROWS)
    slot_bytes = _slot_bytes(engine, demand, own_capacity)
    prompt_bytes = memory.cache_bytes(engine.config, engine.dtype, demand.prompt_width)
    prefill_bytes = _prefill_bytes(engine, demand)

    # A slot takes several samples in turn, unless there are too few prompts to fill the device.
    in_turns, fair_share = ceil_div(demand.samples, _SAMPLES_PER_SLOT), slots // demand.prompts
    wanted_size = min(demand.samples, slots, max(in_turns, fair_share))
    group_size = memory.count_that_fits(
        engine,
        wanted_size,
        slot_bytes,
        least=wanted_size if is_asked_for else 1,
        reserved=prefill_bytes + prompt_bytes,
    )
    wanted_groups = min(demand.prompts, slots // group_size)
    group_bytes = prompt_bytes + group_size * slot_bytes
    groups = memory.count_that_fits(
        engine, wanted_groups, group_bytes, least=1, reserved=prefill_bytes
    )
    return Layout(groups, group_size, own_capacity, 1, demand.prompt_width, demand.prompt_width)


def _copied_prompts(engine: Engine, demand: _Demand, slots: int, is_asked_for: bool) -> Layout:
    """Makes each slot a group of its own, with one cache for its prompt and its new tokens."""
    capacity = demand.padded(min(demand.positions, engine.config.context))
    slot_bytes = _slot_bytes(engine, demand, capacity)
    if not is_asked_for:
        cache_budget = _MOST_CACHE_TO_WEIGHTS * memory.weight_bytes(engine.config, engine.dtype)
        slots = min(slots, max(FEW_SLOTS, cache_budget // slot_bytes))
    # A batch size is a promise only for one prompt's samples, which are meant to run together.
    least = slots if is_asked_for and demand.prompts == 1 else 1
    reserved = _prefill_bytes(engine, demand)
    slots = memory.count_that_fits(engine, slots, slot_bytes, least=least, reserved=reserved)
    most_copies = max(1, slots // min(demand.prompts, _SLOTS_PER_COPY))
    return Layout(slots, 1, 0, min(demand.samples, most_copies), capacity, demand.prompt_width)


def _slot_bytes(engine: Engine, demand: _Demand, cached_positions: int) -> int:
    """Estimates one slot's memory: its cache, its attention scores and one token's pass."""
    config, dtype = engine.config, engine.dtype
    scores = _SCORE_BYTES * config.heads * demand.positions
    token_pass = memory.pass_bytes(config, dtype, positions=1, predicted=1)
    return memory.cache_bytes(config, dtype, cached_positions) + scores + token_pass


def _prefill_bytes(engine: Engine, demand: _Demand) -> int:
    """Estimates a batch of prefills' memory: its pass, its caches, and those of the one queued."""
    config, dtype, width = engine.config, engine.dtype, demand.prompt_width
    batch = min(demand.prompts, ceil_div(devices.saturating_positions(config), width))
    full_pass = memory.pass_bytes(config, dtype, width, predicted=2)
    return batch * (full_pass + 2 * memory.cache_bytes(config, dtype, width))
