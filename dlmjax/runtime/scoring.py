"""Step rewards from a reward model: one causal pass a trace, or over what a trace has gained."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dlmjax.cost import Cost
from dlmjax.errors import DoesNotFitError, require
from dlmjax.runtime import batches, kept_caches, ledger
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.marking import MarkedTrace, mark, mark_lines, mark_steps
from dlmjax.runtime.scoring_passes import Batch, Reading, plan_keeping, plan_plain, start

__all__ = [
    "MarkedTrace",
    "Scored",
    "ScoringState",
    "mark",
    "mark_lines",
    "mark_steps",
    "step_rewards",
]


class ScoringState(NamedTuple):
    """What a reward model has read of a trace. It is a plain value, and holds no device memory."""

    model: str
    ids: bytes
    """As 32-bit integers."""
    rewards: dict[int, float]
    """By their markers' positions."""


class Scored(NamedTuple):
    """A trace's step rewards, and what they cost."""

    scores: list[float] | None
    """None for a trace too long for the reward model."""
    cost: Cost
    state: ScoringState | None = None
    """For a later call's `after`, to score a trace that extends this one."""


def step_rewards(
    engine: Engine,
    traces: Sequence[MarkedTrace],
    after: Sequence[ScoringState | None] | None = None,
) -> list[Scored]:
    """Scores traces in batches of like length, and shares each batch's cost by length.

    With `after`, a trace is charged only for what follows its state, and its cache is kept.
    """
    states = after or [None] * len(traces)
    readings = [
        _reading(engine, index, trace, state)
        for index, (trace, state) in enumerate(zip(traces, states, strict=True))
    ]
    scored: dict[int, Scored] = {}
    for batch in batches.fetched(engine, start(engine, _plan(engine, readings, bool(after)))):
        seconds = engine.device_count * batch.seconds()
        computed = math.prod(batch.result.shape[:-1])
        read = sum(len(reading.new_ids) for own in batch.items for reading in own)
        for reading, logits in _with_logits(batch):
            index, share = reading.trace, len(reading.new_ids) / read
            cost = _cost(engine, reading, share * computed, share * seconds)
            scored[index] = _scored(engine, traces[index], states[index], reading, logits, cost)
    return [scored[index] for index in range(len(traces))]


def _reading(engine: Engine, index: int, trace: MarkedTrace, state: ScoringState | None) -> Reading:
    """Finds how much of a trace its state has settled: shared ids, up to any new marker."""
    ids = np.asarray(trace.ids, np.int32)
    if state is None:
        return Reading(index, ids)
    require(
        isinstance(state, ScoringState) and state.model == engine.name,
        f"each of after must be None, or the state of a trace that {engine.name} scored",
    )
    earlier = np.frombuffer(state.ids, np.int32)
    unscored = (int(marker) for marker in trace.markers if marker not in state.rewards)
    settled = min(batches.common_prefix(earlier, ids), len(ids) - 1, *unscored)
    return Reading(index, ids, earlier, settled)


def _plan(engine: Engine, readings: Sequence[Reading], keeps: bool) -> list[Batch]:
    """Sizes all batches at once, since a running one would make free memory depend on timing."""
    if keeps:
        kept_caches.open_pool(engine)
        with contextlib.suppress(DoesNotFitError):  # Passes that keep nothing may still fit.
            return plan_keeping(engine, readings)
    return plan_plain(engine, readings)


def _with_logits(batch: batches.Started) -> Iterator[tuple[Reading, np.ndarray]]:
    for own, logits in zip(batch.items, batch.result, strict=True):
        yield from zip(own, logits, strict=False)


def _cost(engine: Engine, reading: Reading, computed_positions: float, seconds: float) -> Cost:
    """Returns the cost of the positions that are not settled, whatever had to be computed."""
    whole = ledger.scoring_cost(engine.config, len(reading.ids))
    settled = ledger.scoring_cost(engine.config, reading.settled)
    return Cost(
        passes=whole.passes,
        positions=whole.positions - settled.positions,
        flops=whole.flops - settled.flops,
        computed_positions=computed_positions,
        seconds=seconds,
    )


def _scored(
    engine: Engine,
    trace: MarkedTrace,
    state: ScoringState | None,
    reading: Reading,
    logits: np.ndarray,
    cost: Cost,
) -> Scored:
    """Joins the rewards that the state had to those read from the new positions' logits."""
    markers = np.asarray(trace.markers, int)
    new = markers[markers >= reading.settled]
    rewards = (
        {at: each for at, each in state.rewards.items() if at < reading.settled} if state else {}
    )
    rewards |= zip(new.tolist(), _probabilities(logits[new - reading.start], engine), strict=True)
    state = ScoringState(engine.name, reading.ids.tobytes(), rewards)
    return Scored([rewards[marker] for marker in markers.tolist()], cost, state)


def _probabilities(logits: np.ndarray, engine: Engine) -> list[float]:
    """Returns the sigmoid of a value, or of the right class's lead over the wrong one."""
    logits = logits.astype(float)
    odds = logits[:, 0] if engine.config.value_head else logits[:, 1] - logits[:, 0]
    require(np.isfinite(odds).all(), f"{engine.name} gave non-finite logits")
    return np.exp(-np.logaddexp(0, -odds)).tolist()
