"""The wording of the prompts, for each style of task."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from dlmjax.errors import require, require_choice
from dlmjax.files import read_json

Style = Literal["solution", "plan", "program", "answer"]
"""What an explorer writes: a worked solution, a plan for a program, a program, or a bare answer."""

CODE_BLOCK = "```python\n"
NEXT_QUESTION = "\nQuestion:"

_PLACEHOLDER = re.compile(r"\{(question|evidence)\}")
# What JSON makes of `\boxed`, `\frac`, `\times`, `\right`, `\neq` and their like.
_UNDOUBLED = re.compile(
    r"[\b\f]|\r(?!\n)|\t(?:imes|ext|frac|heta|riangle|ilde)|\t(?:an|au|o|op)\b"
    r"|\n(?:eq|abla|otin|ewline|onumber|mid|leq|geq)\b"
)


@dataclass(frozen=True)
class Template:
    """A prompt's text, with `{question}` and perhaps `{evidence}` in it."""

    text: str
    opening: str = ""
    """What the model's turn begins with."""
    is_plan: bool = False
    """Whether it asks for a plan, which cannot be graded."""

    def filled(self, question: str, evidence: str = "") -> str:
        """Fills it in one pass, so that a placeholder inside a question or a step stays text."""
        values = {"question": question, "evidence": evidence}
        return _PLACEHOLDER.sub(lambda match: values[match[1]], self.text)


Wording = dict[str, Template]
"""By use: to `explore`, to `score` steps, to `solve` from evidence, and to answer `alone`."""

_BARE = Template("{question}")
_WRITE_FUNCTION = "Write the whole function in Python, with any imports, in one code block."
_FROM_LINES = (
    "The lines below come from several {attempts}, each with a confidence c from 0 to 1. Treat "
    "them as evidence: rely most on high confidence, and ignore lines that conflict with it.\n\n"
)


def _solve(question: str, attempts: str, instruction: str) -> str:
    return f"{question}\n\n{_FROM_LINES.format(attempts=attempts)}{{evidence}}\n{instruction}"


def _code_wording(question: str, attempts: str, explore: Template) -> Wording:
    return {
        "explore": replace(explore, text=f"{question}\n\n{explore.text}"),
        "score": _BARE,
        "solve": Template(_solve(question, attempts, _WRITE_FUNCTION), CODE_BLOCK),
        "alone": Template(f"{question}\n\n{_WRITE_FUNCTION}"),
    }


WORDINGS: Mapping[Style, Wording] = {
    "solution": {
        "explore": Template(
            "Work through the problem below one step at a time. Put your reasoning between "
            "<reasoning> and </reasoning>. Then put the final answer, inside \\boxed{}, between "
            "<answer> and </answer>.\n\n{question}",
            "<reasoning>",
        ),
        "score": _BARE,
        "solve": Template(
            _solve(
                "{question}", "attempts at this problem", "Give the final answer inside \\boxed{}."
            ),
            "</reasoning><answer>",
        ),
        "alone": Template(
            "{question}\n\nReason step by step, and give the final answer inside \\boxed{}."
        ),
    },
    "plan": _code_wording(
        CODE_BLOCK + "{question}```",
        "plans for this function",
        Template(
            "Plan this function in 6 to 12 lines, each a comment that starts with #. "
            "Write no code.",
            is_plan=True,
        ),
    ),
    "program": _code_wording(
        "{question}", "attempts at this program", Template(_WRITE_FUNCTION, CODE_BLOCK)
    ),
    "answer": dict.fromkeys(("explore", "alone"), _BARE),
}

COMPACT: Wording = dict.fromkeys(("explore", "score", "alone"), Template("steps to {question}")) | {
    "solve": Template("{evidence}answer to {question}", "\\boxed{")
}
"""What the small models read for a worked solution."""

SMALL_LENGTHS = {"countdown4": 64, "linked_sums": 96}
"""The canvas on which they learned to work out each task."""
SMALL_TASK = "linked_sums"
"""Their default task."""


def plain_frame(style: Style) -> Template:
    """Returns what goes around a prompt for a model that has no chat template."""
    return Template("{question}\nOutput:" if style == "answer" else "Question: {question}\nAnswer:")


def read_wording(path: Path, defaults: Wording) -> Wording:
    """Returns the defaults, with the texts and openings of a JSON file in their place."""
    wording = dict(defaults)
    for key, text in read_json(path).items():
        require_choice(f"{path}: a key", key, [*wording, "explore_opening", "solve_opening"])
        require(isinstance(text, str), f"{path}: {key} must be a text")
        if found := _UNDOUBLED.search(text):
            command = ascii(re.match(r".[a-z]*", text[found.start() :], re.S)[0])[1:-1]  # type: ignore[index]
            command = command.replace("\\x08", "\\b").replace("\\x0c", "\\f")
            require(False, f"{path}: in {key}, double the backslash of {command}, as JSON needs")
        name, _, opening = key.partition("_")
        needed = {"question", "evidence"} if name == "solve" else {"question"}
        is_complete = opening or set(_PLACEHOLDER.findall(text)) == needed
        require(is_complete, f"{path}: {key} must have the placeholders {sorted(needed)}")
        wording[name] = replace(wording[name], **{opening or "text": text})
    return wording
