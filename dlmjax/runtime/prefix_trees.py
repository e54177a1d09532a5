"""Packs causal sequences into prefix trees, so that the tokens that they share are computed once.

A tree is laid out depth first, as one sequence in which a token attends only to its ancestors.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from dlmjax.kernels.arrays import ceil_div
from dlmjax.models.config import ModelConfig
from dlmjax.runtime import devices, planning
from dlmjax.runtime.batches import common_prefix
from dlmjax.runtime.estimators import Term

# Attention grows with the square of a tree. So one exceeds its longest sequence by at most this
# many positions, and by at most this many times the context that it saves.
_MOST_GROWTH, _MOST_GROWTH_IN_CONTEXTS = 2048, 32
# A tree exceeds its largest family by this many times the prefix that neighbours share.
_GROWTH_IN_SHARED = 4
# In positions: short sequences are packed up to this, or to what keeps the device busy.
_PACKED_ON_ACCELERATOR, _PACKED_ON_CPU = 512, 1024
# Another width is another compilation, so it must save this many busy passes' worth of padding.
_PASSES_PER_COMPILATION = 8

Family = list[Term]
"""Terms with one context, which stay in one tree unless parting them makes fewer trees."""


class Tree(NamedTuple):
    """How a sequence's tokens descend from one another."""

    positions: Int[Any, "tokens"]
    """Each token's depth."""
    subtree_ends: Int[Any, "tokens"]
    """The index after each token's last descendant."""


class Pass(NamedTuple):
    """One sequence for the model, and the terms that read its outputs."""

    ids: np.ndarray
    terms: list[Term]
    width: int
    """The least length that it is padded to."""
    tree: Tree | None = None


class _Policy(NamedTuple):
    """How a kind of device likes its trees."""

    least_width: int
    pack: Callable[[Sequence[Family], int], Iterable[list[Term]]]


def _policy(config: ModelConfig) -> _Policy:
    if devices.has_accelerator():
        return _Policy(min(devices.busy_positions(config), _PACKED_ON_ACCELERATOR), _pack)
    # A CPU's attention skips what a mask hides, so a longer tree costs no more for each token.
    tightest = partial(_tightest, saturating=devices.saturating_positions(config))
    return _Policy(_PACKED_ON_CPU, tightest)


def packed(config: ModelConfig, terms: Iterable[Term], device_count: int) -> list[Pass]:
    """Returns passes that hold all the terms, widest first, in few widths."""
    families, policy = list(_families(terms)), _policy(config)
    saturating, busy = devices.saturating_positions(config), devices.busy_positions(config)
    sizes = [max(_size(family), policy.least_width) for family in families]
    passes = []
    for bucket in planning.buckets(sizes):
        alike = [families[index] for index in sorted(bucket)]
        # Room for more than one is worth as much as neighbours share, such as a task's shots.
        shared = [common_prefix(one[-1].ids, other[0].ids) for one, other in pairwise(alike)]
        room = median_low(shared or [0]) * _GROWTH_IN_SHARED
        wanted = max(map(_size, alike)) + min(room, _MOST_GROWTH)
        each_device = ceil_div(_size(list(chain(*alike))), device_count)
        width = planning.causal_width(min(max(wanted, sizes[bucket[0]]), each_device), saturating)
        trees = list(map(_tree, policy.pack(alike, width)))
        if all(each.width == max(len(term.ids) for term in each.terms) for each in trees):
            # None branches, and plain causal attention has a faster kernel.
            trees = [each._replace(tree=None) for each in trees]
        passes += trees
    passes.sort(key=lambda each: -each.width)
    widths = [planning.causal_width(each.width, saturating) for each in passes]
    padded = planning.few_widths(widths, _PASSES_PER_COMPILATION * busy)
    return [each._replace(width=padded[own]) for each, own in zip(passes, widths, strict=True)]


def _families(terms: Iterable[Term]) -> Iterator[Family]:
    """Groups terms by context, sorted so that those which begin alike are neighbours."""
    by_context = defaultdict(list)
    for term in sorted(terms, key=lambda term: term.ids.tobytes()):
        by_context[term.span.context].append(term)
    for _, own in sorted(by_context.items()):
        growth = min(_MOST_GROWTH, _MOST_GROWTH_IN_CONTEXTS * own[0].span.context_length)
        yield from _fill([[term] for term in own], max(len(term.ids) for term in own) + growth)


def _size(terms: Sequence[Term]) -> int:
    """Counts the tokens in the tree of these terms, taken in this order."""
    shared = sum(common_prefix(one.ids, other.ids) for one, other in pairwise(terms))
    return sum(len(term.ids) for term in terms) - shared


def _fill(families: Iterable[Family], width: int) -> Iterator[list[Term]]:
    """Joins neighbouring families for as long as their tree fits the width."""
    terms: list[Term] = []
    size = 0
    for family in families:
        size += _size(terms[-1:] + family) - _size(terms[-1:])
        if terms and size > width:
            yield terms
            terms, size = [], _size(family)
        terms += family
    yield terms


def _tightest(families: Sequence[Family], most: int, saturating: int) -> list[list[Term]]:
    """Returns the packing with the fewest positions, among widths from `most` down to half."""
    least = max(most // 2, *map(_size, families))
    widths = {planning.causal_width(width, saturating) for width in range(least, most)} | {most}
    packings = [(width, _pack(families, width)) for width in sorted(widths)]
    return min(packings, key=lambda each: each[0] * len(each[1]))[1]


def _pack(families: Sequence[Family], width: int) -> list[list[Term]]:
    """Returns the fewest trees of this width that any of three packings gives."""
    return min(
        list(_fill(families, width)),  # For contexts that begin alike, as after a task's shots
        _best_fit(families, width),  # For those that do not
        _best_fit([[term] for term in chain(*families)], width),  # For rolling likelihoods
        key=len,
    )


def _best_fit(families: Sequence[Family], width: int) -> list[list[Term]]:
    """Packs families by size alone: the largest first, each into the fullest group with room."""
    groups: list[list[Term]] = []
    rooms: list[tuple[int, int]] = []  # Each group's free positions and number, in order
    for size, family in sorted(((_size(own), own) for own in families), key=lambda each: -each[0]):
        at = bisect_left(rooms, (size, 0))
        room, number = rooms.pop(at) if at < len(rooms) else (width, len(groups))
        if number == len(groups):
            groups.append([])
        groups[number] += family
        insort(rooms, (room - size, number))
    return groups


def _tree(terms: Sequence[Term]) -> Pass:
    """Lays out terms as a tree, and points their rows at their tokens' places in it."""
    ids, positions, subtree_ends = np.zeros((3, _size(terms)), np.int32)
    path, used, placed = np.zeros(0, int), 0, []
    for term in terms:
        shared = common_prefix(ids[path], term.ids)
        added = len(term.ids) - shared
        path = np.concatenate([path[:shared], np.arange(used, used + added)])
        used += added
        ids[path], positions[path], subtree_ends[path] = term.ids, np.arange(len(path)), used
        placed.append(term._replace(rows=path[term.rows]))
    return Pass(ids, placed, len(ids), Tree(positions, subtree_ends))
