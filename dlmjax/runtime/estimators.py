"""Writes a log-likelihood as a weighted sum of log-probabilities, from one pass or many.

docs/likelihood.md states each estimator.
"""

import hashlib
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dlmjax.models.config import ModelConfig

# Dream's authors mask each token with a probability of at least this.
_DREAM_LEAST_RATE = 1e-3


class Span(NamedTuple):
    """A run of a continuation's tokens that is scored together, and the sequence that it is in."""

    pair: int
    ids: np.ndarray
    context_length: int
    start: int
    end: int

    @property
    def tokens(self) -> int:
        return self.end - self.start

    @property
    def context(self) -> bytes:
        """The context's ids, in a form that can be sorted and hashed."""
        return self.ids[: self.context_length].tobytes()


class Term(NamedTuple):
    """One pass. It adds `weight` times the log-probabilities of the `targets` to its pair's sum."""

    span: Span
    ids: np.ndarray
    rows: np.ndarray
    """The outputs that predict the targets."""
    targets: np.ndarray
    weight: float
    is_greedy_step: bool = False


def spans(config: ModelConfig, pair: int, ids: np.ndarray, start: int, end: int) -> list[Span]:
    """Returns the continuation `ids[start:end]` whole, or block by block if attention is."""
    if start == end:
        return []
    if not (block := config.attention_block):
        return [Span(pair, ids, start, start, end)]
    edges = [start, *range(start - start % block + block, end, block), end]
    return [Span(pair, ids[:last], start, first, last) for first, last in pairwise(edges)]


def causal_term(span: Span) -> Term:
    """Returns the one pass of an autoregressive likelihood. It needs no last token."""
    positions = np.arange(span.start, span.end)
    return Term(span, span.ids[:-1], positions - 1, span.ids[positions], 1.0)


def greedy_step(config: ModelConfig, span: Span, masked: np.ndarray) -> Term:
    """Returns a pass of greedy decoding with these positions left to fill. It adds nothing."""
    return _masked_term(config, span, masked, 0.0)._replace(is_greedy_step=True)


def pass_count(span: Span, draws: int) -> int:
    """Counts the terms that `terms` yields."""
    return min(draws, 2**span.tokens - 1)


def terms(config: ModelConfig, span: Span, draws: int, seed: int) -> Iterator[Term]:
    """Yields the passes whose sum is a diffusion model's bound, or an unbiased estimate of it."""
    has_few_masks = 2**span.tokens - 1 <= draws
    masks = _every_mask(span.tokens) if has_few_masks else _drawn_masks(span, draws, seed)
    by_count = _dream_factors(span.tokens) if config.shifted else np.ones(span.tokens)
    for offsets, weight in masks:
        yield _masked_term(config, span, span.start + offsets, weight * by_count[len(offsets) - 1])


def _masked_term(config: ModelConfig, span: Span, masked: np.ndarray, weight: float) -> Term:
    ids = span.ids.copy()
    ids[masked] = config.mask_id
    return Term(span, ids, masked - config.shifted, span.ids[masked], weight)


def _every_mask(tokens: int) -> Iterator[tuple[np.ndarray, float]]:
    """Yields each set of masked offsets, with its weight in the mean of LLaDA's estimator."""
    for bits in range(1, 2**tokens):
        offsets = np.flatnonzero(bits >> np.arange(tokens) & 1)
        yield offsets, 1 / (len(offsets) * math.comb(tokens, len(offsets)))


def _drawn_masks(span: Span, draws: int, seed: int) -> Iterator[tuple[np.ndarray, float]]:
    """Yields LLaDA's draws: a uniform number of masks, at uniformly chosen offsets.

    The numbers are evenly spaced from one random start. That lowers the variance, and since they
    are rounded down, each number is equally likely.
    """
    digest = hashlib.blake2b(span.ids.astype("<i4").tobytes(), digest_size=16)
    digest.update(f"/{span.start}/{seed}".encode())
    generator = np.random.default_rng(int.from_bytes(digest.digest()))
    first = generator.integers(span.tokens)
    for draw in range(draws):
        count = 1 + (first + draw * span.tokens) // draws
        yield generator.permutation(span.tokens)[:count], span.tokens / (count * draws)


def _dream_factors(tokens: int) -> np.ndarray:
    """Returns, for 1 to `tokens` masks, the ratio of a set's weight in Dream's mean to LLaDA's.

    Dream draws a masking rate p from [eps, 1] and divides by it. Integrating p out leaves LLaDA's
    weight for k masks, times P(Binomial(tokens, eps) < k) / (1 - eps), with far less variance.
    """
    eps, counts = _DREAM_LEAST_RATE, np.arange(1, tokens)
    log_ratios = np.log((tokens - counts + 1) / counts * eps / (1 - eps))
    log_binomial = tokens * math.log1p(-eps) + np.append(0, np.cumsum(log_ratios))
    return np.cumsum(np.exp(log_binomial)) / (1 - eps)
