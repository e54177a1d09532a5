"""The diffusion loop: one step for one rollout, mapped over slots."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from dlmjax.decoding import chunks
from dlmjax.decoding.chunks import TokenRoles
from dlmjax.decoding.confidences import Proposal
from dlmjax.decoding.fill_rules import Block, Schedule
from dlmjax.decoding.packed_state import PackedState, pack
from dlmjax.decoding.samplers import Diffusion
from dlmjax.models.attention import Cache
from dlmjax.models.config import ModelConfig
from dlmjax.models.transformer import Transformer
from dlmjax.models.weights import Weights, assemble

UNFILLED = -1
GIVEN = -2
"""Where blocks are aligned, the prompt's part of the first one, and all past the last."""

PassKind = Literal["first", "full", "commit", "window"]


class Pass(NamedTuple):
    """The shape of a pass: what it recomputes, and over how many positions.

    A `full` pass covers the canvas and rewrites the cache, and a `first` pass is one full pass for
    rollouts that still have the same canvas. A `window` starts at the active block, and reads the
    cache for the rest. A `commit` is a window over the block before too, whose final keys and
    values it keeps.
    """

    kind: PassKind
    width: int


class Rollout(NamedTuple):
    """One slot's state: its canvas, its progress, and the flags of `chunks.SlotState`."""

    canvas: Int[Array, "capacity"]
    """The prompt, the positions to fill, then padding."""
    prompt_length: Int[Array, ""]
    filled_at: Int[Array, "span"]
    """From the first block on, the step that filled each position, or UNFILLED or GIVEN."""
    passes: Int[Array, ""]
    block_passes: Int[Array, ""]
    key: UInt32[Array, "2"]
    live: Bool[Array, ""]
    needs_check: Bool[Array, ""]
    non_finite: Bool[Array, ""]


_FIRST_PASS_AXES: Any = Rollout(None, None, None, 0, 0, 0, 0, 0, 0)  # type: ignore[arg-type]


class ChunkInput(NamedTuple):
    """What the host sends with a chunk, which it may do before the last one has come back."""

    rollouts: Rollout
    is_current: Bool[Any, "slots"]
    """Where `rollouts` holds; the other slots go on from the last chunk's result."""
    is_served: Bool[Any, "slots"]
    rows: Int[Any, "size"] | None
    """The slots to compute, padded with numbers past the last. None computes all in place."""


ChunkOutput = PackedState[tuple[Rollout, Array]]
"""Every slot's rollout, and the number of passes."""


def run_chunk(
    weights: Weights,
    roles: TokenRoles,
    cache: Cache,
    last: ChunkOutput,
    packed: PackedState[ChunkInput],
    *,
    config: ModelConfig,
    sampler: Diffusion,
    shape: Pass,
) -> tuple[ChunkOutput, Cache]:
    """Runs passes of one shape on the slots that it serves."""
    given = packed.unpack()
    choose = jax.vmap(chunks.select)
    state = choose(given.is_current, given.rollouts, last.unpack()[0])
    state = state._replace(needs_check=jnp.zeros_like(state.needs_check))
    rollouts = state._replace(live=state.live & given.is_served)
    if given.rows is not None:
        rollouts = chunks.take(rollouts, given.rows)
        rollouts = rollouts._replace(live=rollouts.live & (given.rows < len(state.live)))
    step = partial(_step, assemble(config, weights), sampler, roles, shape)
    rollouts, cache, passes = _run_passes(step, sampler, shape, rollouts, cache, given.rows)
    advanced = chunks.store(state, given.rows, rollouts)
    return pack((choose(given.is_served, advanced, state), passes)), cache


def _run_passes(
    one_step: Callable[[Rollout, Cache], tuple[Rollout, Cache]],
    sampler: Diffusion,
    shape: Pass,
    rollouts: Rollout,
    cache: Cache,
    rows: Array | None,
) -> tuple[Rollout, Cache, Array]:
    """Steps the rollouts, and returns them, all slots' cache and the number of passes.

    A pass that opens a cached block runs once. Others repeat until the host is needed.
    """
    step = jax.vmap(one_step)
    own: Cache = []
    if shape.kind == "first":
        # vmap computes once what depends on unmapped arguments alone.
        step = jax.vmap(one_step, (_FIRST_PASS_AXES, 0))
        fields = zip(rollouts, _FIRST_PASS_AXES, strict=True)
        rollouts = Rollout(*(field[0] if axis is None else field for field, axis in fields))
    elif shape.kind != "full" or rows is None:
        own = cache if rows is None else chunks.take(cache, rows)
    if sampler.cache != "none" and shape.kind != "window":
        rollouts, own = step(rollouts, own)
        return rollouts, own if rows is None else chunks.store(cache, rows, own), jnp.int32(1)
    if shape.kind == "window" and sampler.passes_per_block:
        passes = jnp.int32(count := sampler.passes_per_block - 1)
        rollouts, own = jax.lax.fori_loop(0, count, lambda _, held: step(*held), (rollouts, own))
    else:
        rollouts, own, passes = chunks.repeat(step, partial(_is_running, shape), rollouts, own)
    # Each window pass overwrites all that the last one wrote, so a copy need not be stored back.
    return rollouts, own if rows is None else cache, passes


def _is_running(shape: Pass, rollout: Rollout) -> Array:
    """Says whether a rollout takes part. It sits out windows until its block has been opened."""
    return rollout.live & (rollout.block_passes > 0) if shape.kind == "window" else rollout.live


def _step(
    model: Transformer,
    sampler: Diffusion,
    roles: TokenRoles,
    shape: Pass,
    rollout: Rollout,
    cache: Cache,
) -> tuple[Rollout, Cache]:
    """Runs one pass for one rollout, and fills some of its active block."""
    number = jnp.argmax(rollout.filled_at == UNFILLED) // sampler.block
    start = sampler.origin(rollout.prompt_length) + number * sampler.block
    if shape.kind in ("first", "full"):
        logits, cache = _full_pass(model, sampler, rollout, start, shape.width, cache)
    else:
        behind = sampler.block if shape.kind == "commit" else 0
        positions = jnp.maximum(start - behind, 0) + jnp.arange(shape.width)
        length = sampler.end(rollout.prompt_length)
        rows = _predicting_rows(model.config, behind + jnp.arange(sampler.block))
        logits, cache = model.window_pass(rollout.canvas[positions], positions, length, cache, rows)
    advanced = _fill(sampler, roles, rollout, number, logits)
    return chunks.select(_is_running(shape, rollout), advanced, rollout), cache


def _full_pass(
    model: Transformer, sampler: Diffusion, rollout: Rollout, start: Array, width: int, kept: Cache
) -> tuple[Float[Array, "block vocab"], Cache]:
    """Returns the active block's logits from the whole canvas, guided if the sampler says so."""
    canvas, length = rollout.canvas[:width], jnp.minimum(sampler.end(rollout.prompt_length), width)
    rows = _predicting_rows(model.config, start + jnp.arange(sampler.block))
    if not sampler.guidance:
        logits, cache = model.full_pass(canvas, length, rows, kept)
        return logits, [] if sampler.cache == "none" else cache
    in_prompt = jnp.arange(width) < rollout.prompt_length
    unprompted = jnp.where(in_prompt, jnp.array(model.config.mask_id), canvas)
    both = jnp.stack([canvas, unprompted]), jnp.stack([length, length])
    (guided, unguided), _ = jax.vmap(partial(model.full_pass, rows=rows))(*both)
    return unguided + (sampler.guidance + 1) * (guided - unguided), []


def _predicting_rows(config: ModelConfig, positions: Array) -> Array:
    """Returns the outputs that predict these positions: for Dream, those just before them."""
    return jnp.maximum(positions - 1, 0) if config.shifted else positions


@partial(jax.jit, static_argnums=0)  # Passes of every width share one trace of it.
def _fill(
    sampler: Diffusion,
    roles: TokenRoles,
    rollout: Rollout,
    number: Array,
    logits: Float[Array, "block vocab"],
) -> Rollout:
    """Fills at least one position of block `number`, which is why every rollout ends."""
    offsets = number * sampler.block + jnp.arange(sampler.block)
    masked = rollout.filled_at[offsets] == UNFILLED
    keys = jax.random.split(chunks.step_key(rollout.key, 2 * rollout.passes), (sampler.block, 2))
    origin = sampler.origin(rollout.prompt_length)
    indices = origin + offsets - rollout.prompt_length
    propose = jax.vmap(partial(_propose, sampler, roles))
    tokens, confidence, is_finite = propose(logits, keys, indices)
    if sampler.defer_end:
        is_end = roles.ends_text[tokens]
        confidence = jnp.where(is_end & jnp.any(masked & ~is_end), -jnp.inf, confidence)

    block_key = chunks.step_key(rollout.key, 2 * number + 1)
    block = Block(masked, confidence, rollout.block_passes, block_key)
    chosen = masked & sampler.fill(block)
    chosen = jnp.where(chosen.any(), chosen, block.best(1))
    step = rollout.passes
    if isinstance(sampler.fill, Schedule):
        step = number * sampler.fill.steps + sampler.fill.current_step(block)

    def write(array: Array, at: Array, values: Array) -> Array:
        return array.at[at].set(jnp.where(chosen, values, array[at]), unique_indices=True)

    canvas = write(rollout.canvas, origin + offsets, tokens)
    filled_at = write(rollout.filled_at, offsets, step)
    answer = jax.lax.dynamic_slice_in_dim(canvas, origin, sampler.span)
    settled = _settled(filled_at)
    is_block_done = ~jnp.any(masked & ~chosen)
    has_ended = jnp.any(settled & roles.ends_work[answer])
    if sampler.end_check != "pass":
        wrote_end = jnp.any(chosen & roles.ends_work[tokens]) & (sampler.end_check == "end_token")
        has_ended &= is_block_done | wrote_end
    may_stop = settled & ~_settled(rollout.filled_at) & roles.may_stop[answer]
    non_finite = ~is_finite.all() | jnp.any(masked & jnp.isnan(confidence))
    return rollout._replace(
        canvas=canvas,
        filled_at=filled_at,
        passes=rollout.passes + 1,
        block_passes=jnp.where(is_block_done, 0, rollout.block_passes + 1),
        live=jnp.any(filled_at == UNFILLED) & ~has_ended & ~non_finite,
        needs_check=rollout.needs_check | may_stop.any(),
        non_finite=non_finite,
    )


def _propose(
    sampler: Diffusion, roles: TokenRoles, logits: Array, keys: Array, index: Array
) -> tuple[Array, Array, Array]:
    """Returns one position's drawn token, its confidence, and whether its logits are finite."""
    draw_key, confidence_key = keys
    token = sampler.draw.sample(logits, draw_key, roles.allowed_at(index))
    proposal = Proposal(token, logits, sampler.draw.probabilities(logits), confidence_key)
    return token, sampler.confidence(proposal), jnp.isfinite(logits).all()


def _settled(filled_at: Array) -> Bool[Array, "span"]:
    """Marks the filled positions with no mask before them."""
    positions = jnp.arange(len(filled_at))
    first_mask = jnp.min(positions, where=filled_at == UNFILLED, initial=len(filled_at))
    return (positions < first_mask) & (filled_at != GIVEN)
