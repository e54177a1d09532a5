"""What a model reads and where its answer ends: in its chat template, as plain text, or compact."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dlmjax.checkpoints.checkpoint import Checkpoint
from dlmjax.decoding.samplers import Stop
from dlmjax.errors import DlmjaxError, quoted, require
from dlmjax.grading.final_answers import first_box_end
from dlmjax.grading.puzzle import Puzzle
from dlmjax.methods.method import UnsuitableError
from dlmjax.tasks.catalogue import countdown_asked_in, is_built_in, numbers_and_target
from dlmjax.tasks.linked_sums import LinkedSums
from dlmjax.tasks.problem import Problem
from dlmjax.tasks.task import Shot, Task
from dlmjax.tasks.wording import (
    CODE_BLOCK,
    COMPACT,
    NEXT_QUESTION,
    SMALL_LENGTHS,
    WORDINGS,
    Template,
    plain_frame,
)

_SUMS_EXAMPLE = LinkedSums((22, 28, 83, 91, 83, 3, 33)).compact_prompt
_COMPACT_COUNTDOWN = re.compile(r"(?P<target>[0-9]{1,9}) from (?P<numbers>[0-9][0-9 ,]{0,99}):?")


class UntrainedError(UnsuitableError):
    """A small model does not know the task."""


@dataclass(frozen=True)
class _LineWithBox:
    """Ends a base model's text with the line that holds its first box."""

    last_characters: str = "\n"

    def __call__(self, text: str) -> int | None:
        end = first_box_end(text)
        return None if end is None or "\n" not in text[end:] else text.index("\n", end)


class _Compact(NamedTuple):
    """A problem as the small models know it."""

    question: str
    length: int = SMALL_LENGTHS["countdown4"]


class Prompter:
    """Writes one model's prompts for one task."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        task: Task,
        shots: Callable[[], Sequence[Shot]],
        problems: Callable[[], Sequence[Problem]] = tuple,
    ) -> None:
        name, known, tokenizer = checkpoint.name, checkpoint.trained_tasks, checkpoint.tokenizer
        if tokenizer is None:
            raise DlmjaxError(f"{name} has no tokenizer")
        self.checkpoint, self.tokenizer, self.task, self._shots = checkpoint, tokenizer, task, shots
        self.is_small = bool(known)
        """Whether it is one of the small models, which read only their own compact prompts."""
        if known and task.name not in known and is_built_in(task.name):
            raise UntrainedError(f"{name} was not trained on {task.name}")
        require(
            not (known and task.shots and task.has_steps),
            f"{name} was not trained on prompts with shots",
        )
        require(tokenizer.has_chat_template or not task.chat, f"{name} has no chat template")
        self.is_chat = checkpoint.is_chat if task.chat is None else task.chat
        self.wording = (
            (COMPACT if task.has_steps else WORDINGS["answer"]) if known else task.wording
        )
        self._encode = functools.lru_cache(2048)(self._encoded)  # A pool asks once a sample.
        lengths = [self._compact(problem).length for problem in (problems() if known else ())]
        self.small_length = max(lengths, default=None)
        """For a small model, the canvas on which it learned these problems."""

    def describe(self) -> str:
        if self.is_small:
            return "compact"
        return f"{self.task.shots}-shot, {'chat' if self.is_chat else 'plain'}"

    def template(self, prompt: str | Template) -> Template:
        """Returns the task's template of that name, such as `alone`, or one with that text."""
        if isinstance(prompt, str):
            prompt = self.wording.get(prompt) or Template(prompt)
        if self._is_plain and self.task.is_code and not (prompt.opening or prompt.is_plan):
            return replace(prompt, opening=CODE_BLOCK)  # Its closing fence then ends the answer.
        return prompt

    def text(self, problem: Problem, template: Template, evidence: str = "") -> str:
        question = self._compact(problem).question if self.is_small else problem.text
        return template.filled(question, evidence)

    def ids(
        self, problem: Problem, template: Template, evidence: str = "", opening: str = ""
    ) -> np.ndarray:
        """Returns the ids of the shots and the problem, then of the answer's opening."""
        text = self.text(problem, template, evidence)
        return self._encode(problem.text, text, template, template.opening + opening)

    def stop(self, template: Template, stop: Stop) -> Stop:
        """Returns `stop` with the task's stop strings, and a base model's rule for its answer."""
        strings, closer = [*stop.strings, *self.task.stop], stop.closer
        if self._is_plain and self.task.has_steps:
            strings += [NEXT_QUESTION, *["\n```"] * (template.opening.count("```") % 2)]
            closer = closer or (None if self.task.is_code else _LineWithBox())
        return replace(
            stop,
            strings=tuple(dict.fromkeys(strings)),
            closer=closer,
            in_leading_space=stop.in_leading_space and (bool(stop.strings) or not strings),
        )

    @property
    def _is_plain(self) -> bool:
        return not (self.is_chat or self.is_small)

    def _compact(self, problem: Problem) -> _Compact:
        """Returns the problem as the small models know it, or refuses it."""
        if isinstance(problem.gold, Puzzle):
            return _Compact(problem.gold.compact_prompt)
        knows_sums = "linked_sums" in (self.checkpoint.trained_tasks or ())
        if knows_sums and (sums := LinkedSums.asked_in(problem.text)):
            return _Compact(sums.compact_prompt, SMALL_LENGTHS["linked_sums"])
        found = _COMPACT_COUNTDOWN.fullmatch(problem.text.strip())
        asked = numbers_and_target(found.groupdict()) if found else countdown_asked_in(problem.text)
        if asked is None or len(asked.gold.numbers) != 4:
            also = f" and linked sums such as {_SUMS_EXAMPLE!r}," * knows_sums
            raise UntrainedError(
                f"{self.checkpoint.name} reads only Countdown questions with four numbers, "
                f"such as '16 from 31 8 5 2:',{also} and not {quoted(problem.text)}"
            )
        return _Compact(asked.gold.compact_prompt)

    def _encoded(self, question: str, text: str, template: Template, opening: str) -> np.ndarray:
        if self.is_small:
            return np.array(self.tokenizer.encode(text + opening), np.int32)
        # A prompt with evidence is not of the form that the shots show.
        shots = () if "{evidence}" in template.text else self._shots()
        shots = [shot for shot in shots if shot.problem.text != question][: self.task.shots]
        solved = [(self.text(shot.problem, template), shot.solution) for shot in shots]
        if self.is_chat:
            turns = [*(each for pair in solved for each in pair), text]
            roles = ("user", "assistant") * len(turns)
            messages = [{"role": r, "content": t} for r, t in zip(roles, turns, strict=False)]
            return np.array(self.tokenizer.chat(messages, opening), np.int32)
        frame = plain_frame(self.task.style)

        def framed(question: str, answer: str) -> str:
            gap = "\n" if answer.startswith("```") else " " * bool(answer[:1].strip())
            return frame.filled(question.strip()) + gap + answer

        whole = "\n\n".join(framed(*pair) for pair in (*solved, (text, opening)))
        # The compute-matching paper gives its puzzles no start token.
        return np.array(self.tokenizer.encode(whole, start=self.task.has_steps), np.int32)
