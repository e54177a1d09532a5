"""How a token is drawn from one position's logits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dlmjax.errors import require, require_count, require_type
from dlmjax.kernels import hardware

Logits = Float[Array, "vocab"]
Token = Int[Array, ""]

# A large top-k is taken in two stages, over runs of this many tokens.
_TOP_K_RUN = 128
# The Gumbel-max candidates that top-p tries at once. Each misses the nucleus with a chance of about
# 1 - top_p, so at 0.9 all miss once in 100,000 draws. The result does not depend on their number.
_CANDIDATES = 5
# How often one reading of the logits halves the interval that holds the nucleus's edge. A GPU is
# bound by reading, and makes that reading's seven sums in one kernel. A CPU is bound by the sums.
_HALVINGS_AT_ONCE, _HALVINGS_AT_ONCE_ON_CPU = 3, 1
# This many settle the edge to about 1e-5 nats, which is a float32 logit's own error.
_HALVINGS = 21
# A reading's sums are made in this many parts. XLA's own parts are short, and take 40% longer.
_PARTS = 32


@dataclass(frozen=True)
class Draw:
    """Draws a token through a temperature, top-k and top-p.

    Temperature 0 takes the likeliest token. Tokens tied at a filter's edge are all kept; for
    top-p's `probabilities`, that is to about 1e-5 nats.
    """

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

    @property
    def traced(self) -> list[str]:
        """The numbers that need no compilation. One that turns its step off is compiled in."""
        return ["temperature"] * self._is_random + ["top_p"] * self._has_top_p

    @property
    def _is_random(self) -> bool:
        return not isinstance(self.temperature, Real) or bool(self.temperature > 0)

    @property
    def _has_top_p(self) -> bool:
        return not isinstance(self.top_p, Real) or bool(self.top_p < 1)

    def probabilities(self, logits: Logits) -> Logits:
        """Returns the distribution after the filters, and after the temperature unless it is 0."""
        top, floor = logits.max(), self._top_k_floor(logits)
        scaled, kept = self._scaled(logits, top), logits >= floor
        if self._has_top_p:
            kept &= scaled > _nucleus_floor(
                partial(self._log_masses, logits, top, floor), self.top_p
            )
        masses = jnp.exp(jnp.where(kept, scaled, -jnp.inf))
        return masses / masses.sum()

    def sample(self, logits: Logits, key: Array, allowed: Bool[Array, "vocab"]) -> Token:
        """Draws an allowed token. The likeliest one passes any filter, so there always is one."""
        if not self._is_random:
            return jnp.argmax(jnp.where(allowed, logits, -jnp.inf))
        top, best = logits.max(), jnp.max(logits, where=allowed, initial=-jnp.inf)
        floor = self._top_k_floor(logits)

        def perturbed() -> Logits:
            scores = self._scaled(logits, top) + gumbel(key, logits.shape)
            return jnp.where(allowed & (logits >= jnp.minimum(floor, best)), scores, -jnp.inf)

        def are_outside(tokens: Int[Array, "tokens"]) -> Bool[Array, "tokens"]:
            masses = jnp.exp(self._log_masses(logits, top, floor))
            levels = logits[tokens]
            likelier = jnp.stack([jnp.sum(masses, where=logits > level) for level in levels])
            return (likelier > self.top_p * masses.sum()) & (levels < best)

        if not self._has_top_p:
            return jnp.argmax(perturbed())
        return _first_inside(logits, perturbed, are_outside, min(_CANDIDATES, len(logits)))

    def _scaled(self, logits: Logits, top: Array) -> Logits:
        return divide(logits - top, self.temperature) if self._is_random else logits - top

    def _top_k_floor(self, logits: Logits) -> Array:
        """Returns the least logit that top-k keeps."""
        if self.top_k is None or self.top_k >= len(logits):
            return jnp.array(-jnp.inf)
        return _top_k(logits, self.top_k)[0].min()

    def _log_masses(self, logits: Logits, top: Array, floor: Array) -> Logits:
        """Returns the logs of top-p's masses. Normalising them would read the logits again."""
        scaled, is_narrowed = self._scaled(logits, top), self.top_k is not None and self.top_k_first
        return jnp.where(logits >= floor, scaled, -jnp.inf) if is_narrowed else scaled


def log_probability(logits: Logits, token: Token) -> Float[Array, ""]:
    """Returns a token's log-probability. XLA shares its sum with `ModelProbability`'s."""
    top = logits.max()
    return logits[token] - top - jnp.log(jnp.exp(logits - top).sum())


def divide(values: Array, temperature: float) -> Array:
    """Multiplies by the reciprocal, as XLA does for a constant, so a traced one rounds alike."""
    return values * (1 / jnp.asarray(temperature, jnp.float32))


def _first_inside(
    logits: Logits,
    perturbed: Callable[[], Logits],
    are_outside: Callable[[Array], Array],
    count: int,
) -> Token:
    """Draws from the nucleus with no sort: the token in it with the best Gumbel-perturbed score.

    It tries the `count` best candidates at once. If all miss, a loop tries ever likelier tokens.
    That seldom runs, so it works the scores out again, and they need not be stored.
    """
    scores, candidates = _top_k(perturbed(), count)
    misses = are_outside(candidates) | (scores == -jnp.inf)

    def try_likelier(missed: tuple[Token, Array]) -> tuple[Token, Array]:
        level = logits[missed[0]]
        token = jnp.argmax(jnp.where(logits > level, perturbed(), -jnp.inf))
        return token, jnp.int32(are_outside(token[None])[0] & (logits[token] > level))

    # A bare flag would be a condition with no kernel, which a CUDA graph runs out of order.
    first = candidates[misses.argmin()], jnp.int32(misses.all())
    return jax.lax.while_loop(lambda tried: tried[1] > 0, try_likelier, first)[0]


def gumbel(key: Array, shape: tuple[int, ...]) -> Array:
    """Returns Gumbel noise with 32 bits in its upper tail.

    The usual 23 bits would under-sample the rare tokens of a large vocabulary.
    """
    uniform = (jax.random.bits(key, shape, jnp.uint32).astype(jnp.float32) + 0.5) * 2.0**-32
    return -jnp.log(-jnp.log1p(-jnp.minimum(uniform, 1 - 2.0**-24)))


def _top_k(values: Logits, count: int) -> tuple[Array, Array]:
    """Returns the largest values, falling, and their places."""
    if len(values) <= count * _TOP_K_RUN:
        top, places = jax.lax.top_k(values, count)
        return top, places
    # They lie in the runs with the largest maxima.
    padded = jnp.pad(values, (0, -len(values) % _TOP_K_RUN), constant_values=-jnp.inf)
    runs = padded.reshape(-1, _TOP_K_RUN)
    _, leading = jax.lax.top_k(runs.max(axis=1), count)
    top, places = jax.lax.top_k(runs[leading].ravel(), count)
    return top, leading[places // _TOP_K_RUN] * _TOP_K_RUN + places % _TOP_K_RUN


def _nucleus_floor(log_masses: Callable[[], Logits], top_p: float) -> Float[Array, ""]:
    """Returns the log-mass above which likelier rivals hold at most `top_p`, with no sort.

    Each reading narrows the interval that holds it. To work the masses out again for each is
    faster than to store them.
    """
    masses = jnp.exp(log_masses())
    most, parts = top_p * masses.sum(), math.gcd(len(masses), _PARTS)
    at_once = _HALVINGS_AT_ONCE_ON_CPU if hardware.has_cpu_forms() else _HALVINGS_AT_ONCE

    def narrow(_: Array, interval: tuple[Array, Array]) -> tuple[Array, Array]:
        (low, high), logs = interval, log_masses().reshape(parts, -1)
        levels = low + (high - low) * (jnp.arange(1, 2**at_once) / 2**at_once)
        sums = [jnp.sum(jnp.exp(logs), axis=1, where=logs > level) for level in levels]
        is_inside = jax.lax.optimization_barrier(jnp.stack(sums)).sum(axis=1) <= most
        # Both ends are levels that were tried, so no rounding can lose a token at the edge.
        low = jnp.max(levels, where=~is_inside, initial=low)
        return low, jnp.min(levels, where=is_inside, initial=high)

    # All tokens below this depth together hold less than top-p leaves out.
    depth = jnp.log1p(len(masses) / jnp.maximum(1 - top_p, 2.0**-24))
    return jax.lax.fori_loop(0, _HALVINGS // at_once, narrow, (-depth, jnp.float32(0)))[0]
