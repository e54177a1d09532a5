"""The decoder that every family shares, written for one sequence; callers vmap it."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Int

from dlmjax.kernels import decode_attention
from dlmjax.models import attention
from dlmjax.models.attention import Cache, Heads, KeysValues, Scalar
from dlmjax.models.config import ExpertsConfig, ModelConfig
from dlmjax.models.experts import Experts
from dlmjax.models.parts import Hidden, Linear, RMSNorm
from dlmjax.models.rope import rope_frequencies

Ids = Int[Array, "positions"]
Rotation = tuple[Array, Array]
Attend = Callable[[Heads, KeysValues], tuple[Heads, KeysValues]]


class Layer(nnx.Module):
    """A pre-norm block: attention, then a gated feed-forward or a mixture of experts."""

    def __init__(self, config: ModelConfig, experts: ExpertsConfig | None) -> None:
        width, eps, scaled = config.width, config.norm_eps, bool(config.eight_bits)
        self.config = config
        self.attention_norm = RMSNorm(width, eps)
        self.qkv = Linear(width, sum(config.qkv_widths), bias=config.qkv_bias, scaled=scaled)
        if config.qk_norm:
            self.query_norm = RMSNorm(config.head_width, eps)
            self.key_norm = RMSNorm(config.head_width, eps)
        self.attention_out = Linear(config.qkv_widths[0], width, scaled=scaled)
        self.mlp_norm = RMSNorm(width, eps)
        self.experts = Experts(width, experts) if experts else None
        if not experts:
            self.gate_up = Linear(width, 2 * config.mlp_width, scaled=scaled)
            self.down = Linear(config.mlp_width, width, scaled=scaled)

    @jax.jit  # Layers of one shape are then traced once, not once each.
    def __call__(
        self, hidden: Hidden, rotation: Rotation, attend: Attend, rows: Ids | None
    ) -> tuple[Hidden, KeysValues]:
        """Returns the new hidden states, for `rows` alone if given, and the layer's KV cache."""
        config = self.config
        heads = self.qkv(self.attention_norm(hidden)).reshape(len(hidden), -1, config.head_width)
        queries, keys, values = jnp.split(heads, [config.heads, config.heads + config.kv_heads], 1)
        if config.qk_norm:
            queries, keys = self.query_norm(queries), self.key_norm(keys)
        fresh = KeysValues(_rotate(keys, rotation), values)
        attended, cached = attend(_rotate(queries, rotation), fresh)
        if rows is not None:
            hidden, attended = hidden[rows], attended[rows]
        hidden += self.attention_out(attended.reshape(len(hidden), -1))
        return hidden + self._feed_forward(self.mlp_norm(hidden)), cached

    def _feed_forward(self, x: Hidden) -> Hidden:
        return self.down(self.gate_up.gated(x)) if self.experts is None else self.experts(x)


class StepHead(nnx.Module):
    """A process reward model's head: the logits of a wrong and a right step."""

    def __init__(self, config: ModelConfig) -> None:
        self.hidden = Linear(config.width, config.width, bias=True)
        self.classes = Linear(config.width, 2, bias=True)

    def __call__(self, x: Hidden, dtype: jax.typing.DTypeLike) -> Array:
        return self.classes(jax.nn.relu(self.hidden(x)), dtype)


class Transformer(nnx.Module):
    """A decoder with four kinds of pass.

    Each returns float32 logits, for `rows` alone if given, and the KV cache.
    """

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.embedding = Linear(config.width, config.vocab_size)
        self.layers = nnx.List([Layer(config, config.experts_in(n)) for n in range(config.layers)])
        self.norm = RMSNorm(config.width, config.norm_eps)
        self.head = _head(config)

    def full_pass(
        self, ids: Ids, length: Scalar, rows: Ids | None = None, into: Cache | None = None
    ) -> tuple[Array, Cache]:
        """Computes a whole sequence, padded on the right, and may write it `into` a cache."""
        positions = jnp.arange(len(ids))
        return self._run(ids, positions, self._over_all(positions, length, into), rows)

    def hidden_states(self, ids: Ids, length: Scalar) -> Hidden:
        """Computes a whole sequence up to the head, for callers that need only a few `logits`."""
        positions = jnp.arange(len(ids))
        return self.through_layers(ids, positions, self._over_all(positions, length), None)[0]

    def logits(self, hidden: Hidden) -> Array:
        """Applies the final norm and the head."""
        head = self.embedding if self.head is None else self.head
        return head(self.norm(hidden), jnp.float32)

    def window_pass(
        self, ids: Ids, positions: Ids, length: Scalar, cache: Cache, rows: Ids | None
    ) -> tuple[Array, Cache]:
        """Computes `positions` of a sequence against the cache of earlier passes."""
        window = {"positions": positions, "visible": self._visible(positions, length)}
        attends = [Partial(attention.over_window, kept=kept, **window) for kept in cache]
        return self._run(ids, positions, attends, rows)

    def extension_pass(
        self, ids: Ids, start: Scalar, cache: Cache, rows: Ids | None
    ) -> tuple[Array, Cache]:
        """Computes a causal model's positions from `start` on, after a cache of those before.

        The cache must have room for them. The one that it returns holds only the new positions.
        """
        positions = start + jnp.arange(len(ids))
        attends = [Partial(attention.over_prefix, kept=kept, positions=positions) for kept in cache]
        return self._run(ids, positions, attends, rows)

    def token_pass(
        self,
        token: Scalar,
        position: Scalar,
        is_live: Bool[Array, ""],
        own: Cache,
        prompt: Cache,
        prompt_length: Scalar,
        has_many_samples: bool,
    ) -> tuple[Array, Cache]:
        """Computes a sample's newest token. Without a `prompt` cache, its `own` holds that too."""
        fastest = decode_attention.choose_attention(
            own[0].keys, has_many_samples=has_many_samples, has_prompt=bool(prompt)
        )
        place = {"prompt_length": prompt_length, "position": position, "is_live": is_live}
        attends = [
            Partial(
                attention.over_caches, attention=Partial(fastest), prompt=shared, own=kept, **place
            )
            for shared, kept in zip_longest(prompt, own)
        ]
        return self._run(token[None], position[None], attends, None)

    def _over_all(self, positions: Ids, length: Scalar, into: Cache | None = None) -> list[Attend]:
        """Returns each layer's attention over a whole sequence."""
        visible = None if self.config.causal else self._visible(positions, length)
        if not into:
            return [Partial(attention.over_sequence, visible=visible)] * self.config.layers
        return [
            Partial(attention.over_window, kept=kept, positions=None, visible=visible)
            for kept in into
        ]

    def _visible(self, positions: Ids, length: Scalar) -> Array:
        """Returns how many positions each of these sees, or one number if all see as many."""
        if self.config.causal:
            return positions + 1
        block = self.config.attention_block
        if block is None:
            return jnp.asarray(length)
        ends = jnp.minimum(length, (positions // block + 1) * block)
        return ends[0] if len(positions) <= block else ends

    def _run(
        self, ids: Ids, positions: Ids, attends: Sequence[Attend], rows: Ids | None
    ) -> tuple[Array, Cache]:
        hidden, cache = self.through_layers(ids, positions, attends, rows)
        return self.logits(hidden), cache

    def through_layers(
        self, ids: Ids, positions: Ids, attends: Sequence[Attend], rows: Ids | None
    ) -> tuple[Hidden, Cache]:
        """Computes `ids` at `positions` up to the head, with each layer's own attention."""
        # Training keeps the embedding in float32, since its gradient is a long sum.
        hidden = self.embedding.weight[...][ids].astype(self.norm.scale.dtype)
        rotation = _rotation(positions, self.config)
        cache = []
        for number, (layer, attend) in enumerate(zip(self.layers, attends, strict=True), 1):
            # Nothing attends to the last layer's output, so it finishes only the wanted rows.
            is_last = number == self.config.layers
            hidden, cached = layer(hidden, rotation, attend, rows if is_last else None)
            cache.append(cached)
        return hidden, cache


def _head(config: ModelConfig) -> StepHead | Linear | None:
    if config.scores_steps:
        return Linear(config.width, 1, bias=True) if config.value_head else StepHead(config)
    return None if config.tied_head else Linear(config.width, config.vocab_size)


def _rotation(positions: Ids, config: ModelConfig) -> Rotation:
    """Returns the cosines and sines of rotary embeddings, as [positions, 1, runs, 2, half].

    A head's first run of channels turns, and no other.
    """
    rotated = int(config.head_width * config.rotary_share)
    frequencies = np.zeros((config.head_width // rotated, 1, rotated // 2), np.float32)
    frequencies[0] = rope_frequencies(config.rope_theta, rotated, config.rope_scaling)
    angles = positions[:, None, None, None, None] * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles) * np.array([[-1], [1]], np.float32)
    if scaling := config.rope_scaling:
        return cos * scaling.magnitude, sin * scaling.magnitude
    return cos, sin


def _rotate(heads: Heads, rotation: Rotation) -> Heads:
    """Applies rotary embeddings.

    It avoids concatenation, so that XLA can fuse it into whatever reads the result.
    """
    cos, sin = rotation
    halves = heads.astype(jnp.float32).reshape(*heads.shape[:2], *sin.shape[2:])
    return (halves * cos + halves[..., ::-1, :] * sin).astype(heads.dtype).reshape(heads.shape)
