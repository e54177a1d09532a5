"""One diffusion rollout on the host: how it begins, where it pauses, and what it has done."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dlmjax.decoding.chunks import MAX_PASSES
from dlmjax.decoding.fill_rules import Schedule
from dlmjax.decoding.rollout import GIVEN, UNFILLED, Rollout
from dlmjax.decoding.samplers import Diffusion, Pause
from dlmjax.decoding.stateful_rules import RevisingRule
from dlmjax.runtime.generation import Edit, Job

Passes = Sequence[np.ndarray]
"""A row of `Rollout.recent` for each pass of a revising rule. Other rules have none."""


class Saved(NamedTuple):
    """What a paused rollout keeps: its state in NumPy arrays, its rule's too, and its passes."""

    rollout: Rollout
    passes: Passes


class History(NamedTuple):
    """The work that a rollout's kept tokens needed."""

    fill_order: list[int]
    block_passes: list[int]
    steps: int


def end_of(job: Job, sampler: Diffusion) -> int:
    """Returns where a job's last position ends. Aligned blocks may run past its length."""
    end = len(job.prompt) + job.length
    return end + -end % sampler.block if sampler.aligned else end


def begin(job: Job, sampler: Diffusion, mask_id: int) -> Rollout:
    """Returns a rollout before its first pass, with a canvas that is not padded."""
    prompt, end = len(job.prompt), end_of(job, sampler)
    canvas, origin = np.full(end, mask_id, np.int32), sampler.origin(prompt)
    canvas[:prompt] = job.prompt
    filled_at = np.full(sampler.span, GIVEN, np.int32)
    filled_at[prompt - origin : end - origin] = UNFILLED
    tail = None
    if job.infill is not None:
        given = np.flatnonzero(~job.infill.is_blank)
        canvas[prompt + given] = job.infill.ids[given]
        filled_at[prompt - origin + given] = GIVEN
        tail = np.int32(prompt - origin + given.max(initial=-1) + 1)
    zero, no = np.int32(0), np.False_
    is_revised = isinstance(sampler.fill, RevisingRule)
    fields: dict[str, Any] = {
        "canvas": canvas,
        "prompt_length": np.int32(prompt),
        "end": np.int32(end),
        "filled_at": filled_at,
        "settled": np.int32(prompt - origin),
        "log_probs": np.zeros(sampler.span, np.float32),
        **dict.fromkeys(("pause_at", "passes", "block_passes"), zero),
        **dict.fromkeys(("key", "opening_key"), job.key),
        **dict.fromkeys(("live", "needs_check", "paused", "non_finite"), no),
        "tail": tail,
        "recent": np.zeros((MAX_PASSES, 1 + sampler.block), np.int32) if is_revised else None,
    }
    return Rollout(**fields)


def pause_at(rollout: Rollout, sampler: Diffusion, pause: Pause | None) -> int:
    """Returns how many positions must be settled for a pause in tokens or blocks."""
    if pause is None:
        return sampler.span
    left = np.flatnonzero(rollout.filled_at != GIVEN)
    left = left[left >= int(rollout.settled)]
    ends, blocks = [sampler.span], np.unique(left // sampler.block)
    if pause.tokens and pause.tokens <= len(left):
        ends.append(int(left[pause.tokens - 1]) + 1)
    if pause.blocks and pause.blocks <= len(blocks):
        ends.append((int(blocks[pause.blocks - 1]) + 1) * sampler.block)
    return min(ends)


def history(filled_at: np.ndarray, sampler: Diffusion, kept: np.ndarray, is_cut: bool) -> History:
    """Reads the work from the steps that filled each position. Steps past a cut were not needed."""
    order = filled_at[kept]
    if is_cut:
        filled_at = np.where(filled_at <= order.max(), filled_at, UNFILLED)
    blocks = filled_at.reshape(-1, sampler.block)
    # Every pass fills something, so a block's passes are its distinct steps.
    block_passes = [len({step for step in steps if step >= 0}) for steps in blocks.tolist()]
    steps = int(filled_at.max()) + 1
    if isinstance(sampler.fill, Schedule) and UNFILLED not in filled_at:
        steps = sampler.fill.steps * sum(map(bool, block_passes))
    return History(order.tolist(), block_passes, steps)


def revised_history(
    passes: Passes, sampler: Diffusion, kept: np.ndarray, is_cut: bool, mask_id: int
) -> tuple[History, list[Edit]]:
    """Replays a revising rule's passes, and returns their work and the edits of the kept tokens."""
    size, index_of = sampler.block, {offset: index for index, offset in enumerate(kept.tolist())}
    if is_cut:
        passes = [row for row in passes if row[0] <= kept[-1] // size]
    tokens = np.full(sampler.span, mask_id)
    first_filled: dict[int, int] = {}
    edits = []
    for step, row in enumerate(passes):
        start, after = int(row[0]) * size, row[1:]
        before = tokens[start : start + size]
        for at in np.flatnonzero(before != after).tolist():
            index = index_of.get(start + at)
            if index is not None and first_filled.setdefault(index, step) < step:
                old, new = (None if ids[at] == mask_id else int(ids[at]) for ids in (before, after))
                edits.append(Edit(step, index, old, new))
        before[:] = after
    order = [first_filled[index] for index in range(len(kept))]
    return History(order, np.bincount([row[0] for row in passes]).tolist(), len(passes)), edits
