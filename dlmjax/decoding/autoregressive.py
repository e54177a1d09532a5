"""The autoregressive loop: one step for one sample, mapped over a prompt's samples and prompts."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from dlmjax.decoding import chunks
from dlmjax.decoding.chunks import TokenRoles
from dlmjax.decoding.draws import Draw, Logits
from dlmjax.decoding.parcels import Parcel, pack
from dlmjax.models.attention import Cache
from dlmjax.models.config import ModelConfig
from dlmjax.models.transformer import Transformer
from dlmjax.models.weights import Weights, assemble


class Prompt(NamedTuple):
    """What a prompt's one pass leaves for all its samples."""

    cache: Cache
    length: Int[Array, ""]
    logits: Float[Array, "vocab"]


class Sample(NamedTuple):
    tokens: Int[Array, "length"]
    written: Int[Array, ""]
    key: UInt32[Array, "2"]
    live: Bool[Array, ""]
    needs_check: Bool[Array, ""]
    non_finite: Bool[Array, ""]


@partial(jax.jit, static_argnames="config", compiler_options=chunks.WIDE_PASS_OPTIONS)
def read_prompts(
    weights: Weights,
    ids: Int[Array, "prompts capacity"],
    lengths: Int[Array, "prompts"],
    *,
    config: ModelConfig,
) -> Prompt:
    logits, cache = jax.vmap(assemble(config, weights).full_pass)(
        ids, lengths, lengths[:, None] - 1
    )
    return Prompt(jax.tree.map(lambda x: x.swapaxes(1, 2), cache), lengths, logits[:, 0])


@partial(jax.jit, donate_argnames="prompts")
def store_prompts(prompts: Prompt, rows: Int[Array, "rows"], fresh: Prompt) -> Prompt:
    return chunks.store(prompts, rows, fresh)


@partial(jax.jit, static_argnames=("config", "draw"), donate_argnames="cache")
def run_chunk(
    weights: Weights,
    roles: TokenRoles,
    parcel: Parcel[Sample],
    cache: Cache,
    prompts: Prompt,
    *,
    config: ModelConfig,
    draw: Draw,
) -> tuple[Parcel[tuple[Sample, Array]], Cache]:
    """Writes tokens and returns the number of passes.

    `parcel` has an equal run of slots for each of `prompts`. `cache` is [prompts, run, ...].
    """
    groups = len(prompts.length)
    samples = jax.tree.map(lambda x: x.reshape(groups, -1, *x.shape[1:]), parcel.unpack())
    begin = jax.vmap(jax.vmap(partial(_begin, draw, roles), (0, None)))
    step = partial(_step, assemble(config, weights), draw, roles)
    step_all = partial(jax.vmap(jax.vmap(step, (None, 0, 0))), prompts)

    has_new = jnp.any(samples.live & (samples.written == 0))
    samples = jax.lax.cond(has_new, begin, lambda same, _: same, samples, prompts.logits)
    samples, cache, passes = chunks.repeat(step_all, lambda sample: sample.live, samples, cache)
    return pack((jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), samples), passes)), cache


def _begin(draw: Draw, roles: TokenRoles, sample: Sample, prompt_logits: Logits) -> Sample:
    is_new = sample.live & (sample.written == 0)
    return chunks.select(is_new, _append(draw, roles, sample, prompt_logits), sample)


def _step(
    model: Transformer, draw: Draw, roles: TokenRoles, prompt: Prompt, sample: Sample, cache: Cache
) -> tuple[Sample, Cache]:
    last = jnp.maximum(sample.written - 1, 0)
    logits, cache = model.token_pass(sample.tokens[last], last, cache, prompt.cache, prompt.length)
    return chunks.select(sample.live, _append(draw, roles, sample, logits[0]), sample), cache


def _append(draw: Draw, roles: TokenRoles, sample: Sample, logits: Logits) -> Sample:
    token = draw.sample(logits, chunks.step_key(sample.key, sample.written), roles.allowed)
    written = sample.written + 1
    non_finite = ~jnp.isfinite(logits).all()
    return sample._replace(
        tokens=sample.tokens.at[sample.written].set(token, mode="drop"),
        written=written,
        live=(written < len(sample.tokens)) & ~roles.ends_work[token] & ~non_finite,
        needs_check=sample.needs_check | roles.may_stop[token],
        non_finite=non_finite,
    )
