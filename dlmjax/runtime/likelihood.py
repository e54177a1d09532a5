"""Log-likelihoods of continuations: gathers the estimators' terms into passes, and sums them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from numbers import Integral, Real

import numpy as np

from dlmjax.errors import require, require_count
from dlmjax.models.config import ModelConfig
from dlmjax.runtime import estimators, likelihood_passes, prefix_trees
from dlmjax.runtime.engine import Engine
from dlmjax.runtime.estimators import Span, Term
from dlmjax.runtime.likelihood_passes import Reads
from dlmjax.runtime.pairs import Joined
from dlmjax.runtime.prefix_trees import Pass

MAX_DRAWS = 1_000_000
# The most terms that are compared with one another, which bounds the host's memory.
_MERGED_TERMS = 4096


class LogLikelihood(float):
    """A continuation's natural log-likelihood."""

    is_greedy: bool | None
    """Whether greedy decoding writes it. For diffusion it is None without `check_greedy`."""

    def __new__(cls, value: float, is_greedy: bool | None = None) -> "LogLikelihood":
        self = super().__new__(cls, value)
        self.is_greedy = is_greedy
        return self


def log_likelihoods(
    engine: Engine,
    pairs: Sequence[Joined],
    *,
    draws: int,
    cfg_scale: float,
    seed: int,
    check_greedy: bool,
) -> list[LogLikelihood]:
    """Returns each continuation's natural log-likelihood, or for diffusion an estimate of it."""
    config = engine.config
    check(config, engine.name, draws, cfg_scale, seed)
    spans = [span for at, pair in enumerate(pairs) for span in estimators.spans(config, at, *pair)]
    if config.causal:
        reads = _causal_reads(engine, spans)
    else:
        reads = _diffusion_reads(engine, spans, draws, cfg_scale, seed, check_greedy)
    totals = [0.0] * len(pairs)
    is_greedy = [True if config.causal or check_greedy else None] * len(pairs)
    for term, read in reads:
        totals[term.span.pair] += float(term.weight * read.log_probs.sum(dtype=float))
        if config.causal:
            is_missed = not read.is_top.all()
        else:
            is_missed = term.is_greedy_step and not read.is_top[read.top_log_probs.argmax()]
        if is_missed:
            is_greedy[term.span.pair] = False
    require(np.isfinite(totals).all(), f"{engine.name} gave non-finite logits in {engine.dtype}")
    return list(map(LogLikelihood, totals, is_greedy))


def check(config: ModelConfig, name: str, draws: int, cfg_scale: float, seed: int) -> None:
    """Refuses settings with which this model has no likelihood."""
    require(not config.scores_steps, f"{name} is a reward model: it gives text no likelihood")
    require_count("draws", draws, MAX_DRAWS)
    require(isinstance(seed, Integral), f"seed must be a whole number, not {seed!r}")
    require(
        isinstance(cfg_scale, Real) and 0 <= cfg_scale < math.inf,
        f"cfg_scale must be 0 or more, not {cfg_scale!r}",
    )
    if config.causal:
        require(not cfg_scale, f"cfg_scale needs a diffusion model, and {name} is autoregressive")
    else:
        require(config.mask_id is not None, f"{name} needs a tokenizer that names its mask")


def _causal_reads(engine: Engine, spans: list[Span]) -> Iterator[tuple[Term, Reads]]:
    """Reads each span once, from prefix trees."""
    terms = map(estimators.causal_term, spans)
    passes = prefix_trees.packed(engine.config, terms, engine.device_count)
    tree_widths = {each.width for each in passes if each.tree}
    shapes = {
        width: likelihood_passes.shape(
            engine, width, len(passes), is_guided=False, is_tree=width in tree_widths
        )
        for width in {each.width for each in passes}
    }
    return likelihood_passes.run(engine, passes, shapes, cfg_scale=0)


def _diffusion_reads(
    engine: Engine, spans: list[Span], draws: int, cfg_scale: float, seed: int, check_greedy: bool
) -> Iterator[tuple[Term, Reads]]:
    """Reads each span's draws, and follows greedy decoding for as long as it writes the span."""
    config = engine.config
    spans = sorted(spans, key=lambda span: (-len(span.ids), span.context))
    count = sum(estimators.pass_count(span, draws) for span in spans)
    # All are sized now, since a running batch would make the free memory depend on timing.
    shapes = {
        length: likelihood_passes.shape(
            engine, length, count, is_guided=bool(cfg_scale), is_tree=False
        )
        for length in {len(span.ids) for span in spans}
    }

    def first_terms(span: Span) -> Iterator[Term]:
        yield from estimators.terms(config, span, draws, seed)
        if check_greedy:
            yield estimators.greedy_step(config, span, np.arange(span.start, span.end))

    terms: Iterable[Term] = chain.from_iterable(map(first_terms, spans))
    while terms:
        next_steps = []
        for term, read in likelihood_passes.run(engine, _merged(terms), shapes, cfg_scale):
            yield term, read
            surest = read.top_log_probs.argmax()
            if term.is_greedy_step and read.is_top[surest] and len(term.rows) > 1:
                masked = np.delete(term.rows, surest) + config.shifted
                next_steps.append(estimators.greedy_step(config, term.span, masked))
        terms = next_steps


def _merged(terms: Iterable[Term]) -> Iterator[Pass]:
    """Makes one pass of equal sequences, such as a context and one mask for each of its answers.

    Nothing more can be shared, since a diffusion model's context attends to what follows it.
    """
    for (length, _), alike in groupby(terms, lambda term: (len(term.ids), term.span.context)):
        while compared := list(islice(alike, _MERGED_TERMS)):
            equal = defaultdict(list)
            for term in compared:
                equal[term.ids.tobytes()].append(term)
            yield from (Pass(own[0].ids, own, length) for own in equal.values())
