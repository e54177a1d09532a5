"""The diffusion loop: one step for one rollout, mapped over slots."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from dlmjax.decoding import chunks, tracing
from dlmjax.decoding.chunks import TokenRoles
from dlmjax.decoding.confidences import Proposal
from dlmjax.decoding.draws import log_probability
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
    values it keeps. For a rollout that resumes inside a block, a `full` or `first` pass fills
    nothing, and rebuilds the cache as the block's opening left it.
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
    settled: Int[Array, ""]
    """How many of those are final, with no gap before them. The next is in the active block."""
    log_probs: Float[Array, "span"]
    pause_at: Int[Array, ""]
    """It pauses once this many are settled."""
    passes: Int[Array, ""]
    block_passes: Int[Array, ""]
    key: UInt32[Array, "2"]
    opening_key: UInt32[Array, "2"]
    """What `key` was when the active block opened. A fork inside the block does not change it."""
    live: Bool[Array, ""]
    needs_check: Bool[Array, ""]
    paused: Bool[Array, ""]
    non_finite: Bool[Array, ""]


# The rollouts of a `first` pass are alike in these fields, which are all that the model reads.
_SHARED_FIELDS = ("canvas", "prompt_length", "filled_at", "settled")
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
    step = partial(_step, assemble(config, weights), sampler, given.numbers, roles, shape)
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
        rollouts, own, passes = chunks.repeat(
            step, partial(_is_running, sampler, shape), rollouts, own
        )
    # Each window pass overwrites all that the last one wrote, so a copy need not be stored back.
    return rollouts, own if rows is None else cache, passes


def _is_running(sampler: Diffusion, shape: Pass, rollout: Rollout) -> Array:
    """Says whether a pass fills anything. Windows are for open blocks, and the rest open them."""
    if sampler.cache == "none":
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
    start = sampler.origin(rollout.prompt_length) + _active_block(sampler, rollout) * sampler.block
    if shape.kind in ("first", "full"):
        logits, cache = _full_pass(model, sampler, rollout, start, shape.width, cache)
    else:
        behind = sampler.block if shape.kind == "commit" else 0
        positions = jnp.maximum(start - behind, 0) + jnp.arange(shape.width)
        length = sampler.end(rollout.prompt_length)
        rows = _predicting_rows(model.config, behind + jnp.arange(sampler.block))
        logits, cache = model.window_pass(rollout.canvas[positions], positions, length, cache, rows)
    advanced = _fill(sampler, numbers, roles, rollout, logits)
    return chunks.select(_is_running(sampler, shape, rollout), advanced, rollout), cache


def _active_block(sampler: Diffusion, rollout: Rollout) -> Array:
    """Returns the active block's number. A finished rollout's is 0, to keep indices in range."""
    return rollout.settled % sampler.span // sampler.block


def _full_pass(
    model: Transformer, sampler: Diffusion, rollout: Rollout, start: Array, width: int, kept: Cache
) -> tuple[Float[Array, "block vocab"], Cache]:
    """Returns the active block's logits from the whole canvas, guided if the sampler says so."""
    canvas, length = rollout.canvas[:width], jnp.minimum(sampler.end(rollout.prompt_length), width)
    rows = _predicting_rows(model.config, start + jnp.arange(sampler.block))
    if sampler.cache != "none":
        # The cache is that of the canvas before any of the block was filled.
        positions = jnp.arange(width)
        offsets = positions - sampler.origin(rollout.prompt_length)
        is_given = rollout.filled_at.at[offsets].get(mode="clip") == GIVEN
        canvas = jnp.where(
            (positions >= start) & ~is_given, jnp.array(model.config.mask_id), canvas
        )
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
    numbers: list[Array],
    roles: TokenRoles,
    rollout: Rollout,
    logits: Float[Array, "block vocab"],
) -> Rollout:
    """Fills at least one position of the active block, which is why every rollout ends."""
    sampler = tracing.join(sampler, numbers)
    number = _active_block(sampler, rollout)
    offsets = number * sampler.block + jnp.arange(sampler.block)
    masked = rollout.filled_at[offsets] == UNFILLED
    keys = jax.random.split(chunks.step_key(rollout.key, 2 * rollout.passes), (sampler.block, 2))
    origin = sampler.origin(rollout.prompt_length)
    indices = origin + offsets - rollout.prompt_length
    propose = jax.vmap(partial(_propose, sampler, roles))
    tokens, confidence, log_probs, is_finite = propose(logits, keys, indices)
    if sampler.defer_end:
        is_end = roles.ends_text[tokens]
        confidence = jnp.where(is_end & jnp.any(masked & ~is_end), -jnp.inf, confidence)

    opening_key = jnp.where(rollout.block_passes == 0, rollout.key, rollout.opening_key)
    block_key = chunks.step_key(opening_key, 2 * number + 1)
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
    span = jnp.arange(sampler.span)
    settled = jnp.min(span, where=filled_at == UNFILLED, initial=sampler.span)
    is_text = (span < settled) & (filled_at != GIVEN)
    is_new_text = is_text & (span >= rollout.settled)
    is_block_done = ~jnp.any(masked & ~chosen)
    has_ended = jnp.any(is_text & roles.ends_work[answer])
    if sampler.end_check != "pass":
        wrote_end = jnp.any(chosen & roles.ends_work[tokens]) & (sampler.end_check == "end_token")
        has_ended &= is_block_done | wrote_end
    non_finite = ~is_finite.all() | jnp.any(masked & jnp.isnan(confidence))
    goes_on = (settled < sampler.span) & ~has_ended & ~non_finite
    pauses = (settled >= rollout.pause_at) | jnp.any(is_new_text & roles.may_pause[answer])
    return rollout._replace(
        canvas=canvas,
        filled_at=filled_at,
        settled=settled,
        log_probs=write(rollout.log_probs, offsets, log_probs),
        passes=rollout.passes + 1,
        block_passes=jnp.where(is_block_done, 0, rollout.block_passes + 1),
        opening_key=opening_key,
        live=goes_on & ~pauses,
        needs_check=rollout.needs_check | jnp.any(is_new_text & roles.may_stop[answer]),
        paused=goes_on & pauses,
        non_finite=non_finite,
    )


def _propose(
    sampler: Diffusion, roles: TokenRoles, logits: Array, keys: Array, index: Array
) -> tuple[Array, Array, Array, Array]:
    """Returns a drawn token, its confidence and log-probability, and if the logits are finite."""
    draw_key, confidence_key = keys
    token = sampler.draw.sample(logits, draw_key, roles.allowed_at(index))
    proposal = Proposal(token, logits, sampler.draw.probabilities(logits), confidence_key)
    is_finite = jnp.isfinite(logits).all()
    return token, sampler.confidence(proposal), log_probability(logits, token), is_finite
