"""The passes that a set of diffusion slots can run, and which of them wastes the least."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dlmjax.decoding.diffusion import UNFILLED, Pass, PassKind, Rollout
from dlmjax.decoding.samplers import Diffusion
from dlmjax.kernels.arrays import balanced_batch_size, ceil_div
from dlmjax.runtime import devices, memory, planning
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.slots import Job

# Passes come in this many widths up to the widest, each of which is a compilation.
_WIDTHS = 16
# A prompt's rollouts wait until they can start together, so they must be few beside the slots.
_SLOTS_PER_COPY = 4
# A run with so many slots is long enough to repay passes of more sizes.
_MANY_SLOTS = 16

Needs = dict[PassKind, Any]
"""For each kind of pass, the positions that each slot needs of it, or 0."""


class Choice(NamedTuple):
    shape: Pass
    size: int
    """How many rollouts a device computes, padding included."""
    rows: Sequence[Any]
    """The slots that it serves on each device."""


class Passes:
    def __init__(
        self,
        engine: Engine,
        sampler: Diffusion,
        requests: Sequence[Sequence[Job]],
        batch_size: int | None,
    ) -> None:
        self._sampler = sampler
        self._saturating = devices.saturating_positions(engine.config)
        self._prompts = np.unique([len(jobs[0].prompt) for jobs in requests])
        prompts = ceil_div(len(requests), engine.device_count)
        longest = int(sampler.origin(self._prompts[-1])) + sampler.span
        # Calls of one prompt each come in series, and can share programs if they share a capacity.
        self.capacity = planning.rung(longest, 2 if prompts == 1 else 16)
        # Padding that is small beside a pass's fixed cost is cheaper than another compilation.
        grain = max(self._saturating // 16, self.capacity // (2 * _WIDTHS)) * min(prompts, 2)
        self._grain = 2 ** round(math.log2(max(16, grain)))
        jobs = ceil_div(sum(map(len, requests)), engine.device_count)
        slots = balanced_batch_size(jobs, self._most_slots(engine, jobs, batch_size))
        together = max(1, slots // min(prompts, _SLOTS_PER_COPY))
        self.copies = 1 if sampler.cache == "none" else min(together, max(map(len, requests)))
        """How many rollouts of a prompt share their first pass."""
        self.slots = slots - slots % self.copies
        self._keeps_step = sampler.passes_per_block is not None
        self._may_take_all = self._keeps_step or prompts == 1
        self._has_more_sizes = self.slots >= _MANY_SLOTS and not self._keeps_step

    def first(self, state: Rollout, rows: Sequence[list[int]]) -> Choice:
        prompt = max(state.prompt_length[device, own[0]] for device, own in enumerate(rows) if own)
        width = self._padded("full", self._full_width(prompt))
        return Choice(Pass("first", int(width)), self.copies, rows)

    def best(self, state: Rollout, running: Pass | None, in_flight: np.ndarray) -> Choice | None:
        """The pass that does the most needed positions for its time.

        While another is `running` on the slots `in_flight`, None says to wait for its result.
        """
        needs, is_unknown = self._needs(state, running, in_flight)

        def merit(option: tuple[Choice, int]) -> float:
            choice, needed = option
            return needed / (choice.size * choice.shape.width + self._saturating / 4)

        options = self._options(needs, int(state.live.sum(axis=1).max()))
        choice, _ = max(options, key=merit, default=(None, 0))
        is_full = choice and all(len(rows) == choice.size for rows in choice.rows)
        return choice if is_full or not is_unknown.any() else None

    def may_run_in_place(self, shape: Pass) -> bool:
        """Slots that are not in step would seldom be ready for a full pass together."""
        if shape.kind == "full" and self._sampler.cache != "none":
            return self._keeps_step
        return shape.kind != "first"

    def kin(self, choice: Choice) -> Iterator[tuple[Pass, int]]:
        """The passes, with their sizes, that a run which needs this one is likely to need."""
        sampler = self._sampler
        takes_all = self._keeps_step if choice.shape.kind == "first" else choice.size == self.slots
        full = self._full_width(self._prompts)
        widths: Needs = {"full": full}
        if sampler.cache != "none":
            widths["window"] = self._window_width(np.arange(0, sampler.span, sampler.block))
        if sampler.cache == "blocks":
            widths["commit"] = np.array([2 * sampler.block])
        for width in np.unique(self._padded("full", full)).tolist() if self.copies > 1 else ():
            yield Pass("first", width), self.copies
        if sampler.cache == "blocks" and self.copies > 1:
            del widths["full"]
        for kind, needs in widths.items():
            for width in np.unique(self._padded(kind, needs)).tolist():
                sizes = self._sizes(shape := Pass(kind, width))
                if self._may_take_all and not self._is_only_window(shape):
                    sizes = sizes[-1:] if takes_all else sizes[:-1] or sizes
                yield from ((shape, size) for size in sizes)

    def _options(self, by_kind: Needs, live: int) -> Iterator[tuple[Choice, int]]:
        """Each pass that could run now, with the number of needed positions in it."""
        for kind, needs in by_kind.items():
            if not needs.any():
                continue
            padded = self._padded(kind, needs)
            for width in np.unique(padded[needs > 0]).tolist():
                fitting = np.where(padded <= width, needs, 0)
                order = np.argsort(-fitting, axis=1, kind="stable")
                widest = np.take_along_axis(fitting, order, axis=1)
                sizes = self._sizes(shape := Pass(kind, width))
                if self._is_only_window(shape):
                    sizes = [next(size for size in sizes if size >= live)]
                for size in sizes:
                    rows = [
                        own[:size][kept[:size] > 0] for own, kept in zip(order, widest, strict=True)
                    ]
                    yield Choice(shape, size, rows), widest[:, :size].sum()

    def _needs(
        self, state: Rollout, running: Pass | None, in_flight: np.ndarray
    ) -> tuple[Needs, np.ndarray]:
        """What the slots will need after the running pass, and those for which none can tell."""
        sampler, full = self._sampler, self._full_width(state.prompt_length)
        if sampler.cache == "none":
            return {"full": full * (state.live & ~in_flight)}, in_flight
        live, is_open = np.asarray(state.live), np.asarray(state.block_passes > 0)
        unfilled = np.asarray(state.filled_at == UNFILLED).reshape(*live.shape, -1, sampler.block)
        block, is_unknown = unfilled.any(axis=-1).argmax(axis=-1), np.zeros_like(live)
        if running and running.kind != "window":
            is_open = is_open | in_flight  # If that pass finishes the block, the slot sits out.
        elif self._keeps_step:
            finishing = in_flight & is_open
            live = live & ~(finishing & (unfilled.any(axis=-1).sum(axis=-1) == 1))
            block, is_open = block + finishing, is_open & ~finishing
        else:
            is_unknown = in_flight & is_open
            live = live & ~is_unknown
        commits = (state.passes > 0) & (sampler.cache == "blocks")
        needs: Needs = {
            "full": full * (live & ~is_open & ~commits),
            "commit": 2 * sampler.block * (live & ~is_open & commits),
            "window": self._window_width(block * sampler.block) * (live & is_open),
        }
        return needs, is_unknown

    def _full_width(self, prompt: Any) -> Any:
        sampler = self._sampler
        if sampler.cache == "blocks":
            return sampler.origin(prompt) + sampler.block
        return sampler.end(prompt)

    def _window_width(self, done: np.ndarray) -> np.ndarray:
        sampler = self._sampler
        if sampler.cache == "prefix":
            return sampler.span - done
        return np.full_like(done, sampler.block)

    def _padded(self, kind: PassKind, needs: Any) -> Any:
        sampler = self._sampler
        if kind == "full":
            widest, grain = self.capacity, self._grain
        elif sampler.cache == "prefix":
            least = max(self._saturating // 16, ceil_div(sampler.span, _WIDTHS))
            widest, grain = sampler.span, sampler.block * ceil_div(least, sampler.block)
        else:
            return needs
        return np.minimum(widest, ceil_div(needs, grain) * grain)

    def _is_only_window(self, shape: Pass) -> bool:
        return shape.kind == "window" and self._sampler.cache != "prefix"

    def _sizes(self, shape: Pass) -> list[int]:
        """Just enough rollouts to keep a device busy, then all if they are likely to be in step."""
        if self._sampler.cache == "none":
            return [self.slots]
        if self._is_only_window(shape):
            # The smaller ones are for a run's last rollouts.
            return [self.slots // share for share in ((4, 2, 1) if self._has_more_sizes else (1,))]
        enough = ceil_div(self._saturating, shape.width)
        sizes = {enough, self.slots} if self._may_take_all else {enough}
        if self._has_more_sizes and shape.kind == "full":
            sizes.add(2 * enough)
        return sorted({min(size, self.slots) for size in sizes})

    def _most_slots(self, engine: Engine, jobs: int, batch_size: int | None) -> int:
        config, dtype, sampler = engine.config, engine.dtype, self._sampler
        busy = ceil_div(devices.busy_positions(config), self.capacity)
        each = memory.pass_bytes(config, dtype, self.capacity, sampler.block)
        each *= 2 if sampler.guidance else 1
        if sampler.cache != "none":
            busy = max(busy, ceil_div(self._saturating, sampler.block))
            # A pass over some of the slots works on a copy of their caches.
            each += 2 * memory.cache_bytes(config, dtype, self.capacity)
        wanted = min(jobs, batch_size or busy)
        reserved = memory.fetched_expert_bytes(config, dtype)
        return memory.fitting(wanted, each, least=wanted if batch_size else 1, reserved=reserved)
