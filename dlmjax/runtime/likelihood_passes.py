"""Runs the passes of likelihoods in batches, and reads their targets' log-probabilities."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from dlmjax.kernels.arrays import ceil_div, round_up
from dlmjax.kernels.attention import attend
from dlmjax.models.attention import Heads, KeysValues
from dlmjax.models.config import ModelConfig
from dlmjax.models.parts import Hidden
from dlmjax.models.transformer import Ids, Transformer
from dlmjax.models.weights import Weights, assemble
from dlmjax.runtime import batches, devices, memory, planning
from dlmjax.runtime.batches import Shape, Started
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.estimators import Term
from dlmjax.runtime.prefix_trees import Pass, Tree
from dlmjax.runtime.programs import Call, Program

# The most positions that go through the head at once, which bounds the logits in memory.
_HEAD_ROWS = 256
# For each head and pair of a tree's positions: its mask, which fused attention takes as a bias.
_MASK_BYTES = 3


class Reads(NamedTuple):
    """What the model gives at each of a term's rows."""

    log_probs: Float[Any, "reads"]
    """Of the targets."""
    top_log_probs: Float[Any, "reads"]
    is_top: Bool[Any, "reads"]
    """Whether the target is the likeliest token."""


class _Batch(NamedTuple):
    """One device's sequences, and a flat list of the log-probabilities to read from them."""

    ids: Int[Any, "size width"]
    lengths: Int[Any, "size"]
    context_lengths: Int[Any, "size"]
    trees: Tree | None
    rows: Int[Any, "chunks head_rows"]
    """Each read's output, counted through all the sequences."""
    targets: Int[Any, "chunks head_rows"]
    reads: Int[Any, ""]
    """How many are not padding. It is traced, so that other continuations share the program."""
    cfg_scale: Float[Any, ""] | None


def shape(engine: Engine, length: int, count: int, *, is_guided: bool, is_tree: bool) -> Shape:
    """Returns the shape for passes of this length, in a call that has `count` in all."""
    config, dtype, copies = engine.config, engine.dtype, 1 + is_guided
    head = copies * memory.pass_bytes(config, dtype, positions=0, predicted=_head_rows(config))
    masks = _MASK_BYTES * config.heads * length * (length + devices.busy_positions(config))
    reserved = head + is_tree * masks + memory.fetched_expert_bytes(config, dtype)
    return batches.full_pass_shape(engine, length, count, copies=copies, reserved=reserved)


def run(
    engine: Engine, passes: Iterable[Pass], shapes: dict[int, Shape], cfg_scale: float
) -> Iterator[tuple[Term, Reads]]:
    """Yields each term with its reads. The passes come widest first, and `shapes` is by width."""
    for batch in batches.fetched(engine, _start(engine, iter(passes), shapes, cfg_scale)):
        for device, own in enumerate(batch.items):
            end = 0
            for term in chain.from_iterable(each.terms for each in own):
                start, end = end, end + len(term.rows)
                yield term, Reads(*(column[device, start:end] for column in batch.result))


def _head_rows(config: ModelConfig) -> int:
    return min(_HEAD_ROWS, devices.saturating_positions(config))


def _start(
    engine: Engine, passes: Iterator[Pass], shapes: dict[int, Shape], cfg_scale: float
) -> Iterator[Started]:
    """Starts batches of passes. Each is as wide as its first."""
    for first in passes:
        shape = shapes[first.width]
        taken = [first, *islice(passes, engine.device_count * shape.size - 1)]
        call = partial(_call, engine, cfg_scale, any(each.tree for each in taken))
        empty = partial(call, batches.per_device([], engine))
        own = batches.per_device(taken, engine)
        related_calls = partial(map, empty, set(shapes.values()))
        reads, seconds = engine.programs.start_timed(call(own, shape), related_calls)
        yield Started(own, reads, [seconds])


def _call(
    engine: Engine, cfg_scale: float, is_tree: bool, passes: Sequence[Sequence[Pass]], shape: Shape
) -> Call:
    """Packs each device's passes into the program's arrays."""
    ids, lengths = planning.padded_batch([[each.ids for each in own] for own in passes], *shape)
    count, head_rows = engine.device_count, _head_rows(engine.config)
    # Terms that share a pass may read it more often than it has positions.
    most = max(sum(len(term.rows) for each in own for term in each.terms) for own in passes)
    room = math.prod(shape)
    room = round_up(room if most <= room else planning.bucket_size(most, per_doubling=1), head_rows)
    rows, targets = np.zeros((2, count, room), np.int32)
    context_lengths, reads = np.zeros_like(lengths), np.zeros(count, np.int32)
    for device, own in enumerate(passes):
        for number, each in enumerate(own):
            context_lengths[device, number] = each.terms[0].span.context_length
            for term in each.terms:
                at = device, slice(reads[device], reads[device] + len(term.rows))
                rows[at], targets[at] = number * shape.width + term.rows, term.targets
                reads[device] += len(term.rows)
    rows, targets = (each.reshape(count, -1, head_rows) for each in (rows, targets))
    scale = np.full(count, cfg_scale, np.float32) if cfg_scale else None
    trees = _padded_trees(passes, shape) if is_tree else None
    batch = _Batch(ids, lengths, context_lengths, trees, rows, targets, reads, scale)
    return _READ(engine.weights, batch, config=engine.config)


def _padded_trees(passes: Sequence[Sequence[Pass]], shape: Shape) -> Tree:
    """Returns all the passes' trees. Padding and plain sequences are chains."""
    positions = np.tile(np.arange(shape.width, dtype=np.int32), (len(passes), shape.size, 1))
    subtree_ends = np.full_like(positions, shape.width)
    for device, own in enumerate(passes):
        for number, each in enumerate(own):
            if each.tree:
                at = device, number, slice(len(each.ids))
                positions[at], subtree_ends[at] = each.tree
    return Tree(positions, subtree_ends)


def _read(weights: Weights, batch: _Batch, *, config: ModelConfig) -> Reads:
    """Returns all the reads, applying the head to a chunk of them at a time."""
    model, copies = assemble(config, weights), [batch.ids]
    if batch.cfg_scale is not None:
        in_context = jnp.arange(batch.ids.shape[1]) < batch.context_lengths[:, None]
        copies.append(jnp.where(in_context, jnp.array(config.mask_id), batch.ids))
    if batch.trees is None:
        lengths = jnp.tile(batch.lengths, len(copies))
        hidden = jax.vmap(model.hidden_states)(jnp.concatenate(copies), lengths)
    else:
        hidden = jax.vmap(partial(_tree_states, model))(batch.ids, batch.trees)
    hidden = hidden.reshape(len(copies), -1, config.width)

    def read_chunk(number: Array, reads: Reads) -> Reads:
        logits = jax.vmap(model.logits)(hidden[:, batch.rows[number]])
        guided, unguided, targets = logits[0], logits[-1], batch.targets[number]
        if batch.cfg_scale is not None:
            guided = unguided + (batch.cfg_scale + 1) * (guided - unguided)
        chosen = jnp.take_along_axis(guided, targets[:, None], axis=1)[:, 0]
        total = jax.nn.logsumexp(guided, axis=1)
        chunk = Reads(chosen - total, guided.max(axis=1) - total, _likeliest(guided) == targets)
        return jax.tree.map(lambda old, new: old.at[number].set(new), reads, chunk)

    chunks, zeros = ceil_div(batch.reads, batch.rows.shape[1]), jnp.zeros(batch.rows.shape)
    reads = jax.lax.fori_loop(0, chunks, read_chunk, Reads(zeros, zeros, zeros.astype(bool)))
    return jax.tree.map(jnp.ravel, reads)


def _likeliest(logits: Float[Array, "rows vocab"]) -> Array:
    """Returns each row's argmax. A CPU finds it five times as fast from two float reductions."""
    if devices.has_accelerator():
        return logits.argmax(axis=1)
    ids = jnp.arange(logits.shape[1], dtype=jnp.float32)
    return jnp.where(logits == logits.max(axis=1, keepdims=True), ids, jnp.inf).min(axis=1)


def _tree_states(model: Transformer, ids: Ids, tree: Tree) -> Hidden:
    """Computes a prefix tree up to the head."""
    index = jnp.arange(len(ids))
    is_ancestor = (index <= index[:, None]) & (index[:, None] < tree.subtree_ends)
    attends = [Partial(_over_ancestors, is_ancestor=is_ancestor)] * model.config.layers
    return model.through_layers(ids, tree.positions, attends, None)[0]


def _over_ancestors(
    queries: Heads, fresh: KeysValues, *, is_ancestor: Array
) -> tuple[Heads, KeysValues]:
    mask = jnp.tile(is_ancestor, (queries.shape[1], 1, 1))  # cuDNN's vmap needs one a head.
    return attend(queries, key=fresh.keys, value=fresh.values, mask=mask), fresh


_READ = Program(_read, shared=1, prefers_cublas=True)
