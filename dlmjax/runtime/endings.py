"""Where a generation ends: at an end token, at a stop string, or at its full length."""

import bisect
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from dlmjax.checkpoints.tokenizer import Tokenizer
from dlmjax.decoding.chunks import TokenRoles
from dlmjax.decoding.samplers import Stop
from dlmjax.errors import require
from dlmjax.models.config import ModelConfig

Finish = Literal["end_token", "stop_string", "length", "paused"]


class Ending(NamedTuple):
    """Where and why a generation's text ends."""

    tokens: int
    """How many tokens it takes to reach the ending, the one that makes it included."""
    text: str | None
    finish: Finish


class Endings:
    """Finds endings on the host, and holds the token roles by which the device watches for them."""

    def __init__(
        self,
        config: ModelConfig,
        tokenizer: Tokenizer | None,
        end_ids: frozenset[int],
        stop: Stop,
        pause_strings: Sequence[str] = (),
    ) -> None:
        require(
            tokenizer or not (stop.strings or stop.closer or pause_strings),
            "stop and pause strings need a model with a tokenizer",
        )
        for id_ in stop.ids:
            require(id_ in range(config.vocab_size), f"the stop id {id_} is not in the vocabulary")
        self._tokenizer = tokenizer
        self.stop = stop
        self._pause_strings = pause_strings
        self._end_ids = end_ids | set(stop.ids)
        self.roles = self._roles(config, stop)

    def find(self, ids: list[int], start: int = 0) -> Ending:
        """Finds the first ending in `ids[start:]`, and that part's text up to it.

        Tokens after the ending do not change the result.
        """
        tokens, text, finish = self._find(ids[start:])
        return Ending(min(start, len(ids)) + tokens, text, finish)

    def text_of(self, ids: list[int]) -> str | None:
        """Returns the text of tokens that cannot end it, leaving out end tokens."""
        kept = [id_ for id_ in ids if id_ not in self._end_ids]
        return self._tokenizer.decode(kept) if self._tokenizer else None

    def _find(self, ids: list[int]) -> Ending:
        end = min(map(ids.index, self._end_ids.intersection(ids)), default=len(ids))
        text = self._tokenizer.decode(ids[:end]) if self._tokenizer else None
        if self._tokenizer and text and self.stop.position_in(text) is not None:
            decode = self._tokenizer.decode
            end = bisect.bisect(
                range(end), False, key=lambda n: self.stop.position_in(decode(ids[:n])) is not None
            )
            text = decode(ids[:end])
            return Ending(end, text[: self.stop.position_in(text)], "stop_string")
        if end < len(ids):
            return Ending(end + 1, text, "end_token")
        return Ending(end, text, "length")

    def has_pause_string(self, ids: list[int], start: int) -> bool:
        """Says whether the text after the first `start` of `ids` holds a pause string."""
        if not (self._tokenizer and self._pause_strings):
            return False
        # A character of which those tokens hold only a part belongs to the text after them.
        before = self._tokenizer.decode(ids[:start]).rstrip("\ufffd")
        text = self._tokenizer.decode(ids)[len(before) :]
        return any(string in text for string in self._pause_strings)

    def _roles(self, config: ModelConfig, stop: Stop) -> TokenRoles:
        ids = np.arange(config.vocab_size)
        ends = np.isin(ids, list(self._end_ids))
        allowed = ids != config.mask_id
        may_stop = may_pause = np.zeros_like(ends)
        if self._tokenizer:
            allowed &= ends | np.isin(ids, list(self._tokenizer.defined_ids))
            last_characters = "".join(string[-1] for string in stop.strings)
            last_characters += stop.closer.last_characters if stop.closer else ""
            if last_characters and stop.early:
                may_stop = np.isin(ids, self._tokenizer.ids_that_may_write(last_characters))
            if last_characters := "".join(string[-1] for string in self._pause_strings):
                may_pause = np.isin(ids, self._tokenizer.ids_that_may_write(last_characters))
        roles: Any = allowed, ends, ends & stop.early, may_stop, may_pause, np.int32(stop.earliest)
        return TokenRoles(*roles)
