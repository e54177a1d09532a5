"""The passes that a set of diffusion slots can run, and which of them wastes the least.

Work is counted in positions. The constants are rules of thumb for speed. docs/scheduler.md has a
worked example.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from dlmjax.decoding.diffusion import Pass, PassKind
from dlmjax.decoding.rollout import UNFILLED, Rollout
from dlmjax.decoding.samplers import Diffusion
from dlmjax.kernels.arrays import ceil_div, round_up
from dlmjax.runtime import devices
from dlmjax.runtime.diffusion_layout import WIDTHS, Layout, cheap_padding, most_sliding
from dlmjax.runtime.diffusion_rollouts import end_of
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.generation import Job

# A run with this many slots is long enough to repay compiling passes of more sizes.
_MANY_SLOTS = 16
# A pass's fixed cost, as a share of the positions that saturate the device.
_OVERHEAD_SHARE = 1 / 4

Needs = dict[PassKind, Any]
"""For each kind of pass, the positions that each slot needs of it, or 0."""


class PlannedPass(NamedTuple):
    """A pass, and the slots that it is for."""

    shape: Pass
    size: int
    """How many rollouts a device computes, padding included."""
    rows: Sequence[Any]
    """The slots that it serves on each device."""


class PassPlanner:
    """Chooses each pass to run on a set of slots."""

    def __init__(
        self, engine: Engine, sampler: Diffusion, requests: Sequence[Sequence[Job]], layout: Layout
    ) -> None:
        self._sampler = sampler
        self._saturating = devices.saturating_positions(engine.config)
        self._cheap_padding = cheap_padding(engine.config)
        self._prompt_lengths = np.array([len(jobs[0].prompt) for jobs in requests])
        self._ends = np.array([end_of(jobs[0], sampler) for jobs in requests])
        self._settled = np.array([_settled(jobs[0]) for jobs in requests])
        self.capacity, self.slots, self.copies, self._full_width_step, is_one_prompt = layout

        # With a known number of passes a block, slots that start together stay together.
        self._in_lockstep = sampler.passes_per_block is not None
        self._slides = self.slots <= most_sliding(engine.config, sampler)
        self._may_serve_all = self._in_lockstep or is_one_prompt
        self._has_more_sizes = self.slots >= _MANY_SLOTS and not self._in_lockstep
        # First passes are much of the work of rollouts that soon pause, so theirs are batched.
        busy = ceil_div(devices.busy_positions(engine.config), self.capacity)
        is_brief = any(job.pause for job, *_ in requests)
        self._started_at_once = min(busy, self.slots // self.copies) if is_brief else 1

    def first(self, state: Rollout, unstarted: Sequence[deque[list[int]]]) -> PlannedPass:
        """Returns a pass that starts prompts, and takes their slots from each device's queue."""
        whole = (takewhile(lambda rows: len(rows) == self.copies, own) for own in unstarted)
        fills_batch = all(len(list(own)) >= self._started_at_once for own in whole)
        prompts = self._started_at_once if fills_batch else 1
        rows = [[row for _ in range(prompts) if own for row in own.popleft()] for own in unstarted]
        widths = self._full_width(state.prompt_length, state.end, state.settled)
        widest = max(widths[device, own].max(initial=0) for device, own in enumerate(rows))
        shape = Pass("first", int(self._padded("full", widest)), self.copies)
        return PlannedPass(shape, prompts * self.copies, rows)

    def best(
        self, state: Rollout, has_cache: np.ndarray, running: Pass | None, in_flight: np.ndarray
    ) -> PlannedPass | None:
        """Returns the pass that does the most needed positions for its time.

        While another is `running` on the slots `in_flight`, None says to wait for its result.
        """
        needs, is_unknown = self._needs(state, has_cache, running, in_flight)
        if self._sampler.cache == "blocks" and needs["full"].any():
            # It is a rollout's only full pass. One that waited would run its windows alone.
            needs = {"full": needs["full"]}
        overhead = self._saturating * _OVERHEAD_SHARE

        def efficiency(option: tuple[PlannedPass, int]) -> float:
            plan, needed = option
            return needed / (plan.size * plan.shape.width + overhead)

        options = self._options(needs, most_live=int(state.live.sum(axis=1).max()))
        plan, _ = max(options, key=efficiency, default=(None, 0))
        has_no_idle_row = plan and all(len(rows) == plan.size for rows in plan.rows)
        return plan if has_no_idle_row or not is_unknown.any() else None

    def may_run_in_place(self, shape: Pass) -> bool:
        """Says whether such a pass over all slots may work on their caches, and not on a copy."""
        if shape.kind == "full" and self._sampler.cache != "none":
            return self._in_lockstep  # Other slots are seldom ready for a full pass together.
        return shape.kind != "first"

    def related_passes(self, plan: PlannedPass) -> Iterator[tuple[Pass, int]]:
        """Yields the passes, with their sizes, that a run which needs this one will likely need."""
        sampler = self._sampler
        serves_all = self._in_lockstep if plan.shape.kind == "first" else plan.size == self.slots
        full = self._full_width(self._prompt_lengths, self._ends, self._settled)
        widths: Needs = {"full": full}
        if sampler.cache != "none" and not self._slides:
            widths["window"] = self._window_width(
                np.arange((self._ends - self._prompt_lengths).max(), 0, -sampler.block)
            )
        if sampler.cache == "blocks":
            widths["sliding" if self._slides else "commit"] = np.array([2 * sampler.block])
        if self.copies > 1:
            for width in np.unique(self._padded("full", full)).tolist():
                for prompts in {1, self._started_at_once}:
                    yield Pass("first", width, self.copies), prompts * self.copies
            if sampler.cache == "blocks":  # An exact cache needs no full pass after the first.
                del widths["full"]
        for kind, needs in widths.items():
            for width in np.unique(self._padded(kind, needs)).tolist():
                sizes = self._sizes(shape := Pass(kind, width))
                if self._may_serve_all and not self._is_fixed_window(shape):
                    sizes = sizes[-1:] if serves_all else sizes[:-1] or sizes
                yield from ((shape, size) for size in sizes)

    def _options(self, by_kind: Needs, most_live: int) -> Iterator[tuple[PlannedPass, int]]:
        """Yields each pass that could run now, with the number of needed positions in it."""
        for kind, needs in by_kind.items():
            if not needs.any():
                continue
            padded = self._padded(kind, needs)
            for width in np.unique(padded[needs > 0]).tolist():
                # A pass can serve any slot that is no wider. Those that need the most come first.
                servable = np.where(padded <= width, needs, 0)
                order = np.argsort(-servable, axis=1, kind="stable")
                sorted_needs = np.take_along_axis(servable, order, axis=1)
                sizes = self._sizes(shape := Pass(kind, width))
                if self._is_fixed_window(shape):
                    sizes = [next(size for size in sizes if size >= most_live)]
                for size in sizes:
                    needed = sorted_needs[:, :size]
                    rows = [own[:size][each > 0] for own, each in zip(order, needed, strict=True)]
                    yield PlannedPass(shape, size, rows), needed.sum()

    def _needs(
        self, state: Rollout, has_cache: np.ndarray, running: Pass | None, in_flight: np.ndarray
    ) -> tuple[Needs, np.ndarray]:
        """Predicts what the slots will need after the running pass, and says for which it cannot.

        A block is open once its first pass has run. Only window passes are then left for it.
        """
        sampler = self._sampler
        full = self._full_width(state.prompt_length, state.end, state.settled)
        if sampler.cache == "none":
            return {"full": full * (state.live & ~in_flight)}, in_flight
        if self._slides:
            is_unknown = in_flight & bool(running and running.kind == "sliding")
            sliding = 2 * sampler.block * (state.live & has_cache & ~is_unknown)
            return {"full": full * (state.live & ~has_cache), "sliding": sliding}, is_unknown
        live, is_open = np.asarray(state.live), has_cache & np.asarray(state.block_passes > 0)
        block, is_unknown = np.asarray(state.settled) // sampler.block, np.zeros_like(live)
        if running and running.kind != "window":
            is_open = is_open | in_flight  # If that pass finishes the block, the slot sits out.
        elif self._in_lockstep:
            finishing = in_flight & is_open
            # Those that will end or pause with this block need nothing more.
            offsets = np.arange(sampler.span)
            is_later = offsets >= (block[..., None] + 1) * sampler.block
            is_wanted = is_later & (offsets < state.pause_at[..., None])
            has_more = np.any(is_wanted & (state.filled_at == UNFILLED), axis=-1)
            live = live & (has_more | ~finishing)
            block, is_open = block + finishing, is_open & ~finishing
        else:
            is_unknown = in_flight & is_open
            live = live & ~is_unknown
        commits = has_cache & (sampler.cache == "blocks")
        left = state.end - state.prompt_length - block * sampler.block
        needs: Needs = {
            "full": full * (live & ~is_open & ~commits),
            "commit": 2 * sampler.block * (live & ~is_open & commits),
            "window": self._window_width(left) * (live & is_open),
        }
        return needs, is_unknown

    def _full_width(self, prompt_length: Any, end: Any, settled: Any) -> Any:
        """Returns a full pass's positions: the canvas, or up to an exact cache's active block."""
        sampler = self._sampler
        if sampler.cache == "blocks":
            return sampler.origin(prompt_length) + round_up(settled + 1, sampler.block)
        return end

    def _window_width(self, left: np.ndarray) -> np.ndarray:
        """Returns the positions in a window pass, given those from the active block to the end."""
        return left if self._sampler.cache == "prefix" else np.full_like(left, self._sampler.block)

    def _padded(self, kind: PassKind, needs: Any) -> Any:
        """Rounds needed positions up to the widths that passes of this kind come in."""
        sampler = self._sampler
        if kind == "full":
            return np.minimum(self.capacity, round_up(needs, self._full_width_step))
        if sampler.cache == "prefix":
            least_step = max(self._cheap_padding, ceil_div(sampler.span, WIDTHS))
            return np.minimum(sampler.span, round_up(needs, round_up(least_step, sampler.block)))
        return needs

    def _is_fixed_window(self, shape: Pass) -> bool:
        """Says whether this is the sampler's only width of window."""
        return shape.kind in ("window", "sliding") and self._sampler.cache != "prefix"

    def _sizes(self, shape: Pass) -> list[int]:
        """Returns the numbers of rollouts that such a pass comes in, rising.

        One is just enough to saturate a device. Another is all, if they may be ready together.
        """
        if self._sampler.cache == "none":
            return [self.slots]
        if self._is_fixed_window(shape):
            for_the_last_rollouts = [self.slots // 4, self.slots // 2]
            return [*for_the_last_rollouts, self.slots] if self._has_more_sizes else [self.slots]
        enough = ceil_div(self._saturating, shape.width)
        sizes = {enough, self.slots} if self._may_serve_all else {enough}
        if self._has_more_sizes and shape.kind == "full":
            sizes.add(2 * enough)
        return sorted({min(size, self.slots) for size in sizes})


def _settled(job: Job) -> int:
    return job.progress.loop.rollout.settled if job.progress else 0
