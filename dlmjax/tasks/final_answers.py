"""Finds the answer that a worked solution ends on."""

import re
from typing import Literal, NamedTuple

_END_TOKEN = re.compile(r"<\|(?:eot_id|endoftext|im_end|role_end)\|>")
_BOX_START = re.compile(r"(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_TAG = re.compile(r"</?(?:answer|reasoning)>?")
_MAX_BOX_LENGTH = 2000


class Stated(NamedTuple):
    text: str
    place: Literal["box", "tag", "prose"]


def before_end(trace: str) -> str:
    """Traces made elsewhere often keep their end tokens."""
    return _END_TOKEN.split(trace, maxsplit=1)[0]


def stated_answers(trace: str) -> list[Stated]:
    """Where to look, best first: the last box with content, the answer tag, then the whole text."""
    trace = before_end(trace)
    _, tag, tagged = trace.rpartition("<answer>")
    places = [
        Stated(last_box(trace) or "", "box"),
        Stated(tagged.partition("</answer>")[0].strip() if tag else "", "tag"),
        Stated(_TAG.sub("\n", trace).strip(), "prose"),
    ]
    return [stated for stated in places if _has_content(stated.text)]


def has_marked_answer(text: str) -> bool:
    """Returns whether the text marks a final answer, and does not merely end on a number."""
    is_marked = any(stated.place != "prose" for stated in stated_answers(text))
    return is_marked or bool(re.search(r"(?i)(?:####|answer is|answer:) *\S", before_end(text)))


def last_box(text: str) -> str | None:
    """Skips boxes that are empty or hold only dots, which copy the instruction's example."""
    for start in reversed([match.end() for match in _BOX_START.finditer(text)]):
        content = _box_content(text[start : start + _MAX_BOX_LENGTH]).strip()
        if _has_content(content):
            return content
    return None


def first_box_end(text: str) -> int | None:
    """The length of the text up to the end of its first balanced box."""
    start = _BOX_START.search(text)
    end = _closing_brace(text[start.end() :]) if start else None
    return None if start is None or end is None else start.end() + end + 1


def _closing_brace(text: str) -> int | None:
    """Where the brace that opened just before `text` closes."""
    depth = 1
    for brace in _BRACE.finditer(text):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def _box_content(text: str) -> str:
    if (end := _closing_brace(text)) is not None:
        return _TAG.split(text[:end])[0]
    # Never closed, as in `\boxed{23>`: it ends with its line, or at a tag.
    return _TAG.split(text.partition("\n")[0])[0].rstrip(">$] \\")


def _has_content(text: str) -> bool:
    return any(map(str.isalnum, re.sub(r"\\[lc]?dots|boxed", "", text)))
