"""Builds the training arrays on all cores, without any problem that a split holds."""

import multiprocessing
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from dlmjax.grading.puzzle import Puzzle
from dlmjax.progress import track
from dlmjax.tasks.gym import GENERATORS, SPLITS
from dlmjax.training.alphabet import encode_padded
from dlmjax.training.examples import Example

Source = Callable[[np.random.Generator], Iterator[Example]]

_SHARD_SIZE = 100_000
_MAX_EXAMPLES = 6_000_000


class Stream(NamedTuple):
    """A part of every batch. Short examples get a narrow stream, which wastes less on padding."""

    width: int
    rows: int
    mixture: tuple[tuple[Source, float], ...]


class Examples(NamedTuple):
    """One stream's examples, as arrays with a row each."""

    tokens: np.ndarray
    """Prompt and completion, filled with end tokens."""
    prompt_length: np.ndarray


def build_corpus(
    streams: Sequence[Stream], steps: int, seed: int
) -> tuple[list[Examples], dict[str, list[Puzzle]]]:
    """Returns the examples of each stream, and each task's validation problems."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as workers:
        splits = {
            (name, split): workers.submit(GENERATORS[name].generate, split)
            for name, split in product(GENERATORS, SPLITS)
        }
        held_out = {problem.content for made in splits.values() for problem in made.result()}
        shards = [
            [
                workers.submit(shard, source, count, stream.width, held_out, (seed, number, part))
                for part, (source, count) in enumerate(_shares(stream, steps))
            ]
            for number, stream in enumerate(streams)
        ]
        corpus = []
        for pending in shards:
            parts = [made.result() for made in track(pending, "making examples")]
            corpus.append(Examples(*map(np.concatenate, zip(*parts, strict=True))))
    return corpus, {name: splits[name, "validation"].result() for name in GENERATORS}


def shard(
    source: Source, count: int, width: int, held_out: set[Hashable], seed: Sequence[int]
) -> Examples:
    """Makes `count` examples that fit `width` and are of no held-out problem."""
    usable = (
        example
        for example in source(np.random.default_rng(seed))
        if example.problem.content not in held_out
        and len(example.prompt) + len(example.completion) < width
    )
    tokens, prompt_lengths = bytearray(), []
    for _, prompt, completion in islice(usable, count):
        tokens += encode_padded(prompt + completion, width)
        prompt_lengths.append(len(prompt))
    return Examples(
        np.frombuffer(tokens, np.uint8).reshape(count, width),
        np.array(prompt_lengths, np.int16),
    )


def _shares(stream: Stream, steps: int) -> Iterator[tuple[Source, int]]:
    """Yields each shard's source and number of examples."""
    for source, share in stream.mixture:
        total = max(1, round(share * min(stream.rows * steps, _MAX_EXAMPLES)))
        for start in range(0, total, _SHARD_SIZE):
            yield source, min(_SHARD_SIZE, total - start)
