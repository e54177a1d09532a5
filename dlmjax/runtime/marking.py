"""Renders a question and its steps as the ids that a reward model reads."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dlmjax.checkpoints.tokenizer import STEP_MARKER, Tokenizer
from dlmjax.errors import DlmjaxError, require
from dlmjax.models.config import ModelConfig

# The system turn of the reward model's own card.
_SYSTEM = "Please reason step by step, and put your final answer within \\boxed{}."


class MarkedTrace(NamedTuple):
    """A question and its steps, as the ids that a reward model reads."""

    ids: Sequence[int] | np.ndarray
    markers: Sequence[int] | np.ndarray
    """Where each step's reward is read."""

    def up_to_last_marker(self) -> "MarkedTrace":
        """Drops the ids after the last marker, which a causal model's rewards do not depend on."""
        is_marked = all(0 <= marker < len(self.ids) for marker in self.markers)
        require(is_marked, "a marker's position is outside its trace")
        last = int(max(self.markers, default=len(self.ids)))
        return self._replace(ids=self.ids[: last + 1])


def mark(
    config: ModelConfig, tokenizer: Tokenizer, question: str, steps: Sequence[str]
) -> MarkedTrace:
    """Renders a question and its steps as this kind of reward model reads them."""
    require(not isinstance(steps, str), "steps must be a list of texts")
    if config.plain_lines:
        return mark_plain_lines(tokenizer, question, steps)
    return (mark_lines if config.value_head else mark_steps)(tokenizer, question, steps)


def mark_lines(tokenizer: Tokenizer, question: str, lines: Sequence[str]) -> MarkedTrace:
    """Renders lines as the answer to the question, each to be read at its own last token."""
    ids, closing = _around_answer(tokenizer, {"user": question}, opening="")
    markers = []
    for line in lines:
        ids += tokenizer.encode(line + "\n", start=False)
        markers.append(len(ids) - 1)
    return MarkedTrace(ids + closing, markers)


def mark_plain_lines(tokenizer: Tokenizer, question: str, steps: Sequence[str]) -> MarkedTrace:
    """Renders the start token, the question and each line alone, as Skywork's model reads them.

    A step is read at the newline after its last line.
    """
    start = tokenizer.named_id("bos_token")
    if start is None:
        raise DlmjaxError("the reward model's tokenizer_config.json names no bos_token")
    ids = [start, *tokenizer.encode(question + "\n", start=False)]
    newline, markers = tokenizer.encode("\n", start=False)[-1], []
    for step in steps:
        for line in step.split("\n"):
            ids += [*tokenizer.encode(line, start=False), newline]
        markers.append(len(ids) - 1)
    return MarkedTrace(ids, markers)


def mark_steps(tokenizer: Tokenizer, question: str, steps: Sequence[str]) -> MarkedTrace:
    """Renders the turns of the process reward model's card, with a marker after each step.

    Markers are placed by id, so text that spells one cannot add a score.
    """
    marker = tokenizer.token_id(STEP_MARKER)
    if marker is None:
        raise DlmjaxError(f"the reward model's tokenizer has no {STEP_MARKER} token")
    # The first step is encoded with what precedes it, as in the whole text: they may share a token.
    first, *rest = steps or [""]
    ids, closing = _around_answer(tokenizer, {"system": _SYSTEM, "user": question}, opening=first)
    markers = [len(ids)]
    for step in rest:
        ids += [marker, *tokenizer.encode(step, start=False)]
        markers.append(len(ids))
    return MarkedTrace([*ids, marker, *closing], markers[: len(steps)])


def _around_answer(
    tokenizer: Tokenizer, turns: Mapping[str, str], opening: str
) -> tuple[list[int], list[int]]:
    """Returns the ids up to an answer's `opening`, and after its end. `turns` are texts by role."""
    if not tokenizer.has_chat_template:
        return tokenizer.encode(turns["user"] + opening), []
    messages = [{"role": role, "content": text} for role, text in turns.items()]
    return tokenizer.around_answer(messages, opening)
