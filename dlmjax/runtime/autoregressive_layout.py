"""How many autoregressive slots a device gets, and how they share their prompts."""

from collections.abc import Sequence
from typing import NamedTuple

from dlmjax.decoding.autoregressive import FEW_SLOTS
from dlmjax.kernels.arrays import ceil_div
from dlmjax.kernels.hardware import COPIED_ROWS
from dlmjax.runtime import devices, memory, planning
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.slots import Job

# A group waits for its slowest sample. Several samples a slot, in turn, even that out.
_SAMPLES_PER_SLOT = 4
# A prompt waits until it can have all its copies, so they must be a small share of the slots.
_SLOTS_PER_COPY = 16
# Once the caches are this many times the weights, sharing the weights further gains nothing.
_MOST_CACHE = 8


class Layout(NamedTuple):
    groups: int
    group_size: int
    own_capacity: int
    """The positions in each sample's own cache, or 0 if it has none."""
    copies: int
    """How many groups one reading of a prompt fills."""
    capacity: int
    """The positions in a group's cache: the prompt's, and its sample's if that has no own."""
    longest_prompt: int


def lay_out(
    engine: Engine, sampler_length: int, requests: Sequence[Sequence[Job]], batch_size: int | None
) -> Layout:
    """Many short samples of a long prompt share it. Others do better with a copy each."""
    config, dtype = engine.config, engine.dtype
    saturating = devices.saturating_positions(config)
    prompts, samples = ceil_div(len(requests), engine.device_count), max(map(len, requests))
    longest = max(len(jobs[0].prompt) for jobs in requests)
    width = planning.reading_width(longest, longest, saturating)
    sizes = [
        (
            planning.reading_width(len(job.prompt), len(job.prompt), saturating),
            planning.reserved_length(job.length, sampler_length),
        )
        for job, *_ in requests
    ]
    length, positions = max(new for _, new in sizes), max(map(sum, sizes))
    slots = min(batch_size or saturating, prompts * samples)

    prompt_bytes = memory.cache_bytes(config, dtype, width)
    reading = memory.pass_bytes(config, dtype, width, predicted=2) + 2 * prompt_bytes
    reading *= min(prompts, ceil_div(saturating, width))
    own = ceil_div(length, COPIED_ROWS) * COPIED_ROWS
    slot_bytes = memory.cache_bytes(config, dtype, own) + 12 * config.heads * positions
    slot_bytes += memory.pass_bytes(config, dtype, positions=1, predicted=1)

    def fitting(wanted: int, each: int, *, is_asked: bool, reserved: int = 0) -> int:
        least = wanted if batch_size and is_asked else 1
        return memory.fitting(wanted, each, least=least, reserved=reading + reserved)

    if samples >= _SAMPLES_PER_SLOT and longest > length:
        size = min(samples, slots, max(ceil_div(samples, _SAMPLES_PER_SLOT), slots // prompts))
        size = fitting(size, slot_bytes, is_asked=True, reserved=prompt_bytes)
        groups = fitting(
            min(prompts, slots // size), prompt_bytes + size * slot_bytes, is_asked=False
        )
        return Layout(groups, size, own, 1, width, longest)

    capacity = planning.rung(min(positions, config.context), 8)
    each = slot_bytes + memory.cache_bytes(config, dtype, capacity - own)
    if not batch_size:
        slots = min(slots, max(FEW_SLOTS, _MOST_CACHE * memory.weight_bytes(config, dtype) // each))
    slots = fitting(slots, each, is_asked=prompts == 1)
    copies = min(samples, max(1, slots // min(prompts, _SLOTS_PER_COPY)))
    return Layout(slots, 1, 0, copies, capacity, longest)
