"""The autoregressive loop: one step for one sample, mapped over a prompt's samples and prompts."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from dlmjax.decoding import chunks, tracing
from dlmjax.decoding.chunks import TokenRoles
from dlmjax.decoding.draws import Draw, Logits, log_probability
from dlmjax.decoding.packed_state import PackedState, pack
from dlmjax.models.attention import Cache
from dlmjax.models.config import ModelConfig
from dlmjax.models.weights import Weights, assemble

FEW_SLOTS = 8
"""This many slots or fewer leave most of a GPU idle, however they attend."""


class Group(NamedTuple):
    """What the device keeps for the samples that follow one copy of a prompt."""

    cache: Cache
    own: Cache
    """A cache for each sample's tokens. Without them, the one sample extends the prompt's."""
    length: Int[Array, ""]
    logits: Float[Array, "vocab"]
    """The prompt's, from which every sample draws its first token."""


class Sample(NamedTuple):
    """One slot's state: the tokens since its last pause, and the flags of `chunks.SlotState`."""

    tokens: Int[Array, "length"]
    log_probs: Float[Array, "length"]
    written: Int[Array, ""]
    earlier: Int[Array, ""]
    """How many tokens it wrote before that pause. They are part of its group's prompt."""
    max_tokens: Int[Array, ""]
    """What is left of its request's length. It is traced, so other lengths compile nothing."""
    pause_at: Int[Array, ""]
    key: UInt32[Array, "2"]
    live: Bool[Array, ""]
    needs_check: Bool[Array, ""]
    paused: Bool[Array, ""]
    non_finite: Bool[Array, ""]


def prefill(
    weights: Weights,
    ids: Int[Array, "prompts width"],
    lengths: Int[Array, "prompts"],
    *,
    config: ModelConfig,
) -> Group:
    """Computes each prompt's KV cache, and the logits of its first new token."""
    full_pass = jax.vmap(assemble(config, weights).full_pass)
    # For a single row, XLA would widen the whole head to float32.
    logits, cache = full_pass(ids, lengths, jnp.stack([lengths - 1] * 2, axis=1))
    return Group(cache, [], lengths, logits[:, 0])


def extend(
    weights: Weights,
    ids: Int[Array, "prompts width"],
    starts: Int[Array, "prompts"],
    lengths: Int[Array, "prompts"],
    cache: Cache,
    *,
    config: ModelConfig,
) -> Group:
    """Does what `prefill` does, for `lengths` new ids after the `starts` that a cache holds."""
    window_pass = jax.vmap(assemble(config, weights).window_pass)
    positions = starts[:, None] + jnp.arange(ids.shape[1])
    rows = jnp.stack([lengths - 1] * 2, axis=1)
    logits, cache = window_pass(ids, positions, starts + lengths, cache, rows)
    return Group(cache, [], starts + lengths, logits[:, 0])


def store_prompts(groups: Group, rows: Int[Array, "prompts copies"], prefilled: Group) -> Group:
    """Copies each prefilled prompt into its `rows` of the groups."""
    prefilled = jax.tree.map(lambda field: jnp.repeat(field, rows.shape[1], axis=0), prefilled)
    prefilled = prefilled._replace(cache=jax.tree.map(lambda x: x.swapaxes(1, 2), prefilled.cache))
    return chunks.store(groups._replace(own=[]), rows.ravel(), prefilled)._replace(own=groups.own)


def run_chunk(
    weights: Weights,
    roles: TokenRoles,
    groups: Group,
    packed: PackedState[tuple[Sample, list[Array]]],
    *,
    config: ModelConfig,
    draw: Draw,
) -> tuple[PackedState[tuple[Sample, Array]], Group]:
    """Writes tokens for [groups, size] samples, and returns the number of passes.

    `packed` holds the samples, and the numbers that `tracing.split` took out of `draw`.
    """
    samples, numbers = packed.unpack()
    draw = tracing.join(draw, numbers)
    begin = jax.vmap(jax.vmap(partial(_begin, draw, roles), (0, None)))
    token_pass = partial(
        assemble(config, weights).token_pass, has_many_samples=samples.live.size > FEW_SLOTS
    )
    step = partial(_over_groups, partial(_step, token_pass, draw, roles))

    has_new = jnp.any(samples.live & (samples.written == 0))
    samples = jax.lax.cond(has_new, begin, lambda same, _: same, samples, groups.logits)
    samples, groups, passes = chunks.repeat(step, lambda sample: sample.live, samples, groups)
    return pack((samples, passes)), groups


def _over_groups(
    step: Callable[[Sample, Group], tuple[Sample, Group]], samples: Sample, groups: Group
) -> tuple[Sample, Group]:
    """Maps a step over the groups. A lone one skips `vmap`, whose scatters take more kernels."""
    if len(groups.length) > 1:
        return jax.vmap(step)(samples, groups)
    stepped = step(*jax.tree.map(lambda field: field[0], (samples, groups)))
    return jax.tree.map(lambda field: field[None], stepped)


def _begin(draw: Draw, roles: TokenRoles, sample: Sample, prompt_logits: Logits) -> Sample:
    """Draws a new sample's first token from its prompt's logits."""
    return chunks.select(sample.written == 0, _append(draw, roles, sample, prompt_logits), sample)


def _step(
    token_pass: Callable[..., tuple[Array, Cache]],
    draw: Draw,
    roles: TokenRoles,
    samples: Sample,
    group: Group,
) -> tuple[Sample, Group]:
    """Runs one token pass for a group's samples, and appends a token to each."""
    last = jnp.maximum(samples.written - 1, 0)
    tokens = jnp.take_along_axis(samples.tokens, last[:, None], axis=1, mode="clip")[:, 0]
    newest = tokens, group.length + last, samples.live
    if group.own:
        each = jax.vmap(token_pass, (0, 0, 0, 0, None, None))
        logits, own = each(*newest, group.own, group.cache, group.length)
        logits, group = logits[:, 0], group._replace(own=own)
    else:
        logits, cache = token_pass(*(each[0] for each in newest), group.cache, [], group.length)
        group = group._replace(cache=cache)
    return jax.vmap(partial(_append, draw, roles))(samples, logits), group


def _append(draw: Draw, roles: TokenRoles, sample: Sample, logits: Logits) -> Sample:
    """Draws and writes a live sample's next token, and notes whether that ends it."""
    index = sample.earlier + sample.written
    token = draw.sample(logits, chunks.step_key(sample.key, index), roles.allowed_at(index))
    written = sample.written + 1
    non_finite = ~jnp.isfinite(logits).all()
    goes_on = (written < sample.max_tokens) & ~roles.ends_work[token] & ~non_finite
    pauses = (written >= sample.pause_at) | roles.may_pause[token]
    is_newest = jnp.arange(len(sample.tokens)) == sample.written
    appended = sample._replace(
        tokens=jnp.where(is_newest, token, sample.tokens),
        log_probs=jnp.where(is_newest, log_probability(logits, token), sample.log_probs),
        written=written,
        live=goes_on & ~pauses,
        paused=goes_on & pauses,
        needs_check=sample.needs_check | roles.may_stop[token],
        non_finite=non_finite,
    )
    return chunks.select(sample.live, appended, sample)
