"""How a token is drawn from one position's logits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dlmjax.errors import require, require_count, require_type

Logits = Float[Array, "vocab"]
Token = Int[Array, ""]

_TOP_K_RUN = 128
# A GPU finds no more than this many quickly.
_MOST_LEADERS = 8
_ALL_MISS = 2e-5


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
        scaled = self._scaled(logits, logits.max())
        kept = logits >= self._top_k_floor(logits)
        if self.top_p < 1:
            kept &= _nucleus(scaled, self._top_p_masses(scaled, kept), self.top_p)
        return jax.nn.softmax(scaled, where=kept)

    def sample(self, logits: Logits, key: Array, allowed: Bool[Array, "vocab"]) -> Token:
        """Draws an allowed token. The likeliest one passes any filter, so there always is one."""
        if self.temperature == 0:
            return jnp.argmax(jnp.where(allowed, logits, -jnp.inf))
        top, best = logits.max(), jnp.max(logits, where=allowed, initial=-jnp.inf)
        floor = self._top_k_floor(logits)

        def race() -> Logits:
            scores = self._scaled(logits, top) + gumbel(key, logits.shape)
            return jnp.where(allowed & (logits >= jnp.minimum(floor, best)), scores, -jnp.inf)

        def are_outside(tokens: Int[Array, "tokens"]) -> Bool[Array, "tokens"]:
            masses = self._top_p_masses(self._scaled(logits, top), logits >= floor)
            levels = logits[tokens]
            likelier = jnp.stack([jnp.sum(masses, where=logits > level) for level in levels])
            return (likelier > self.top_p * masses.sum()) & (levels < best)

        if self.top_p == 1:
            return jnp.argmax(race())
        # A leader misses the nucleus with a chance of about 1 - top_p, so all seldom do.
        leaders = math.ceil(math.log(_ALL_MISS) / math.log1p(-self.top_p))
        return _first_inside(logits, race, are_outside, min(leaders, _MOST_LEADERS, len(logits)))

    def _scaled(self, logits: Logits, top: Array) -> Logits:
        return (logits - top) / (self.temperature or 1.0)

    def _top_k_floor(self, logits: Logits) -> Array:
        if self.top_k is None or self.top_k >= len(logits):
            return jnp.array(-jnp.inf)
        return _top_k(logits, self.top_k)[0].min()

    def _top_p_masses(self, scaled: Logits, in_top_k: Bool[Array, "vocab"]) -> Logits:
        """Not normalised, which would take one more reading of the logits."""
        is_narrowed = self.top_k is not None and self.top_k_first
        return jnp.exp(jnp.where(in_top_k, scaled, -jnp.inf) if is_narrowed else scaled)


def _first_inside(
    logits: Logits, race: Callable[[], Logits], are_outside: Callable[[Array], Array], count: int
) -> Token:
    """The nucleus's winner is the first of the race's leaders that lies in it; no sort is needed.

    Scores are worked out again in the loop, which seldom runs, so that they need not be stored.
    """
    scores, leaders = _top_k(race(), count)
    misses = are_outside(leaders) | (scores == -jnp.inf)

    def try_likelier(missed: tuple[Token, Array]) -> tuple[Token, Array]:
        level = logits[missed[0]]
        token = jnp.argmax(jnp.where(logits > level, race(), -jnp.inf))
        return token, jnp.int32(are_outside(token[None])[0] & (logits[token] > level))

    # A bare flag would be a condition with no kernel, which a CUDA graph runs out of order.
    first = leaders[misses.argmin()], jnp.int32(misses.all())
    return jax.lax.while_loop(lambda tried: tried[1] > 0, try_likelier, first)[0]


def gumbel(key: Array, shape: tuple[int, ...]) -> Array:
    """Gumbel noise with 32 bits in its upper tail.

    The usual 23 bits would under-sample the rare tokens of a large vocabulary.
    """
    uniform = (jax.random.bits(key, shape, jnp.uint32).astype(jnp.float32) + 0.5) * 2.0**-32
    return -jnp.log(-jnp.log1p(-jnp.minimum(uniform, 1 - 2.0**-24)))


def _top_k(values: Logits, count: int) -> tuple[Array, Array]:
    """The largest values, falling, and their places."""
    if len(values) <= count * _TOP_K_RUN:
        top, places = jax.lax.top_k(values, count)
        return top, places
    # They lie in the runs with the largest maxima.
    padded = jnp.pad(values, (0, -len(values) % _TOP_K_RUN), constant_values=-jnp.inf)
    runs = padded.reshape(-1, _TOP_K_RUN)
    _, leading = jax.lax.top_k(runs.max(axis=1), count)
    top, places = jax.lax.top_k(runs[leading].ravel(), count)
    return top, leading[places // _TOP_K_RUN] * _TOP_K_RUN + places % _TOP_K_RUN


def _nucleus(scaled: Logits, masses: Logits, top_p: float) -> Bool[Array, "vocab"]:
    """The tokens whose likelier rivals hold at most `top_p` of the mass, found by bisection."""
    most = top_p * masses.sum()
    # Non-negative floats order as their bit patterns do, so 31 halvings are exact.
    gaps = jax.lax.bitcast_convert_type(jnp.abs(scaled), jnp.int32)

    def settle_bit(number: Array, edge: Array) -> Array:
        wider = edge | (1 << (30 - number))
        return jnp.where(jnp.sum(masses, where=gaps < wider) <= most, wider, edge)

    return gaps <= jax.lax.fori_loop(0, 31, settle_bit, jnp.int32(0))
