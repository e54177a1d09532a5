"""The `final` rule: the answer is the last one that the reply gives to its own question.

A box, `####`, an `<answer>` tag and a phrase such as "the answer is" each mark an answer, and the
last mark wins. A text with no mark is read by what it ends on.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from dlmjax.grading.answers.values import last_value, leading_value
from dlmjax.grading.answers.words import opens_with_choice
from dlmjax.grading.replies import before_end as before_end
from dlmjax.grading.replies import reply

# These bound the work on a text that repeats itself without end.
_MAX_LENGTH = 2000
_MAX_MARKS = 50

_BOX_START = re.compile(r"(?:boxed|fbox)\s{0,9}\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_TAG = re.compile(r"</?(?:answer|reasoning|think|solution)>?|</[a-z]*>?|<>", re.I)
_PLACEHOLDER = re.compile(
    r"(?i)\\[lc]?dots|\\text|boxed|(?:your |the )?(?:final )?answer(?: here)?"
)
_MARK = re.compile(
    r"(?P<box>(?:boxed|fbox)(?:\s{0,9}\{| ?(?=-?\d)))"
    r"|(?P<hashes>(?<!#)####(?!#))"
    r"|(?P<tag><(?:final_)?answer>)"
    # "The answer is", but not "Tom's answer is", "each correct answer is" or "if the answer is".
    r"|(?P<phrase>(?:(?<!\bif )(?<!whether )(?<!suppose )(?<!assume )\b(?:the|my|our) "
    r"(?:(?:final|correct|right|best) )?|\bfinal |(?:^|(?<=[.,] )|(?<=\bso ))(?:correct )?)"
    r"(?:answer|(?<=correct )(?:option|choice))s?(?: to (?:the|this|your) \w{1,20})?\*{0,2} "
    r"(?:is|are|(?:would|should|must|will) be)\b:?)"
    r"|(?P<after_answer>(?<=\S) is (?:the (?:(?:final|correct|right) )?(?:answer|option|choice)"
    r"(?= ?[.,!]|$)|(?-i:(?<=\b[A-J] is )|(?<=[A-J]\) is ))correct\b))"
    r"|(?P<label>(?:(?:^|(?<=[.,*#>{] )|(?<=[*>{]))|\b(?:final|correct|the|my) )answer"
    r"\*{0,2}(?: ?[:=]|$))",
    re.I | re.M,
)
_SENTENCE = re.compile(
    r"(?:\\\[.*?\\\]|\$\$.*?\$\$|\b(?:[A-Z]|St|Mrs?|Dr|Mt|Rs)\. |(?![.!?]\s)[^\n])*", re.S
)
_HEADING = re.compile(
    r"\d+[.)] +\**[A-Za-z].*\n\s*\S"
    r"|(?i:step|part|case|solution|explanation|conclusion|verification|check|summary|result|note)\b"
)
_CLAUSE_START = re.compile(r"(?i)[.,:;!?] |\n|\b(?:so|thus|therefore|hence|that)\b")
_SUBJECT = re.compile(r"[\d$)*]$|^(?:[Oo]ption |[Cc]hoice )?(?!This|It\b|Here|What|Which)[A-Z]\w*$")
_COMMENT = re.compile(
    r"(?i)(?:correct|right|wrong|valid|reasonable|consistent|verified|confirmed|indeed|not"
    r"|as follows|the same|in)\b"
)
_NEXT_PROBLEM = re.compile(
    r"(?:^[#*\[ ]{0,8}|(?<=[.}$])(?<!\bQ\.) ?|(?<=\d) (?=[A-Z]\w*:))"
    r"(?:(?:Next|New|Another) )?(?:(?i:question|problem|exercise)|Q|Human|User|Instruction)"
    r"(?: ?#?\d{1,4})?(?:\*{0,2}[:\]]|(?<=\d)\.|\*{0,2} ?$)",
    re.M,
)
_INTRODUCTION = re.compile(
    r"(?i)[-*#<]|(?:let|sure|ok|given|we (?:need|are|have to)|to \w+)\b|.*:\W*$"
)
_JOINT = re.compile(r"\b(?:and|or)\b|^[^A-Za-z]*(?:[a-z]+ ?)?[,;][^A-Za-z]*(?:[a-z]\b[^A-Za-z]*)?$")
_NO_JOINT = re.compile(
    r"(?i)[.!?]\s|\b(?:so|thus|therefore|hence|then|but|no|not|wait|rather|actually|total|equals"
    r"|answer|finally|gives?|equivalently|simply|approximately)\b"
)

Place = Literal["box", "hashes", "tag", "phrase", "prose"]


class Stated(NamedTuple):
    text: str
    """What follows the mark; for prose, the end of the reply."""
    place: Place


def stated_answers(generation: str) -> Iterator[Stated]:
    """Yields where to look for the answer, best first: the marks from the last, then the prose."""
    text = _before_next_problem(reply(generation).replace("\r\n", "\n"))
    yield from _marked(text)
    if len(text) > _MAX_LENGTH:
        text = text[-_MAX_LENGTH:].partition(" ")[2]
    if _has_content(prose := _without_tags(text)):
        yield Stated(prose, "prose")


def has_marked_answer(text: str) -> bool:
    """Returns whether the text marks a final answer, and does not merely end on a number."""
    return any(stated.place != "prose" for stated in stated_answers(text))


def last_box(text: str) -> str | None:
    """Returns the last box's content, skipping those that only copy the instruction's example."""
    starts = [match.end() for match in _BOX_START.finditer(text)][-_MAX_MARKS:]
    contents = (_box(text, start)[0] for start in reversed(starts))
    return next(filter(_has_content, contents), None)


def first_box_end(text: str) -> int | None:
    """Returns the length of the text up to the end of its first balanced box."""
    start = _BOX_START.search(text)
    end = _closing_brace(text[start.end() :]) if start else None
    return None if start is None or end is None else start.end() + end + 1


def _before_next_problem(text: str) -> str:
    """Cuts off a problem that the model invented. One restated before the solution stays."""
    start, is_in_parts = 0, False
    for heading in list(_NEXT_PROBLEM.finditer(text))[:_MAX_MARKS]:
        before = text[start : heading.start()]
        last_line = before.strip().rpartition("\n")[2][-_MAX_LENGTH:]
        has_concluded = before.endswith("\n") and last_line and not _INTRODUCTION.match(last_line)
        # "Question 1" opens the parts of this problem, which only a marked answer ends.
        is_in_parts = is_in_parts or re.findall(r"\d+", heading[0]) == ["1"]
        if (has_concluded and not is_in_parts) or any(_marked(before)):
            return text[: heading.start()]
        start = heading.end()
    return text


def _marked(text: str) -> Iterator[Stated]:
    """Yields the marked answers, last first."""
    marks = list(_MARK.finditer(text))[-_MAX_MARKS:]
    boxes = [(mark, *_box(text, mark.end())) for mark in marks if mark["box"]]
    boxes = [(mark, content, end) for mark, content, end in boxes if _has_content(content)]
    for mark in reversed(marks):
        after = text[mark.end() : mark.end() + _MAX_LENGTH]
        if mark["box"]:
            if boxes and boxes[-1][0] is mark:
                yield Stated(_pop_list(text, boxes), "box")
        elif any(box.start() < mark.start() < end for box, _, end in boxes):
            continue
        elif mark["tag"]:
            content = _without_tags(re.split("(?i)</(?:final_)?answer>", after)[0])
            if _has_content(content):
                yield Stated(content, "tag")
        elif mark["after_answer"]:
            before = text[max(0, mark.start() - _MAX_LENGTH) : mark.start()]
            subject = _CLAUSE_START.split(before)[-1].strip()
            if "boxed" not in subject and _SUBJECT.search(subject):
                yield Stated(subject, "phrase")
        elif sentence := _answering_sentence(mark, _without_tags(after)):
            yield Stated(sentence, "hashes" if mark["hashes"] else "phrase")


def _answering_sentence(mark: re.Match[str], after: str) -> str | None:
    """Returns the sentence after `####` or a phrase, unless it only opens some working."""
    after = re.sub(r"^(?:\*\*(?=\s|$)|[\s:])+", "", after)
    sentence = next(_SENTENCE.finditer(after))[0]
    rest = after[len(sentence) :]
    if (
        not _has_content(sentence)
        or "boxed" in sentence
        or (mark["hashes"] and _HEADING.match(after))
    ):
        return None
    is_last = not re.search(r"\d", rest)
    if leading_value(sentence):
        # "Answer:" also opens a whole solution in few-shot prompts.
        is_working = "=" in sentence or len(re.findall("[a-z]{2,}", sentence)) > 2
        opens_reply = not mark.string[: mark.start()].strip("*# \n")
        return None if mark["label"] and opens_reply and is_working and not is_last else sentence
    if opens_with_choice(sentence):
        return sentence
    if _COMMENT.match(sentence) or sentence.rstrip("* ").endswith(":"):
        return None
    clause = re.split(r",| because | since ", sentence)[0]
    is_brief = len(re.findall(r"(?<!\S)[^A-Z\s]", clause)) <= 4  # A long name is brief too.
    if mark["hashes"]:
        is_heading = rest.strip(". \n") and (not is_last or not mark.string[: mark.start()].strip())
        return sentence if is_brief and not is_heading and not _MARK.search(sentence) else None
    if is_brief and not re.search(r"\d", sentence):
        return sentence
    is_closing = is_last and (rest.startswith((".", "!")) or sentence.rstrip().endswith("."))
    return sentence if (is_closing or (is_brief and is_last)) and last_value(sentence) else None


def _pop_list(text: str, boxes: list[tuple[re.Match[str], str, int]]) -> str:
    """Takes the last box, and those joined to it in one sentence, and returns them as a list."""
    mark, content, _ = boxes.pop()
    items = [content]
    while boxes:
        between = re.sub(r"\\(?:q?quad|text)|\\.", " ", text[boxes[-1][2] : mark.start() - 1])
        breaks_line = "\n" in between and len(re.findall("[A-Za-z]{2,}", between)) > 1
        if len(between) > 80 or breaks_line or _NO_JOINT.search(between):
            break
        if not _JOINT.search(between):
            break
        mark, content, _ = boxes.pop()
        items.insert(0, content)
    return ", ".join(dict.fromkeys(items))


def _box(text: str, start: int) -> tuple[str, int]:
    """Returns the content of the box that opens at `start`, and where the box ends."""
    after = text[start : start + _MAX_LENGTH]
    if text[start - 1] != "{":  # As in `\boxed 2`.
        number = re.split(r"[^-\d.,/]", after, maxsplit=1)[0]
        return number.rstrip(",."), start + len(number)
    if (end := _closing_brace(after)) is not None:
        return _TAG.split(after[:end])[0].strip(), start + end + 1
    # Never closed, as in `\boxed{23>`: it ends with its line, or at a tag.
    line = _TAG.split(after.partition("\n")[0])[0]
    return line.rstrip(">$] \\").strip(), start + len(line)


def _closing_brace(text: str) -> int | None:
    """Returns where the brace that opened just before `text` closes."""
    depth = 1
    for brace in _BRACE.finditer(text):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def _without_tags(text: str) -> str:
    """Drops tags, and boxes with nothing in them."""
    empty_box = r"\\?boxed(?: ?\{(?:[\s.?]|\\[lc]?dots)*+(?:\}|$)|(?!\{))"
    return re.sub(empty_box, "", _TAG.sub("\n", text)).strip()


def _has_content(text: str) -> bool:
    return any(c.isalnum() or c == "∞" for c in _PLACEHOLDER.sub("", text))
