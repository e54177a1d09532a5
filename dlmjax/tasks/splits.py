"""The splits of the tasks whose problems are generated."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from dlmjax.files import Json


class Split(NamedTuple):
    seed: int
    size: int


# reasoning-gym's item i comes from seed + i, so the ranges must not overlap. All but `validation`
# are the compute-matching paper's.
SPLITS = {
    "test": Split(2024, 500),
    "calibration": Split(9999, 50),
    "fewshot": Split(7777, 8),
    "validation": Split(50_000, 500),
}


class SplitSource(ABC):
    """Makes the problems of each of `SPLITS`."""

    @abstractmethod
    def rows(self, split: str, limit: int | None = None) -> Iterable[Json]:
        """Returns the first `limit` rows of a split, or all of them."""


def split_size(split: str, limit: int | None) -> int:
    """Returns how many of a split's problems a limit takes. Only the shots can outgrow theirs."""
    size = SPLITS[split].size
    return (limit or size) if split == "fewshot" else min(size, limit or size)
