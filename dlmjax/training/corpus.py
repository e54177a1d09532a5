"""Builds the training arrays, without any problem that a split holds."""

import multiprocessing
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from dlmjax.progress import track
from dlmjax.tasks.gym import GENERATORS
from dlmjax.tasks.linked_sums import LINKED_SUMS
from dlmjax.tasks.splits import SPLITS
from dlmjax.tasks.wording import SMALL_LENGTHS
from dlmjax.training.alphabet import encode_padded
from dlmjax.training.examples import Example, SmallProblem
from dlmjax.training.worked_tasks import WorkedTask

Source = Callable[[np.random.Generator], Iterator[Example]]
Splits = dict[tuple[str, str], Sequence[SmallProblem]]
"""The problems of each task and split."""

_SHARD_SIZE = 100_000
_MAX_EXAMPLES = 6_000_000


@dataclass(frozen=True, kw_only=True)
class Stream:
    """A part of every batch. Short examples get a narrow stream, which wastes less on padding."""

    width: int
    rows: int
    canvas: int = SMALL_LENGTHS["countdown4"]
    """The positions after a prompt that a diffusion model usually sees."""
    weight: float = 1.0
    """How much each of its tokens counts in the loss."""


@dataclass(frozen=True, kw_only=True)
class Generated(Stream):
    """Examples from sources, each with its share."""

    mixture: tuple[tuple[Source, float], ...]


@dataclass(frozen=True, kw_only=True)
class Explored(Stream):
    """Examples from `samples` real rollouts of each of this many `problems`."""

    task: WorkedTask
    problems: int
    samples: int


class Examples(NamedTuple):
    """One stream's examples, as arrays with a row each."""

    tokens: np.ndarray
    """Prompt and completion, filled with end tokens."""
    prompt_length: np.ndarray


def make_splits() -> Splits:
    """Makes every split of every task, on all cores."""
    sources: dict[str, Callable[[str], Sequence[SmallProblem]]] = {
        "linked_sums": LINKED_SUMS.generate,
        **{name: generator.generate for name, generator in GENERATORS.items()},
    }
    with _workers() as workers:
        made = {key: workers.submit(sources[key[0]], key[1]) for key in product(sources, SPLITS)}
        return {key: pending.result() for key, pending in made.items()}


def generate(
    streams: Sequence[Generated], steps: int, held_out: set[Hashable], seed: int
) -> list[Examples]:
    """Returns the examples of each stream, made on all cores."""
    with _workers() as workers:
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
    return corpus


def shard(
    source: Source, count: int, width: int, held_out: set[Hashable], seed: Sequence[int]
) -> Examples:
    """Makes `count` examples of a source."""
    return encode(source(np.random.default_rng(seed)), width, held_out, count)


def encode(
    examples: Iterable[Example], width: int, held_out: set[Hashable], most: int | None = None
) -> Examples:
    """Encodes the examples that fit `width` and are of no held-out problem."""
    usable = (
        example
        for example in examples
        if example.problem.content not in held_out
        and len(example.prompt) + len(example.completion) < width
    )
    tokens, prompt_lengths = bytearray(), []
    for _, prompt, completion in islice(usable, most):
        tokens += encode_padded(prompt + completion, width)
        prompt_lengths.append(len(prompt))
    return Examples(
        np.frombuffer(tokens, np.uint8).reshape(-1, width), np.array(prompt_lengths, np.int16)
    )


def _workers() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))


def _shares(stream: Generated, steps: int) -> Iterator[tuple[Source, int]]:
    """Yields each shard's source and number of examples."""
    for source, share in stream.mixture:
        total = max(1, round(share * min(stream.rows * steps, _MAX_EXAMPLES)))
        for start in range(0, total, _SHARD_SIZE):
            yield source, min(_SHARD_SIZE, total - start)
