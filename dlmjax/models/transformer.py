"""The decoder that every family shares, written for one sequence; callers vmap it."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from dlmjax.models import attention
from dlmjax.models.attention import Cache, Heads, KeysValues, Scalar
from dlmjax.models.config import ModelConfig

Ids = Int[Array, "positions"]
Hidden = Float[Array, "positions width"]
Rotation = tuple[Array, Array]
Attend = Callable[[Heads, KeysValues], tuple[Heads, KeysValues]]


class Linear(nnx.Module):
    """Keeps the hub's [out, in] layout, so that loading never transposes."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = False) -> None:
        self.weight = nnx.Param(jnp.zeros((outputs, inputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: Array, dtype: jax.typing.DTypeLike | None = None) -> Array:
        y = jnp.einsum("...i,oi->...o", x, self.weight[...], preferred_element_type=dtype)
        return y if self.bias is None else y + self.bias[...]


class RMSNorm(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        self.scale = nnx.Param(jnp.ones(config.width))
        self.eps = config.norm_eps

    def __call__(self, x: Hidden) -> Hidden:
        wide = x.astype(jnp.float32)
        normed = wide * jax.lax.rsqrt(jnp.mean(wide**2, axis=-1, keepdims=True) + self.eps)
        return normed.astype(x.dtype) * self.scale[...]


class Layer(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.attention_norm = RMSNorm(config)
        self.qkv = Linear(config.width, sum(config.qkv_widths), bias=config.qkv_bias)
        self.attention_out = Linear(config.qkv_widths[0], config.width)
        self.mlp_norm = RMSNorm(config)
        self.gate_up = Linear(config.width, 2 * config.mlp_width)
        self.down = Linear(config.mlp_width, config.width)

    def __call__(
        self, hidden: Hidden, rotation: Rotation, attend: Attend, rows: Ids | None
    ) -> tuple[Hidden, KeysValues]:
        config = self.config
        heads = self.qkv(self.attention_norm(hidden)).reshape(len(hidden), -1, config.head_width)
        queries, keys, values = jnp.split(heads, [config.heads, config.heads + config.kv_heads], 1)
        fresh = KeysValues(_rotate(keys, rotation), values)
        attended, cached = attend(_rotate(queries, rotation), fresh)
        if rows is not None:
            hidden, attended = hidden[rows], attended[rows]
        hidden += self.attention_out(attended.reshape(len(hidden), -1))
        gate, up = jnp.split(self.gate_up(self.mlp_norm(hidden)), 2, axis=-1)
        return hidden + self.down(jax.nn.silu(gate) * up), cached


class StepHead(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        self.hidden = Linear(config.width, config.width, bias=True)
        self.classes = Linear(config.width, 2, bias=True)

    def __call__(self, x: Hidden, dtype: jax.typing.DTypeLike) -> Array:
        return self.classes(jax.nn.relu(self.hidden(x)), dtype)


class Transformer(nnx.Module):
    """Each pass returns float32 logits, for `rows` alone if given, and the keys and values."""

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.embedding = Linear(config.width, config.vocab_size)
        self.layers = nnx.List([Layer(config) for _ in range(config.layers)])
        self.norm = RMSNorm(config)
        self.head = _head(config)

    def full_pass(self, ids: Ids, length: Scalar, rows: Ids | None = None) -> tuple[Array, Cache]:
        """Computes a whole sequence, padded on the right beyond `length`."""
        attend = partial(attention.over_sequence, length=length, causal=self.config.causal)
        return self._run(ids, jnp.arange(len(ids)), [attend] * self.config.layers, rows)

    def window_pass(
        self, ids: Ids, positions: Ids, length: Scalar, cache: Cache, rows: Ids
    ) -> tuple[Array, Cache]:
        """Recomputes `positions` of a canvas against the cache of an earlier full pass."""
        attend = partial(attention.over_window, positions=positions, length=length)
        return self._run(ids, positions, [partial(attend, kept=kept) for kept in cache], rows)

    def token_pass(
        self, token: Scalar, index: Scalar, own: Cache, prompt: Cache, prompt_length: Scalar
    ) -> tuple[Array, Cache]:
        """Computes a sample's token number `index`, counted from the end of its prompt."""
        attend = partial(attention.over_prompt_and_own, prompt_length=prompt_length, index=index)
        attends = [partial(attend, prompt=p, own=o) for p, o in zip(prompt, own, strict=True)]
        return self._run(token[None], (prompt_length + index)[None], attends, None)

    def _run(
        self, ids: Ids, positions: Ids, attends: Sequence[Attend], rows: Ids | None
    ) -> tuple[Array, Cache]:
        # Training keeps the embedding in float32, since its gradient is a long sum.
        hidden = self.embedding.weight[...][ids].astype(self.norm.scale.dtype)
        rotation = _rotation(positions, self.config)
        cache = []
        for number, (layer, attend) in enumerate(zip(self.layers, attends, strict=True), 1):
            # Nothing attends to the last layer's output, so it finishes only the wanted rows.
            is_last = number == self.config.layers
            hidden, cached = layer(hidden, rotation, attend, rows if is_last else None)
            cache.append(cached)
        head = self.embedding if self.head is None else self.head
        return head(self.norm(hidden), jnp.float32), cache


def _head(config: ModelConfig) -> StepHead | Linear | None:
    if config.scores_steps:
        return StepHead(config)
    return None if config.tied_head else Linear(config.width, config.vocab_size)


def _rotation(positions: Ids, config: ModelConfig) -> Rotation:
    exponents = np.arange(0, config.head_width, 2, dtype=np.float32) / config.head_width
    angles = positions[:, None, None] * (1 / np.float32(config.rope_theta) ** exponents)
    return jnp.cos(angles), jnp.sin(angles)


def _rotate(heads: Heads, rotation: Rotation) -> Heads:
    cos, sin = rotation
    low, high = jnp.split(heads.astype(jnp.float32), 2, axis=-1)
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1).astype(heads.dtype)
