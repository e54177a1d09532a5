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
_MOST_CANDIDATES = 12
# Below float32's rounding of the masses. It leaves 8 candidates at 0.9, which a GPU finds quickly.
_ALL_MISS = 2e-8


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
        best = jnp.max(logits, where=allowed, initial=-jnp.inf)
        is_best = allowed & (logits >= best)
        in_top_k = scaled >= self._top_k_floor(scaled)
        eligible = allowed if self.top_k is None else (allowed & in_top_k) | is_best
        masses = self._top_p_masses(scaled, in_top_k)
        count = self._candidates()
        if count > _MOST_CANDIDATES:
            eligible &= _nucleus(scaled, masses, self.top_p) | is_best
        noisy = jnp.where(eligible, scaled + gumbel(key, scaled.shape), -jnp.inf)
        if not 1 < count <= _MOST_CANDIDATES:
            return jnp.argmax(noisy)

        # The nucleus's winner is the first of the leaders that lies in it. This needs no sort
        # of the vocabulary, and no loop that the host would have to watch.
        scores, leaders = _top_k(noisy, min(count, len(noisy)))
        levels = scaled[leaders]
        likelier = jnp.stack([jnp.sum(masses, where=scaled > level) for level in levels])
        in_nucleus = likelier <= self.top_p * masses.sum()
        is_kept = (scores > -jnp.inf) & (in_nucleus | (logits[leaders] >= best))
        # Unlike an argmax, a minimum can share its reading of the logits with the sums.
        first_best = jnp.min(jnp.arange(len(logits)), where=is_best, initial=len(logits) - 1)
        return jnp.where(is_kept.any(), leaders[is_kept.argmax()], first_best)

    def _candidates(self) -> int:
        """A leader misses the nucleus with a chance of 1 - top_p, so all hardly ever do."""
        return 1 if self.top_p == 1 else math.ceil(math.log(_ALL_MISS) / math.log1p(-self.top_p))

    def _scaled(self, logits: Logits) -> Logits:
        return (logits - logits.max()) / (self.temperature or 1.0)

    def _top_k_floor(self, scaled: Logits) -> Array:
        if self.top_k is None or self.top_k >= len(scaled):
            return jnp.array(-jnp.inf)
        return _top_k(scaled, self.top_k)[0].min()

    def _top_p_masses(self, scaled: Logits, in_top_k: Bool[Array, "vocab"]) -> Logits:
        """Not normalised, which would take one more reading of the logits."""
        is_narrowed = self.top_k is not None and self.top_k_first
        return jnp.exp(jnp.where(in_top_k, scaled, -jnp.inf) if is_narrowed else scaled)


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
