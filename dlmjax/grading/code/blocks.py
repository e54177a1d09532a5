"""Splits a model's answer at its code fences."""

import re

from dlmjax.grading.final_answers import before_end

# A string of several lines. What follows its closing quotes tells it from stray quotes in prose.
LONG_STRING = r"""(?<![`\\])(?P<quotes>"{3}|'{3})(?>(?s:\\.|[^\\])*?(?P=quotes))""" + (
    r"(?=[ \t]*(?:$|[-+*%.,;:#)\]}`]|if\b|in\b))"
)

# A fence is a line of its own, or ends a line of text. One inside a docstring is passed over.
_FENCE = re.compile(
    LONG_STRING
    + r"|(?P<fence>^(?P<indent>[ \t]{0,16})(?:```|~~~).*\n?|```(?:python3?|py)?[ \t]*(?:\n|\Z))",
    re.M | re.I,
)
_TAG = re.compile(r"(?:^|(?<=\s))<(?:answer|reasoning)>|</(?:answer|reasoning)>(?=\s|$)")
# The tokens with which code models end a file, unless a quote shows that they are in a string.
_END_OF_FILE = re.compile(
    r"(?:<\|(?:file_sep|repo_name|fim_pad|end|end_of_text|EOT)\|>|</s>|<eos>|<end_of_turn>)"
    r"""(?![^\n"']{0,200}["'])"""
)


def blocks_of(answer: str) -> list[str]:
    """Returns the text before, between and after the fences, less its fence's indentation.

    Prose is returned too. The prompt may have given the first fence, and the last may be cut off,
    so the fences alone do not tell which side is code.
    """
    text = before_end(answer).replace("\r\n", "\n").rpartition("</think>")[2]
    text = _TAG.sub("", _END_OF_FILE.split(text, maxsplit=1)[0])
    fences = [match for match in _FENCE.finditer(text) if match["fence"]]
    ends = [*(fence.start() for fence in fences), len(text)]
    return [text[: ends[0]]] + [
        re.sub(f"(?m)^{fence['indent'] or ''}", "", text[fence.end() : end])
        for fence, end in zip(fences, ends[1:], strict=True)
    ]
