"""Turns a context and its continuation into the one sequence that a model reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dlmjax.checkpoints.tokenizer import Tokenizer
from dlmjax.errors import DlmjaxError, require
from dlmjax.models.config import ModelConfig
from dlmjax.runtime.batches import common_prefix

Part = str | Sequence[int] | np.ndarray
Pair = tuple[Part, Part]
"""A context and its continuation."""


class Joined(NamedTuple):
    """A pair as one sequence, in which `ids[start:end]` is the continuation."""

    ids: np.ndarray
    start: int
    end: int


@dataclass(frozen=True)
class PairEncoder:
    """Checks and encodes pairs for one model."""

    name: str
    config: ModelConfig
    tokenizer: Tokenizer | None
    end_ids: frozenset[int]
    checked_ids: Callable[[Sequence[int] | np.ndarray], np.ndarray]
    """Returns ids as an array, or refuses those that the model cannot read."""

    def __call__(self, pair: Pair) -> Joined:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        require(
            is_pair and all(isinstance(part, str | Sequence | np.ndarray) for part in pair),
            "each pair must be a context and a continuation, as texts or lists of ids",
        )
        context, continuation = self._encoded(*pair)
        config = self.config
        if not len(context) and (config.causal or config.shifted):
            context = [self._token("bos_token", "a start token for an empty context")]
        closing = [self._token("eos_token", "an end token")] if config.shifted else []
        start, end = len(context), len(context) + len(continuation)
        require(
            end + len(closing) - config.causal <= config.context,
            f"a context of {start} tokens and a continuation of {end - start} exceed "
            f"{self.name}'s context of {config.context}; shorten them",
        )
        parts = [self.checked_ids(part) for part in (context, continuation, closing) if len(part)]
        return Joined(np.concatenate([np.zeros(0, np.int32), *parts]), start, end)

    def _encoded(self, context: Part, continuation: Part) -> list[Sequence[int] | np.ndarray]:
        """Encodes two texts as one, so that the model reads the tokens that it is used to.

        A token that spans the boundary belongs to the continuation.
        """
        if isinstance(context, str) and isinstance(continuation, str):
            whole = self._ids(context + continuation, is_first=True)
            boundary = common_prefix(self._ids(context, is_first=True), whole)
            return [whole[:boundary], whole[boundary:]]
        return [self._ids(context, is_first=True), self._ids(continuation, is_first=False)]

    def _ids(self, part: Part, *, is_first: bool) -> Sequence[int] | np.ndarray:
        if not isinstance(part, str):
            return part
        if self.tokenizer is None:
            raise DlmjaxError(f"{self.name} has no tokenizer; give it token ids")
        return self.tokenizer.encode(part, start=is_first)

    def _token(self, role: str, purpose: str) -> int:
        """Returns the tokenizer's token for a role, or else an end token."""
        named = map(self.tokenizer.named_id, (role, "eos_token")) if self.tokenizer else ()
        known = [id_ for id_ in (*named, *sorted(self.end_ids)) if id_ is not None]
        require(known, f"a likelihood needs {purpose}, and {self.name} names none")
        return known[0]
