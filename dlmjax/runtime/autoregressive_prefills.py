"""Batches the passes that start autoregressive samples: over a prompt, or after its kept prefix."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import jax
import numpy as np

from dlmjax.decoding import autoregressive, chunks
from dlmjax.decoding.autoregressive import Group
from dlmjax.kernels.arrays import ceil_div
from dlmjax.models.attention import Cache
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights
from dlmjax.runtime import devices, extension, kept_caches, memory, planning
from dlmjax.runtime.autoregressive_keeping import Prefix, find_prefix
from dlmjax.runtime.autoregressive_layout import Layout, group_shapes
from dlmjax.runtime.batches import Shape
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Job
from dlmjax.runtime.kept_caches import Pool
from dlmjax.runtime.programs import Call, Program
from dlmjax.runtime.slots import padded_rows

# An extension's copies of a cache: gathered, returned, and those of the batch queued behind it.
_COPIES_IN_FLIGHT = 3
# On a CPU, compiling the prefill of another width takes about as long as this many busy passes.
_CPU_PASSES_PER_COMPILATION = 2


class Prompt(NamedTuple):
    """A request's context, and what the pool has of it."""

    jobs: Sequence[Job]
    ids: np.ndarray
    prefix: Prefix | None
    groups: Sequence[int] = ()
    """Those that it has been given, to hold its copies."""

    @property
    def new_ids(self) -> np.ndarray:
        return self.ids[self.prefix.length :] if self.prefix else self.ids

    def placed(self, device: int, groups: Sequence[int]) -> "Prompt":
        """Gives it groups. On any device but its prefix's, it is read from its start."""
        is_there = self.prefix and self.prefix.kept.device == device
        return self._replace(groups=groups, prefix=self.prefix if is_there else None)


class PrefillBatch(NamedTuple):
    """Each device's prompts for one pass."""

    prompts: Sequence[Sequence[Prompt]]
    shape: Shape
    pool: Pool | None = None
    """Set if they follow prefixes in it."""


class PrefillPlanner:
    """Chooses the shapes of a run's prefills, and makes their calls."""

    def __init__(
        self, engine: Engine, layout: Layout, requests: Sequence[Sequence[Job]], pool: Pool | None
    ) -> None:
        """Call it once the slots are allocated: extensions get the memory that those leave."""
        self._engine, self._layout, self._pool = engine, layout, pool
        self._saturating = devices.saturating_positions(engine.config)
        prompts_at_once = max(1, layout.groups // layout.copies)
        # Groups that take many samples in turn fall free a few at a time.
        takes_turns = len(requests[0]) > layout.copies * layout.group_size
        frees_gradually = takes_turns and len(requests) > prompts_at_once * engine.device_count
        share = chunks.WAITING_SHARE if frees_gradually else 1
        self._most_prefilled = math.ceil(prompts_at_once * share)

        prompts = [Prompt(jobs, jobs[0].context, find_prefix(pool, jobs[0])) for jobs in requests]
        longest = max((len(prompt.ids) for prompt in prompts if prompt.prefix), default=1)
        self._gathered = min(layout.capacity, extension.capacity(longest))
        """The positions in each cache that an extension reads from the pool."""
        self._most_extended = self._count_extensions_that_fit(prompts)
        if not self._most_extended:
            prompts = [prompt._replace(prefix=None) for prompt in prompts]
        passes = 0 if devices.has_accelerator() else _CPU_PASSES_PER_COMPILATION
        self._padded = planning.few_widths(
            [self._own_width(prompt) for prompt in prompts if not prompt.prefix],
            least_saving=passes * devices.busy_positions(engine.config) * engine.device_count,
        )
        self.waiting = deque(prompts)
        """The requests that have no groups yet, longest first. They hold their prefixes' rows."""

    def batch_size(self, prompt: Prompt) -> int:
        """Returns how many prompts like this one a device must have to fill a batch."""
        return 1 if prompt.prefix else self._full_shape(self._width(prompt)).size

    def batches(self, admitted: Sequence[Sequence[Prompt]]) -> Iterator[PrefillBatch]:
        """Splits each device's prompts, which come longest first, into batches."""
        kept = [[prompt for prompt in own if prompt.prefix] for own in admitted]
        kept = [sorted(own, key=lambda prompt: -len(prompt.new_ids)) for own in kept]
        count = max(map(len, kept))
        while any(kept):
            widest = max(len(own[0].new_ids) for own in kept if own)
            size, width = extension.shape(self._engine, widest, count)
            size = min(size, self._most_extended)
            yield PrefillBatch([own[:size] for own in kept], Shape(size, width), self._pool)
            kept = [own[size:] for own in kept]
        whole = [[prompt for prompt in own if not prompt.prefix] for own in admitted]
        while any(whole):
            shape = self._full_shape(max(self._width(own[0]) for own in whole if own))
            yield PrefillBatch([own[: shape.size] for own in whole], shape)
            whole = [own[shape.size :] for own in whole]

    def call(self, batch: PrefillBatch) -> Call:
        """Returns the pass, whose result is a `Group` for each of the batch's prompts."""
        weights, config = self._engine.weights, self._engine.config
        new_ids = [[prompt.new_ids for prompt in own] for own in batch.prompts]
        ids, lengths = planning.padded_batch(new_ids, *batch.shape)
        if batch.pool is None:
            return _PREFILL(weights, ids, lengths, config=config)
        kept = [[prompt.prefix.rows for prompt in own if prompt.prefix] for own in batch.prompts]
        rows, starts = planning.padded_batch(kept, batch.shape.size, self._gathered)
        return _EXTEND(weights, ids, starts, lengths, batch.pool.arrays, rows, config=config)

    def store_call(self, batch: PrefillBatch, groups: Group, prefilled: Group) -> Call:
        """Returns the call that copies the pass's result into the prompts' groups."""
        size, layout = batch.shape.size, self._layout
        rows = padded_rows([()] * len(batch.prompts), size * layout.copies, layout.groups)
        rows = rows.reshape(-1, size, layout.copies)
        for device, own in enumerate(batch.prompts):
            for number, prompt in enumerate(own):
                rows[device, number, : len(prompt.groups)] = prompt.groups
        return _STORE(groups, rows, prefilled)

    def related_calls(self, batch: PrefillBatch, groups: Group) -> Iterator[Call]:
        """Yields this batch's calls, and those of every prompt that has no prefix."""
        engine, count = self._engine, self._engine.device_count
        widths = set(self._padded.values())
        others = (PrefillBatch([()] * count, self._full_shape(width)) for width in widths)
        for each in chain([batch], others):
            size, width = each.shape
            positions = self._gathered if each.pool else width
            cache = engine.cache_shapes(count, size, positions, engine.config.kv_heads)
            yield self.call(each)
            yield self.store_call(each, groups, group_shapes(engine, cache, [], count, size))

    def _width(self, prompt: Prompt) -> int:
        own = self._own_width(prompt)
        return self._padded.get(own, own)

    def _own_width(self, prompt: Prompt) -> int:
        return planning.prefill_width(len(prompt.ids), self._layout.prompt_width, self._saturating)

    def _full_shape(self, width: int) -> Shape:
        return Shape(min(self._most_prefilled, ceil_div(self._saturating, width)), width)

    def _count_extensions_that_fit(self, prompts: Sequence[Prompt]) -> int:
        """Returns the largest batch of extensions that memory allows: a power of two, or 0."""
        lengths = [len(prompt.new_ids) for prompt in prompts if prompt.prefix]
        if not lengths:
            return 0
        engine, layout = self._engine, self._layout
        _, width = extension.shape(engine, max(lengths), 1)
        each = extension.sequence_bytes(engine, width, self._gathered)
        each += memory.pass_bytes(engine.config, engine.dtype, positions=0, predicted=2)
        copies = _COPIES_IN_FLIGHT + layout.copies
        each += memory.cache_bytes(engine.config, engine.dtype, copies * self._gathered)
        wanted, _ = extension.shape(engine, 1, layout.groups)
        return (1 << memory.count_that_fits(engine, wanted, each, least=0).bit_length()) // 2


def _extend(
    weights: Weights,
    ids: jax.Array,
    starts: jax.Array,
    lengths: jax.Array,
    pool: Cache,
    rows: jax.Array,
    *,
    config: ModelConfig,
) -> Group:
    cache = kept_caches.read(pool, rows)
    return autoregressive.extend(weights, ids, starts, lengths, cache, config=config)


_PREFILL = Program(autoregressive.prefill, shared=1, prefers_cublas=True, has_sure_sequels=True)
_EXTEND = Program(_extend, shared=1, prefers_cublas=True)
_STORE = Program(autoregressive.store_prompts, donates=True)
