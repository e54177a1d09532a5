"""Step rewards from a process reward model: one causal pass a trace, in batches."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from dlmjax.checkpoints.tokenizer import STEP_MARKER, Tokenizer
from dlmjax.decoding.chunks import WIDE_PASS_OPTIONS
from dlmjax.errors import DlmjaxError, require
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, assemble
from dlmjax.runtime import devices, planning
from dlmjax.runtime.slots import Engine

# The system turn of the reward model's own card.
_SYSTEM = "Please reason step by step, and put your final answer within \\boxed{}."


class MarkedTrace(NamedTuple):
    ids: Sequence[int] | np.ndarray
    markers: Sequence[int] | np.ndarray
    """The position of the marker after each step."""


def mark_steps(tokenizer: Tokenizer, question: str, steps: Sequence[str]) -> MarkedTrace:
    """Markers are placed by id, so text that spells one cannot add a score."""
    require(not isinstance(steps, str), "steps must be a list of texts")
    marker = tokenizer.token_id(STEP_MARKER)
    if marker is None:
        raise DlmjaxError(f"the reward model's tokenizer has no {STEP_MARKER} token")
    first, *rest = steps or [""]
    if tokenizer.has_chat_template:
        turns = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": question}]
        ids = tokenizer.chat(turns, opening=first)
    else:
        ids = tokenizer.encode(question + first)
    markers = [len(ids)]
    for step in rest:
        ids += [marker, *tokenizer.encode(step, start=False)]
        markers.append(len(ids))
    return MarkedTrace([*ids, marker], markers[: len(steps)])


def step_rewards(engine: Engine, traces: Sequence[MarkedTrace]) -> list[list[float]]:
    config = engine.config
    rewards: list[list[float]] = [[] for _ in traces]
    for capacity, indices in planning.buckets([len(trace.ids) for trace in traces]).items():
        wanted = min(len(indices), devices.busy_sequences(config.width, capacity))
        each = planning.pass_bytes(config, engine.dtype, capacity, predicted=0)
        size = planning.balanced(len(indices), planning.fitting(wanted, each, least=1))
        for start in range(0, len(indices), size):
            batch = indices[start : start + size]
            ids, lengths = planning.padded_batch([traces[i].ids for i in batch], size, capacity)
            logits, _ = engine.programs.run(_logits, engine.weights, ids, lengths, config=config)
            for index, row in zip(batch, np.asarray(logits), strict=False):
                wrong, right = row[np.asarray(traces[index].markers, int)].astype(float).T
                require(np.isfinite(wrong - right).all(), f"{engine.name} gave non-finite logits")
                rewards[index] = np.exp(right - np.logaddexp(wrong, right)).tolist()
    return rewards


@partial(jax.jit, static_argnames="config", compiler_options=WIDE_PASS_OPTIONS)
def _logits(
    weights: Weights,
    ids: Int[Array, "traces capacity"],
    lengths: Int[Array, "traces"],
    *,
    config: ModelConfig,
) -> Float[Array, "traces capacity 2"]:
    return jax.vmap(assemble(config, weights).full_pass)(ids, lengths)[0]
