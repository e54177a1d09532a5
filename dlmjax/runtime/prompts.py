"""Turns what a caller gives as a prompt into checked ids."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dlmjax.checkpoints.tokenizer import Tokenizer
from dlmjax.errors import DlmjaxError, require
from dlmjax.models.config import ModelConfig
from dlmjax.runtime.canvases import Canvas

Prompt = str | Sequence[int] | np.ndarray


class PromptEncoder(NamedTuple):
    """Encodes one model's prompts."""

    name: str
    config: ModelConfig
    tokenizer: Tokenizer | None

    def ids(self, prompt: Prompt, new_tokens: int = 0) -> np.ndarray:
        """Returns a prompt's ids, or refuses one that leaves no room for `new_tokens`."""
        ids = self._encode(prompt) if isinstance(prompt, str) else prompt
        return checked_ids(ids, new_tokens, self.config, self.name)

    def canvas_ids(self, canvas: Canvas) -> np.ndarray:
        """Returns a canvas's ids. It gets the start token, as a text does, unless ids begin it."""
        if (mask_id := self.config.mask_id) is None:
            raise DlmjaxError(f"{self.name} is autoregressive; a canvas needs a diffusion model")
        ids = canvas.ids(partial(self._encode, start=False), mask_id, self.config.context)
        if self.tokenizer and not isinstance(canvas.parts[0], tuple):
            ids = self.tokenizer.encode("") + ids
        return checked_ids(ids, 0, self.config, self.name, "a canvas")

    def required_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise DlmjaxError(f"{self.name} has no tokenizer; give it token ids")
        return self.tokenizer

    def _encode(self, text: str, start: bool = True) -> list[int]:
        tokenizer = self.required_tokenizer()
        if tokenizer.spells_special_token(text):
            warnings.warn(
                "a prompt spells a special token, which stays plain text; for a rendered "
                "template pass model.tokenizer.encode(text, start=False, parse_special=True)",
                stacklevel=4,
            )
        return tokenizer.encode(text, start=start)


def checked_ids(
    prompt: Sequence[int] | np.ndarray,
    new_tokens: int,
    config: ModelConfig,
    name: str,
    label: str = "a prompt",
) -> np.ndarray:
    """Returns a prompt as int32 ids, or refuses one that the model cannot take or continue."""
    ids = np.asarray(prompt)
    require(ids.size, "a prompt must not be empty")
    require(ids.ndim == 1 and ids.dtype.kind in "iu", "a prompt must be a text or a list of ids")
    outside = ids[(ids < 0) | (ids >= config.vocab_size)]
    if outside.size:
        raise DlmjaxError(
            f"the token id {outside[0]} is outside {name}'s vocabulary of {config.vocab_size}"
        )
    require(
        len(ids) + new_tokens <= config.context,
        f"{label} of {len(ids)} tokens and {new_tokens} new ones exceed {name}'s context of "
        f"{config.context}; shorten it, or lower the length",
    )
    return ids.astype(np.int32)
