"""The diffusion loop: one step for one rollout, mapped over slots."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dlmjax.decoding import chunks, filling
from dlmjax.decoding.chunks import TokenRoles
from dlmjax.decoding.packed_state import PackedState, pack
from dlmjax.decoding.rollout import GIVEN, UNFILLED, Rollout
from dlmjax.decoding.samplers import Diffusion
from dlmjax.models.attention import Cache
from dlmjax.models.config import ModelConfig
from dlmjax.models.transformer import Transformer
from dlmjax.models.weights import Weights, assemble

PassKind = Literal["first", "full", "commit", "window", "sliding"]


class Pass(NamedTuple):
    """The shape of a pass: what it recomputes, and over how many positions.

    A `full` pass covers the canvas and rewrites the cache, and a `first` pass is one full pass for
    rollouts that still have the same canvas. A `window` starts at the active block, and reads the
    cache for the rest. A `commit` is a window over the block before too, whose final keys and
    values it keeps. A `sliding` pass is a commit that serves open blocks as well, so it can repeat
    from one block into the next. For a rollout that resumes inside a block, a `full` or `first`
    pass fills nothing, and rebuilds the cache as the block's opening left it.
    """

    kind: PassKind
    width: int
    copies: int = 1
    """How many rollouts in a row share each canvas of a `first` pass."""


class Resident(NamedTuple):
    """What stays on the device between chunks, with a row for each slot."""

    cache: Cache
    rule_states: Any


# The rollouts of a `first` pass are alike in these fields, which are all that the model reads.
_SHARED_FIELDS = ("canvas", "prompt_length", "end", "filled_at", "settled")
_FIRST_PASS_AXES: Any = Rollout._make(None if f in _SHARED_FIELDS else 0 for f in Rollout._fields)


class ChunkInput(NamedTuple):
    """What the host sends with a chunk, which it may do before the last one has come back."""

    rollouts: Rollout
    is_current: Bool[Any, "slots"]
    """Where `rollouts` holds; the other slots go on from the last chunk's result."""
    is_served: Bool[Any, "slots"]
    rows: Int[Any, "size"] | None
    """The slots to compute, padded with numbers past the last. None computes all in place."""
    numbers: list[Any]
    """Those that `tracing.split` took out of the sampler."""


ChunkOutput = PackedState[tuple[Rollout, Array]]
"""Every slot's rollout, and the number of passes."""


def run_chunk(
    weights: Weights,
    roles: TokenRoles,
    resident: Resident,
    last: ChunkOutput,
    packed: PackedState[ChunkInput],
    *,
    config: ModelConfig,
    sampler: Diffusion,
    shape: Pass,
) -> tuple[ChunkOutput, Resident]:
    """Runs passes of one shape on the slots that it serves."""
    given = packed.unpack()
    choose = jax.vmap(chunks.select)
    state = choose(given.is_current, given.rollouts, last.unpack()[0])
    state = state._replace(
        needs_check=jnp.zeros_like(state.needs_check), rule_state=resident.rule_states
    )
    rollouts = state._replace(live=state.live & given.is_served)
    if given.rows is not None:
        rollouts = chunks.take(rollouts, given.rows)
        rollouts = rollouts._replace(live=rollouts.live & (given.rows < len(state.live)))
    step = partial(_step, assemble(config, weights), sampler, given.numbers, roles, shape)
    rollouts, cache, passes = _run_passes(
        step, sampler, shape, rollouts, resident.cache, given.rows
    )
    state = choose(given.is_served, chunks.store(state, given.rows, rollouts), state)
    return pack((state._replace(rule_state=None), passes)), Resident(cache, state.rule_state)


def _run_passes(
    one_step: Callable[[Rollout, Cache], tuple[Rollout, Cache]],
    sampler: Diffusion,
    shape: Pass,
    rollouts: Rollout,
    cache: Cache,
    rows: Array | None,
) -> tuple[Rollout, Cache, Array]:
    """Steps the rollouts, and returns them, all slots' cache and the number of passes.

    A pass that only opens a cached block runs once. Others repeat until the host is needed.
    """
    step = jax.vmap(one_step)
    own: Cache = []
    if shape.kind == "first":
        step = partial(_step_copies, one_step, shape.copies)
    elif shape.kind != "full" or rows is None:
        own = cache if rows is None else chunks.take(cache, rows)
    if sampler.cache != "none" and shape.kind in ("first", "full", "commit"):
        (rollouts, own), passes = step(rollouts, own), jnp.int32(1)
    elif shape.kind == "window" and sampler.passes_per_block:
        passes = jnp.int32(count := sampler.passes_per_block - 1)
        rollouts, own = jax.lax.fori_loop(0, count, lambda _, held: step(*held), (rollouts, own))
    else:
        rollouts, own, passes = chunks.repeat(
            step, partial(_is_running, sampler, shape), rollouts, own
        )
    if rows is not None:
        # Each window pass overwrites all that the last one wrote, so its copy can be dropped.
        own = cache if shape.kind == "window" else chunks.store(cache, rows, own)
    return rollouts, own, passes


def _step_copies(
    one_step: Callable[[Rollout, Cache], tuple[Rollout, Cache]],
    copies: int,
    rollouts: Rollout,
    cache: Cache,
) -> tuple[Rollout, Cache]:
    """Steps rollouts that come in runs of `copies` with one canvas, reading each canvas once."""
    runs = jax.tree.map(lambda field: field.reshape(-1, copies, *field.shape[1:]), rollouts)
    runs = runs._replace(**{name: getattr(runs, name)[:, 0] for name in _SHARED_FIELDS})
    # vmap computes once what depends on unmapped arguments alone.
    stepped = jax.vmap(jax.vmap(one_step, (_FIRST_PASS_AXES, 0)))(runs, cache)
    return jax.tree.map(lambda field: jax.lax.collapse(field, 0, 2), stepped)


def _is_running(sampler: Diffusion, shape: Pass, rollout: Rollout) -> Array:
    """Says whether a pass fills anything. Windows are for open blocks, and the rest open them."""
    if sampler.cache == "none" or shape.kind == "sliding":
        return rollout.live
    return rollout.live & ((rollout.block_passes > 0) == (shape.kind == "window"))


def _step(
    model: Transformer,
    sampler: Diffusion,
    numbers: list[Array],
    roles: TokenRoles,
    shape: Pass,
    rollout: Rollout,
    cache: Cache,
) -> tuple[Rollout, Cache]:
    """Runs one pass for one rollout, and fills some of its active block."""
    start = sampler.origin(rollout.prompt_length)
    start += filling.active_block(sampler, rollout) * sampler.block
    predicted = _predicted_offsets(sampler, rollout)
    if shape.kind in ("first", "full"):
        canvas = _canvas_at_opening(model.config, sampler, rollout, start)[: shape.width]
        logits, cache = _full_pass(model, sampler, rollout, canvas, start + predicted, cache)
    else:
        behind = 0 if shape.kind == "window" else jnp.minimum(start, sampler.block)
        positions = start - behind + jnp.arange(shape.width)
        ids, rows = rollout.canvas[positions], _predicting_rows(model.config, behind + predicted)
        logits, cache = model.window_pass(ids, positions, rollout.end, cache, rows)
    advanced = filling.fill(sampler, model.config.mask_id, numbers, roles, rollout, logits)
    return chunks.select(_is_running(sampler, shape, rollout), advanced, rollout), cache


def _predicted_offsets(sampler: Diffusion, rollout: Rollout) -> Int[Array, "rows"]:
    """Returns the positions that reach the vocabulary, counted from the active block's start."""
    offsets = jnp.arange(sampler.block)
    if not sampler.looks_ahead:
        return offsets
    number = filling.active_block(sampler, rollout)
    has_masks = jnp.any(rollout.filled_at.reshape(-1, sampler.block) == UNFILLED, axis=1)
    following = jnp.argmax(has_masks & (jnp.arange(len(has_masks)) > number))
    return jnp.append(offsets, jnp.maximum(following - number, 0) * sampler.block + offsets)


def _canvas_at_opening(
    config: ModelConfig, sampler: Diffusion, rollout: Rollout, start: Array
) -> Int[Array, "capacity"]:
    """Returns what a full pass reads: with a cache, the canvas before its block had any pass."""
    if sampler.cache == "none":
        return rollout.canvas
    is_written = (jnp.arange(len(rollout.canvas)) >= start) & ~_is_given(sampler, rollout)
    return jnp.where(is_written, jnp.array(config.mask_id), rollout.canvas)


def _is_given(sampler: Diffusion, rollout: Rollout) -> Bool[Array, "capacity"]:
    """Marks the prompt, and a `Canvas`'s text after it."""
    positions = jnp.arange(len(rollout.canvas))
    is_given = positions < rollout.prompt_length
    if rollout.tail is None:
        return is_given
    offsets = jnp.clip(positions - sampler.origin(rollout.prompt_length), 0, sampler.span - 1)
    return is_given | (rollout.filled_at[offsets] == GIVEN)


def _full_pass(
    model: Transformer,
    sampler: Diffusion,
    rollout: Rollout,
    canvas: Int[Array, "width"],
    predicted: Int[Array, "rows"],
    kept: Cache,
) -> tuple[Float[Array, "rows vocab"], Cache]:
    """Returns these positions' logits from the whole canvas, guided if the sampler says so."""
    length, rows = jnp.minimum(rollout.end, len(canvas)), _predicting_rows(model.config, predicted)
    if not sampler.guidance:
        logits, cache = model.full_pass(canvas, length, rows, kept)
        return logits, [] if sampler.cache == "none" else cache
    is_given = _is_given(sampler, rollout)[: len(canvas)]
    unprompted = jnp.where(is_given, jnp.array(model.config.mask_id), canvas)
    both = jnp.stack([canvas, unprompted]), jnp.stack([length, length])
    (guided, unguided), _ = jax.vmap(partial(model.full_pass, rows=rows))(*both)
    return unguided + (sampler.guidance + 1) * (guided - unguided), []


def _predicting_rows(config: ModelConfig, positions: Array) -> Array:
    """Returns the outputs that predict these positions: for Dream, those just before them."""
    return jnp.maximum(positions - 1, 0) if config.shifted else positions
