"""Log-likelihoods of continuations: runs the estimators' passes in batches, and sums them."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dlmjax.errors import require, require_count
from dlmjax.kernels.arrays import ceil_div, round_up
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, assemble
from dlmjax.runtime import batches, devices, estimators, memory, planning
from dlmjax.runtime.batches import Shape, Started
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.estimators import Term
from dlmjax.runtime.pairs import Joined
from dlmjax.runtime.programs import Call, Program

MAX_DRAWS = 1_000_000
# The most positions that go through the head at once, which bounds the logits in memory.
_HEAD_ROWS = 256


class _Batch(NamedTuple):
    """One device's sequences, and a flat list of the log-probabilities to read from them."""

    ids: Int[Any, "size width"]
    lengths: Int[Any, "size"]
    context_lengths: Int[Any, "size"]
    rows: Int[Any, "chunks head_rows"]
    """Each read's output, counted through all the sequences."""
    targets: Int[Any, "chunks head_rows"]
    reads: Int[Any, ""]
    """How many are not padding. It is traced, so that other continuations share the program."""
    cfg_scale: Float[Any, ""] | None


def log_likelihoods(
    engine: Engine, pairs: Sequence[Joined], *, draws: int, cfg_scale: float, seed: int
) -> list[float]:
    """Returns each continuation's natural log-likelihood, or for diffusion an estimate of it."""
    _check(engine, draws, cfg_scale, seed)
    config = engine.config
    spans = [span for at, pair in enumerate(pairs) for span in estimators.spans(config, at, *pair)]
    spans.sort(key=lambda span: -len(span.ids))
    count = sum(estimators.pass_count(config, span, draws) for span in spans)
    # All are sized now, since a running batch would make the free memory depend on timing.
    lengths = {estimators.pass_length(config, span) for span in spans}
    shapes = {length: _shape(engine, length, count, bool(cfg_scale)) for length in lengths}
    terms = chain.from_iterable(estimators.terms(config, span, draws, seed) for span in spans)

    totals = [0.0] * len(pairs)
    for batch in batches.fetched(engine, _start(engine, terms, shapes, cfg_scale)):
        for own, log_probs in zip(batch.items, batch.result, strict=True):
            ends = np.cumsum([len(term.rows) for term in own], dtype=int)
            for term, read in zip(own, np.split(log_probs.astype(float), ends), strict=False):
                totals[term.span.pair] += float(term.weight * read.sum())
    require(np.isfinite(totals).all(), f"{engine.name} gave non-finite logits in {engine.dtype}")
    return totals


def _check(engine: Engine, draws: int, cfg_scale: float, seed: int) -> None:
    config, name = engine.config, engine.name
    require(not config.scores_steps, f"{name} is a reward model: it gives text no likelihood")
    require_count("draws", draws, MAX_DRAWS)
    require(isinstance(seed, Integral), f"seed must be a whole number, not {seed!r}")
    require(
        isinstance(cfg_scale, Real) and 0 <= cfg_scale < math.inf,
        f"cfg_scale must be 0 or more, not {cfg_scale!r}",
    )
    if config.causal:
        require(not cfg_scale, f"cfg_scale needs a diffusion model, and {name} is autoregressive")
    else:
        require(config.mask_id is not None, f"{name} needs a tokenizer that names its mask")


def _shape(engine: Engine, length: int, count: int, is_guided: bool) -> Shape:
    config, dtype, copies = engine.config, engine.dtype, 1 + is_guided
    head = copies * memory.pass_bytes(config, dtype, positions=0, predicted=_head_rows(config))
    reserved = head + memory.fetched_expert_bytes(config, dtype)
    return batches.full_pass_shape(engine, length, count, copies=copies, reserved=reserved)


def _head_rows(config: ModelConfig) -> int:
    return min(_HEAD_ROWS, devices.saturating_positions(config))


def _start(
    engine: Engine, terms: Iterator[Term], shapes: dict[int, Shape], cfg_scale: float
) -> Iterator[Started]:
    """Starts batches of terms, which come longest first. Each is as wide as its first."""
    call = partial(_call, engine, cfg_scale)

    def all_shapes() -> Iterator[Call]:
        return (call(shape, batches.per_device([], engine)) for shape in set(shapes.values()))

    for first in terms:
        shape = shapes[len(first.ids)]
        rest = islice(terms, engine.device_count * shape.size - 1)
        own = batches.per_device([first, *rest], engine)
        log_probs, seconds = engine.programs.start_timed(call(shape, own), all_shapes)
        yield Started(own, log_probs, [seconds])


def _call(engine: Engine, cfg_scale: float, shape: Shape, terms: Sequence[Sequence[Term]]) -> Call:
    """Packs each device's terms into the program's arrays."""
    ids, lengths = planning.padded_batch([[term.ids for term in own] for own in terms], *shape)
    count, head_rows = engine.device_count, _head_rows(engine.config)
    rows, targets = np.zeros((2, count, round_up(math.prod(shape), head_rows)), np.int32)
    context_lengths, reads = np.zeros_like(lengths), np.zeros(count, np.int32)
    for device, own in enumerate(terms):
        for number, term in enumerate(own):
            at = device, slice(reads[device], reads[device] + len(term.rows))
            rows[at], targets[at] = number * shape.width + term.rows, term.targets
            context_lengths[device, number] = term.span.context_length
            reads[device] += len(term.rows)
    rows, targets = (each.reshape(count, -1, head_rows) for each in (rows, targets))
    scale = np.full(count, cfg_scale, np.float32) if cfg_scale else None
    batch = _Batch(ids, lengths, context_lengths, rows, targets, reads, scale)
    return _LOG_PROBS(engine.weights, batch, config=engine.config)


def _log_probs(weights: Weights, batch: _Batch, *, config: ModelConfig) -> Float[Array, "reads"]:
    """Returns the targets' log-probabilities, applying the head to a chunk of them at a time."""
    model, copies = assemble(config, weights), [batch.ids]
    if batch.cfg_scale is not None:
        in_context = jnp.arange(batch.ids.shape[1]) < batch.context_lengths[:, None]
        copies.append(jnp.where(in_context, jnp.array(config.mask_id), batch.ids))
    lengths = jnp.tile(batch.lengths, len(copies))
    hidden = jax.vmap(model.hidden_states)(jnp.concatenate(copies), lengths)
    hidden = hidden.reshape(len(copies), -1, config.width)

    def read_chunk(number: Array, log_probs: Array) -> Array:
        logits = jax.vmap(model.logits)(hidden[:, batch.rows[number]])
        guided, unguided = logits[0], logits[-1]
        if batch.cfg_scale is not None:
            guided = unguided + (batch.cfg_scale + 1) * (guided - unguided)
        chosen = jnp.take_along_axis(guided, batch.targets[number][:, None], axis=1)[:, 0]
        return log_probs.at[number].set(chosen - jax.nn.logsumexp(guided, axis=1))

    chunks = ceil_div(batch.reads, batch.rows.shape[1])
    return jax.lax.fori_loop(0, chunks, read_chunk, jnp.zeros(batch.rows.shape)).ravel()


_LOG_PROBS = Program(_log_probs, shared=1, prefers_cublas=True)
