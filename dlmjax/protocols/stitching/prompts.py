"""What each model reads. The format follows the model: its chat template, or the compact form."""

import re
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple

from dlmjax.checkpoints.checkpoint import Checkpoint
from dlmjax.checkpoints.tokenizer import Tokenizer
from dlmjax.errors import DlmjaxError, require, require_choice
from dlmjax.files import read_json
from dlmjax.tasks.countdown import Countdown
from dlmjax.tasks.questions import Question, Style

_PLACEHOLDER = re.compile(r"\{(question|evidence)\}")


@dataclass(frozen=True)
class Wording:
    """Templates with {question} and {evidence}, and the text that opens each answer."""

    explore: str = (
        "Work through the problem below one step at a time. Put your reasoning between "
        "<reasoning> and </reasoning>. Then put the final answer, inside \\boxed{}, between "
        "<answer> and </answer>.\n\n{question}"
    )
    explore_opening: str = "<reasoning>"
    score: str = "{question}"
    solve: str = (
        "{question}\n\nThe lines below come from several attempts at this problem, each with a "
        "confidence c from 0 to 1. Treat them as evidence: rely most on high confidence, and "
        "ignore lines that conflict with it.\n\n{evidence}\nGive the final answer inside \\boxed{}."
    )
    solve_opening: str = "</reasoning><answer>"
    alone: str = "{question}\n\nReason step by step, and give the final answer inside \\boxed{}."

    def updated(self, path: Path) -> "Wording":
        given = read_json(path)
        for name, text in given.items():
            require_choice(f"{path}: a key", name, [field.name for field in fields(self)])
            require(isinstance(text, str), f"{path}: {name} must be a text")
            needed = {"question", "evidence"} if name == "solve" else {"question"}
            is_complete = name.endswith("opening") or set(_PLACEHOLDER.findall(text)) == needed
            require(is_complete, f"{path}: {name} must have the placeholders {sorted(needed)}")
        return replace(self, **given)


_CODE_BLOCK = "```python\n"
_WRITE_FUNCTION = "Write the whole function in Python, with any imports, in one code block."
_FROM_LINES = (
    "The lines below come from several {attempts}, each with a confidence c from 0 to 1. Treat "
    "them as evidence: rely most on high confidence, and ignore lines that conflict with it.\n\n"
)


def _code_wording(question: str, attempts: str, explore: str, explore_opening: str) -> Wording:
    return Wording(
        explore=f"{question}\n\n{explore}",
        explore_opening=explore_opening,
        solve=f"{question}\n\n{_FROM_LINES.format(attempts=attempts)}{{evidence}}\n{_WRITE_FUNCTION}",
        solve_opening=_CODE_BLOCK,
        alone=f"{question}\n\n{_WRITE_FUNCTION}",
    )


WORDINGS: dict[Style, Wording] = {
    "solution": Wording(),
    "plan": _code_wording(
        _CODE_BLOCK + "{question}```",
        "plans for this function",
        "Plan this function in 6 to 12 lines, each a comment that starts with #. Write no code.",
        explore_opening="",
    ),
    "program": _code_wording(
        "{question}", "attempts at this program", _WRITE_FUNCTION, _CODE_BLOCK
    ),
}

COMPACT = Wording(
    explore="steps to {question}",
    explore_opening="",
    score="steps to {question}",
    solve="{evidence}answer to {question}",
    solve_opening="\\boxed{",
    alone="steps to {question}",
)


def fill(template: str, question: str, evidence: str = "") -> str:
    """In one pass, so that a placeholder inside a question or a step stays text."""
    values = {"question": question, "evidence": evidence}
    return _PLACEHOLDER.sub(lambda match: values[match[1]], template)


class Prompter(NamedTuple):
    tokenizer: Tokenizer
    wording: Wording

    @classmethod
    def of(cls, checkpoint: Checkpoint, wording: Wording) -> "Prompter":
        if checkpoint.tokenizer is None:
            raise DlmjaxError(f"{checkpoint.name} has no tokenizer")
        return cls(checkpoint.tokenizer, COMPACT if checkpoint.trained_tasks else wording)

    def explore(self, question: Question) -> list[int]:
        return self.ids(self._text(self.wording.explore, question), self.wording.explore_opening)

    def score(self, question: Question) -> str:
        return self._text(self.wording.score, question)

    def solve(self, question: Question, evidence: str) -> list[int]:
        text = self._text(self.wording.solve, question, evidence)
        return self.ids(text, self.wording.solve_opening)

    def alone(self, question: Question, opening: str = "") -> list[int]:
        return self.ids(self._text(self.wording.alone, question), opening)

    def _text(self, template: str, question: Question, evidence: str = "") -> str:
        if self.wording is COMPACT and isinstance(question.gold, Countdown):
            return fill(template, question.gold.compact_prompt, evidence)
        return fill(template, question.text, evidence)

    def ids(self, text: str, opening: str) -> list[int]:
        if self.tokenizer.has_chat_template:
            return self.tokenizer.chat(text, opening)
        return self.tokenizer.encode(text + ("" if self.wording is COMPACT else "\n") + opening)
