"""Step rewards from a reward model: one causal pass a trace, in batches."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from dlmjax.checkpoints.tokenizer import STEP_MARKER, Tokenizer
from dlmjax.cost import Cost
from dlmjax.errors import DlmjaxError, require
from dlmjax.kernels.arrays import ceil_div
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, assemble
from dlmjax.runtime import devices, ledger, memory, planning
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.programs import Call, Program

# The system turn of the reward model's own card.
_SYSTEM = "Please reason step by step, and put your final answer within \\boxed{}."


class MarkedTrace(NamedTuple):
    """A question and its steps, as the ids that a reward model reads."""

    ids: Sequence[int] | np.ndarray
    markers: Sequence[int] | np.ndarray
    """Where each step's reward is read."""

    def up_to_last_marker(self) -> "MarkedTrace":
        """Drops the ids after the last marker, which a causal model's rewards do not depend on."""
        is_marked = all(0 <= marker < len(self.ids) for marker in self.markers)
        require(is_marked, "a marker's position is outside its trace")
        last = int(max(self.markers, default=len(self.ids)))
        return self._replace(ids=self.ids[: last + 1])


class Scored(NamedTuple):
    """A trace's step rewards, and what they cost."""

    scores: list[float] | None
    """None for a trace too long for the reward model."""
    cost: Cost


def mark(
    config: ModelConfig, tokenizer: Tokenizer, question: str, steps: Sequence[str]
) -> MarkedTrace:
    """Renders a question and its steps as this kind of reward model reads them."""
    require(not isinstance(steps, str), "steps must be a list of texts")
    return (mark_lines if config.value_head else mark_steps)(tokenizer, question, steps)


def mark_lines(tokenizer: Tokenizer, question: str, lines: Sequence[str]) -> MarkedTrace:
    """Renders lines as the answer to the question, each to be read at its own last token."""
    ids, closing = _around_answer(tokenizer, {"user": question}, opening="")
    markers = []
    for line in lines:
        ids += tokenizer.encode(line + "\n", start=False)
        markers.append(len(ids) - 1)
    return MarkedTrace(ids + closing, markers)


def mark_steps(tokenizer: Tokenizer, question: str, steps: Sequence[str]) -> MarkedTrace:
    """Renders the turns of the process reward model's card, with a marker after each step.

    Markers are placed by id, so text that spells one cannot add a score.
    """
    marker = tokenizer.token_id(STEP_MARKER)
    if marker is None:
        raise DlmjaxError(f"the reward model's tokenizer has no {STEP_MARKER} token")
    # The first step is encoded with what precedes it, as in the whole text: they may share a token.
    first, *rest = steps or [""]
    ids, closing = _around_answer(tokenizer, {"system": _SYSTEM, "user": question}, opening=first)
    markers = [len(ids)]
    for step in rest:
        ids += [marker, *tokenizer.encode(step, start=False)]
        markers.append(len(ids))
    return MarkedTrace([*ids, marker, *closing], markers[: len(steps)])


def _around_answer(
    tokenizer: Tokenizer, turns: Mapping[str, str], opening: str
) -> tuple[list[int], list[int]]:
    """Returns the ids up to an answer's `opening`, and after its end. `turns` are texts by role."""
    if not tokenizer.has_chat_template:
        return tokenizer.encode(turns["user"] + opening), []
    messages = [{"role": role, "content": text} for role, text in turns.items()]
    return tokenizer.around_answer(messages, opening)


def step_rewards(engine: Engine, traces: Sequence[MarkedTrace]) -> list[Scored]:
    """Scores traces in batches of like length, and shares each batch's cost by length."""
    count = engine.device_count
    # All are sized now, since a running batch would make the free memory depend on timing.
    waiting = deque(_batches(engine, [len(trace.ids) for trace in traces]))

    def call(shape: tuple[int, int], batch: Sequence[int] = ()) -> Call:
        per_device = [[traces[at].ids for at in batch[device::count]] for device in range(count)]
        ids, lengths = planning.padded_batch(per_device, *shape)
        return _LOGITS(engine.weights, ids, lengths, config=engine.config)

    def narrower(length: int) -> Iterator[Call]:
        lengths = range(length, 0, -planning.LEAST_STEP) if waiting else ()
        return map(call, {_batch_shape(engine, each, len(traces)) for each in lengths})

    scored: dict[int, Scored] = {}
    in_flight: deque[tuple[list[int], Array, Future[float]]] = deque()
    while waiting or in_flight:
        # One batch stays queued behind the running one, so that the devices need not wait.
        while waiting and len(in_flight) < 2:
            shape, batch = waiting.popleft()
            related_calls = partial(narrower, len(traces[batch[0]].ids))
            in_flight.append(
                (batch, *engine.programs.start_timed(call(shape, batch), related_calls))
            )
        batch, logits, timing = in_flight.popleft()
        seconds = count * timing.result()
        needed = sum(len(traces[index].ids) for index in batch)
        computed = math.prod(logits.shape[:-1])
        rows = np.concatenate(engine.programs.fetch(logits).swapaxes(0, 1))
        for index, row in zip(batch, rows, strict=False):
            ids, markers = traces[index]
            share, cost = len(ids) / needed, ledger.scoring_cost(engine.config, len(ids))
            cost = replace(cost, computed_positions=share * computed, seconds=share * seconds)
            scored[index] = Scored(_probabilities(row[np.asarray(markers, int)], engine), cost)
    return [scored[index] for index in range(len(traces))]


def _batches(engine: Engine, lengths: Sequence[int]) -> Iterator[tuple[tuple[int, int], list[int]]]:
    """Yields each batch's shape and traces' indices: longest first, as wide as its first trace."""
    left = deque(sorted(range(len(lengths)), key=lambda index: -lengths[index]))
    while left:
        size, _ = shape = _batch_shape(engine, lengths[left[0]], len(lengths))
        yield shape, [left.popleft() for _ in range(min(engine.device_count * size, len(left)))]


def _batch_shape(engine: Engine, length: int, traces: int) -> tuple[int, int]:
    """Returns a device's traces, a power of two, and their width: few shapes, so few programs."""
    config = engine.config
    width = planning.causal_width(length, devices.saturating_positions(config))
    each = memory.pass_bytes(config, engine.dtype, width, predicted=0)
    wanted = min(
        ceil_div(devices.busy_positions(config), width), ceil_div(traces, engine.device_count)
    )
    fitting = memory.count_that_fits(wanted, each, least=1)
    return 1 << (fitting.bit_length() - 1), width


def _probabilities(logits: np.ndarray, engine: Engine) -> list[float]:
    """Returns the sigmoid of a value, or of the right class's lead over the wrong one."""
    odds = logits[:, 0] if engine.config.value_head else np.diff(logits.astype(float))[:, 0]
    require(np.isfinite(odds).all(), f"{engine.name} gave non-finite logits")
    return np.exp(-np.logaddexp(0, -odds.astype(float))).tolist()


def _logits(
    weights: Weights,
    ids: Int[Array, "traces width"],
    lengths: Int[Array, "traces"],
    *,
    config: ModelConfig,
) -> Float[Array, "traces width classes"]:
    return jax.vmap(assemble(config, weights).full_pass)(ids, lengths)[0]


_LOGITS = Program(_logits, shared=1, prefers_cublas=True)
