"""How a token is drawn from one position's logits."""

import math
from dataclasses import dataclass
from numbers import Real

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dlmjax.errors import require, require_count, require_type

Logits = Float[Array, "vocab"]
Token = Int[Array, ""]

_TOP_K_RUN = 128


@dataclass(frozen=True)
class Draw:
    """Temperature 0 takes the likeliest token. Tokens tied at a filter's edge are all kept."""

    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int | None = None
    top_k_first: bool = True
    """Whether top-p sees only what top-k kept, as in transformers. Dream has it the other way."""

    def __post_init__(self) -> None:
        for name in ("temperature", "top_p"):
            require_type(name, getattr(self, name), Real)
        require(
            self.temperature == 0 or 1e-6 <= self.temperature < math.inf,
            f"temperature must be 0, or finite and at least 1e-6, not {self.temperature}",
        )
        require(0 < self.top_p <= 1, f"top_p must be above 0 and at most 1, not {self.top_p}")
        if self.top_k is not None:
            require_count("top_k", self.top_k)

    def probabilities(self, logits: Logits) -> Logits:
        """The distribution after temperature and filters; at temperature 0, after filters alone."""
        scaled = self._scaled(logits)
        kept = scaled >= self._top_k_floor(scaled)
        if self.top_p < 1:
            kept &= _nucleus(scaled, self._top_p_masses(scaled, kept), self.top_p)
        return jax.nn.softmax(scaled, where=kept)

    def sample(self, logits: Logits, key: Array, allowed: Bool[Array, "vocab"]) -> Token:
        """Draws an allowed token. The likeliest one passes any filter, so there always is one."""
        if self.temperature == 0:
            return jnp.argmax(jnp.where(allowed, logits, -jnp.inf))
        scaled = self._scaled(logits)
        best = jnp.max(scaled, where=allowed, initial=-jnp.inf)
        floor = self._top_k_floor(scaled)
        eligible = allowed & (scaled >= jnp.minimum(floor, best))
        noisy = jnp.where(eligible, scaled + gumbel(key, scaled.shape), -jnp.inf)
        if self.top_p == 1:
            return jnp.argmax(noisy)
        masses = self._top_p_masses(scaled, scaled >= floor)

        # A token outside the nucleus rules out all less likely ones, so a few redraws with the
        # same noise find the nucleus's winner exactly, without sorting the vocabulary.
        def draw_above(level: Array) -> tuple[Token, Array]:
            token = jnp.argmax(jnp.where(scaled > level, noisy, -jnp.inf))
            likelier = jnp.sum(masses, where=scaled > scaled[token])
            return token, (likelier > self.top_p) & (scaled[token] < best)

        token, _ = jax.lax.while_loop(
            lambda drawn: drawn[1],
            lambda drawn: draw_above(scaled[drawn[0]]),
            draw_above(jnp.array(-jnp.inf)),
        )
        return token

    def _scaled(self, logits: Logits) -> Logits:
        return (logits - logits.max()) / (self.temperature or 1.0)

    def _top_k_floor(self, scaled: Logits) -> Array:
        if self.top_k is None or self.top_k >= len(scaled):
            return jnp.array(-jnp.inf)
        if len(scaled) > self.top_k * _TOP_K_RUN:
            # The k largest values lie in the k runs with the largest maxima.
            padded = jnp.pad(scaled, (0, -len(scaled) % _TOP_K_RUN), constant_values=-jnp.inf)
            runs = padded.reshape(-1, _TOP_K_RUN)
            scaled = runs[jax.lax.top_k(runs.max(axis=1), self.top_k)[1]].ravel()
        return jax.lax.top_k(scaled, self.top_k)[0].min()

    def _top_p_masses(self, scaled: Logits, in_top_k: Bool[Array, "vocab"]) -> Logits:
        is_narrowed = self.top_k is not None and self.top_k_first
        return jax.nn.softmax(scaled, where=in_top_k if is_narrowed else None)


def gumbel(key: Array, shape: tuple[int, ...]) -> Array:
    """Gumbel noise with 32 bits in its upper tail.

    The usual 23 bits would under-sample the rare tokens of a large vocabulary.
    """
    uniform = (jax.random.bits(key, shape, jnp.uint32).astype(jnp.float32) + 0.5) * 2.0**-32
    return -jnp.log(-jnp.log1p(-jnp.minimum(uniform, 1 - 2.0**-24)))


def _nucleus(scaled: Logits, masses: Logits, top_p: float) -> Bool[Array, "vocab"]:
    """The tokens whose likelier rivals hold at most `top_p`, found by bisection."""
    # Non-negative floats order as their bit patterns do, so 31 halvings are exact.
    gaps = jax.lax.bitcast_convert_type(jnp.abs(scaled), jnp.int32)

    def settle_bit(number: Array, edge: Array) -> Array:
        wider = edge | (1 << (30 - number))
        return jnp.where(jnp.sum(masses, where=gaps < wider) <= top_p, wider, edge)

    return gaps <= jax.lax.fori_loop(0, 31, settle_bit, jnp.int32(0))
