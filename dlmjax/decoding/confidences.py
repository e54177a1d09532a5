"""How sure a diffusion model is of one position's proposed token."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dlmjax.decoding.draws import Logits, Token, divide, gumbel
from dlmjax.errors import require

Score = Float[Array, ""]


class Proposal(NamedTuple):
    """One position's drawn token, as a confidence sees it."""

    token: Token
    logits: Logits
    """The model's own output."""
    drawn_from: Logits
    """Probabilities after temperature and filters. They cost nothing unless read."""
    key: Array


class Confidence(Protocol):
    """Scores a proposal; fill rules prefer higher scores. It must be a frozen dataclass."""

    def __call__(self, proposal: Proposal) -> Score: ...


@dataclass(frozen=True)
class ModelProbability:
    """The token's probability before temperature and filters, as in LLaDA."""

    def __call__(self, proposal: Proposal) -> Score:
        top = proposal.logits.max()
        return jnp.exp(proposal.logits[proposal.token] - top) / jnp.exp(proposal.logits - top).sum()


@dataclass(frozen=True)
class DrawProbability:
    """The token's probability after temperature and filters: Dream's `maskgit_plus`."""

    def __call__(self, proposal: Proposal) -> Score:
        return proposal.drawn_from[proposal.token]


@dataclass(frozen=True)
class Margin:
    """The likeliest token's lead over the second: Dream's `topk_margin`."""

    def __call__(self, proposal: Proposal) -> Score:
        (first, second), _ = jax.lax.top_k(proposal.drawn_from, 2)
        return first - second


@dataclass(frozen=True)
class NegativeEntropy:
    """The negative entropy after temperature and filters: Dream's `entropy`."""

    def __call__(self, proposal: Proposal) -> Score:
        return jnp.sum(proposal.drawn_from * jnp.log(proposal.drawn_from + 1e-10))


@dataclass(frozen=True)
class RandomConfidence:
    """A uniform number: positions are filled in random order."""

    def __call__(self, proposal: Proposal) -> Score:
        return jax.random.uniform(proposal.key)


@dataclass(frozen=True)
class EqualConfidence:
    """The same for every token: positions are filled from the left, as ties are."""

    def __call__(self, proposal: Proposal) -> Score:
        return jnp.zeros(())


@dataclass(frozen=True)
class Perturbed:
    """Draws the positions to fill from softmax(confidence / temperature): Dream's `alg_temp`."""

    confidence: Confidence
    temperature: float

    traced = ("confidence", "temperature")

    def __post_init__(self) -> None:
        require(self.temperature > 0, f"alg_temp must be above 0, not {self.temperature}")

    def __call__(self, proposal: Proposal) -> Score:
        noise = gumbel(jax.random.fold_in(proposal.key, 1), ())
        return divide(self.confidence(proposal), self.temperature) + noise
