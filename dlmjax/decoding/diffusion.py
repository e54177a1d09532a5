"""The diffusion loop: one step for one rollout, mapped over slots."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from dlmjax.decoding import chunks
from dlmjax.decoding.chunks import TokenRoles
from dlmjax.decoding.confidences import Proposal
from dlmjax.decoding.fill_rules import Block, Schedule
from dlmjax.decoding.parcels import Parcel, pack
from dlmjax.decoding.samplers import Diffusion
from dlmjax.models.attention import Cache
from dlmjax.models.config import ModelConfig
from dlmjax.models.transformer import Transformer
from dlmjax.models.weights import Weights, assemble

UNFILLED = -1


class Rollout(NamedTuple):
    canvas: Int[Array, "capacity"]
    """The prompt, the positions to fill, then padding."""
    prompt_length: Int[Array, ""]
    filled_at: Int[Array, "length"]
    """The step that filled each position after the prompt, or UNFILLED."""
    passes: Int[Array, ""]
    block_passes: Int[Array, ""]
    key: UInt32[Array, "2"]
    live: Bool[Array, ""]
    needs_check: Bool[Array, ""]
    non_finite: Bool[Array, ""]


@partial(
    jax.jit,
    static_argnames=("config", "sampler", "window"),
    donate_argnames="cache",
    keep_unused=True,  # Lets a full pass reuse the buffers of the cache that it replaces.
    compiler_options=chunks.WIDE_PASS_OPTIONS,
)
def run_chunk(
    weights: Weights,
    roles: TokenRoles,
    parcel: Parcel[tuple[Rollout, Any]],
    cache: Cache,
    *,
    config: ModelConfig,
    sampler: Diffusion,
    window: int | None,
) -> tuple[Parcel[tuple[Rollout, Array]], Cache]:
    """Runs passes over a window of this width, or full ones, and returns how many.

    `cache` holds every slot. `parcel` holds some rollouts and their slots, or None if it has all.
    """
    rollouts, rows = parcel.unpack()
    step = jax.vmap(partial(_step, assemble(config, weights), sampler, roles, window))
    if sampler.cache != "none" and window is None:
        rollouts, fresh = step(rollouts, [])
        cache = fresh if rows is None else chunks.store(cache, rows, fresh)
        return pack((rollouts, jnp.int32(1))), cache
    own = cache if rows is None else jax.tree.map(lambda slots: slots[rows], cache)
    rollouts, own, passes = chunks.repeat(step, partial(_is_running, window), rollouts, own)
    # Each window pass overwrites all that the last one wrote, so a copy need not be stored back.
    return pack((rollouts, passes)), own if rows is None else cache


def _is_running(window: int | None, rollout: Rollout) -> Array:
    """A rollout sits out window passes until its block has had a full one."""
    return rollout.live if window is None else rollout.live & (rollout.block_passes > 0)


def _step(
    model: Transformer,
    sampler: Diffusion,
    roles: TokenRoles,
    window: int | None,
    rollout: Rollout,
    cache: Cache,
) -> tuple[Rollout, Cache]:
    blocks_done = jnp.sum(rollout.filled_at != UNFILLED) // sampler.block
    number = jnp.minimum(blocks_done, sampler.length // sampler.block - 1)
    start = rollout.prompt_length + number * sampler.block
    if window is None:
        logits, cache = _full_pass(model, sampler, rollout, start)
    else:
        positions = start + jnp.arange(window)
        length = rollout.prompt_length + sampler.length
        rows = _predicting_rows(model.config, jnp.arange(sampler.block))
        logits, cache = model.window_pass(rollout.canvas[positions], positions, length, cache, rows)
    advanced = _fill(sampler, roles, rollout, number, logits)
    return chunks.select(_is_running(window, rollout), advanced, rollout), cache


def _full_pass(
    model: Transformer, sampler: Diffusion, rollout: Rollout, start: Array
) -> tuple[Float[Array, "block vocab"], Cache]:
    length = rollout.prompt_length + sampler.length
    rows = _predicting_rows(model.config, start + jnp.arange(sampler.block))
    if not sampler.guidance:
        logits, cache = model.full_pass(rollout.canvas, length, rows)
        return logits, [] if sampler.cache == "none" else cache
    in_prompt = jnp.arange(len(rollout.canvas)) < rollout.prompt_length
    unprompted = jnp.where(in_prompt, jnp.array(model.config.mask_id), rollout.canvas)
    both = jnp.stack([rollout.canvas, unprompted]), jnp.stack([length, length])
    (guided, unguided), _ = jax.vmap(partial(model.full_pass, rows=rows))(*both)
    return unguided + (sampler.guidance + 1) * (guided - unguided), []


def _predicting_rows(config: ModelConfig, positions: Array) -> Array:
    return jnp.maximum(positions - 1, 0) if config.shifted else positions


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
    tokens, confidence = jax.vmap(partial(_propose, sampler, roles))(logits, keys)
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

    canvas = write(rollout.canvas, rollout.prompt_length + offsets, tokens)
    filled_at = write(rollout.filled_at, offsets, step)
    answer = jax.lax.dynamic_slice_in_dim(canvas, rollout.prompt_length, sampler.length)
    settled = _settled(filled_at)
    newly_settled = settled & ~_settled(rollout.filled_at)
    non_finite = ~jnp.isfinite(logits).all() | jnp.any(masked & jnp.isnan(confidence))
    return rollout._replace(
        canvas=canvas,
        filled_at=filled_at,
        passes=rollout.passes + 1,
        block_passes=jnp.where(jnp.any(masked & ~chosen), rollout.block_passes + 1, 0),
        live=~(settled.all() | jnp.any(settled & roles.ends_work[answer]) | non_finite),
        needs_check=rollout.needs_check | jnp.any(newly_settled & roles.may_stop[answer]),
        non_finite=non_finite,
    )


def _propose(
    sampler: Diffusion, roles: TokenRoles, logits: Array, keys: Array
) -> tuple[Array, Array]:
    draw_key, confidence_key = keys
    token = sampler.draw.sample(logits, draw_key, roles.allowed)
    proposal = Proposal(token, logits, sampler.draw.probabilities(logits), confidence_key)
    return token, sampler.confidence(proposal)


def _settled(filled_at: Array) -> Bool[Array, "length"]:
    """The positions with no mask at or before them."""
    positions = jnp.arange(len(filled_at))
    return positions < jnp.min(positions, where=filled_at == UNFILLED, initial=len(filled_at))
