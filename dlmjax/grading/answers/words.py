"""The `text` rule: words, names and choice letters are compared as text, ignoring case."""

import re
import unicodedata

from dlmjax.grading.answers.notation import without_markup
from dlmjax.grading.answers.times import read_date, read_time
from dlmjax.grading.answers.units import split_unit
from dlmjax.grading.answers.values import bare_value

# Letters first; a hyphen joins words, but `x-y` is a difference.
_WORDS = re.compile(r"[^\W\d_](?:[^\W_]|[ .,'\u2019&]|(?<=\w\w)-|-(?=[^\W\d]{3})|\+\+$|#$)*")
_CHOICE = re.compile(
    r"(?i)(?:(?:option|choice|letter) )?"
    r"(?:[(\[] ?([a-z]) ?[)\]][.:]?|([a-z])(?:\)|$)|([a-e])(?:[.:]| -)(?= ))(.*)"
)
_CHOICE_LIST = re.compile(r"\(?[A-Z]\)?(?:(?:,? and |, ?)\(?[A-Z]\)?)+")
_YES_OR_NO = re.compile(r"(?i)(yes|no|true|false)(?:[,.!:;]| -| (?:it|he|she|they|there)\b|$)")
_REASON = re.compile(
    r",? (?:because|since|which|who)\b|, (?:as|so|the|it|he|she|they|not|but|with)\b| \([a-z]{2}|;"
)
_VERB = re.compile(
    r"\b(?:is|are|was|were|be|[Ii]t's|equals|get|obtain|choose|pick|select"
    r"|(?:simplifies|reduces) to)\b:?|[=:](?= )"
)
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b(?:St|Mr|Dr|Mt|Ms))(?<!\bMrs)[.!?] |\n")


def is_text(answer: str) -> bool:
    """Returns whether it is words or a choice, and no number, quantity, date or formula."""
    text, value = _clean(answer), bare_value(answer)
    if choice := _CHOICE.fullmatch(text):
        return not re.match(r" ?[-+*/^(=]|\S", choice[4])
    if _CHOICE_LIST.fullmatch(text):
        return True
    is_value = read_time(value) or read_date(value) or not split_unit(value)[0][:1].isalpha()
    return bool(_WORDS.fullmatch(text)) and not is_value


def may_be_maths(answer: str) -> bool:
    """Returns whether a text such as `i` or `xy` could as well be variables."""
    return bool(re.fullmatch("[a-z]{1,3}|[A-Z]", answer.strip("$ ")))


def opens_with_choice(text: str) -> bool:
    """Returns whether the text opens with a choice letter, as `(B) 12` and `option B` do."""
    return _choice(_clean(text))[0] is not None


def read_words(statement: str, gold: str, *, is_marked: bool) -> str | None:
    """Returns the words that a statement gives as its answer.

    The gold says only what shape of answer to read: a choice letter, yes or no, or a whole clause.
    """
    sentences = [text for text in map(_clean, _SENTENCE_END.split(statement)) if text]
    if not sentences:
        return None
    if _YES_OR_NO.fullmatch(_clean(gold)):
        openings = (_YES_OR_NO.match(text) for text in (sentences[-1], sentences[0]))
        if opening := next(filter(None, openings), None):
            return opening[1]
    words = sentences[0 if is_marked else -1]
    if not (opens_with_choice(words) or _REASON.search(_clean(gold))):
        words = _REASON.split(words)[0]
    if not (opens_with_choice(words) or _VERB.search(_clean(gold))):
        words = _clean(_VERB.split(words)[-1])
    letter, _ = _choice(words)
    wants_letter = opens_with_choice(gold) and not re.fullmatch("[i-z]", gold)
    return letter if letter and wants_letter else words or None


def same_text(first: str, second: str) -> bool:
    """Compares two texts, whatever their case, punctuation and leading article."""
    (letter, words), (other_letter, other_words) = (_choice(_clean(t)) for t in (first, second))
    if letter and other_letter:
        return letter == other_letter
    return _key(words) == _key(other_words) != ""


def _clean(text: str) -> str:
    text = re.sub(r"\\[()\[\]]|\$(?!\d)", "", without_markup(" ".join(text.split())))
    return text.strip(" .!*_\"'\u201c\u201d\u2018\u2019。")


def _choice(text: str) -> tuple[str | None, str]:
    """Splits `B) Paris` into its letter and its words. `(A) or (B)` chooses nothing."""
    match = _CHOICE.fullmatch(text)
    if not match or re.match(r"\S|,? (?:or|and) \(?[A-Z]\b| [-+*/^=] ", match[4].lstrip(",;")):
        return None, text
    if _CHOICE_LIST.fullmatch(text):
        return None, text
    return (match[1] or match[2] or match[3]).upper(), match[4]


def _key(words: str) -> str:
    if _CHOICE_LIST.fullmatch(words):
        words = "".join(sorted(re.findall("[A-Z]", words)))
    words = unicodedata.normalize("NFKC", words).casefold().strip()
    words = re.sub(r"^(?:the|an?) (?=\w\w)", "", words)
    words = re.sub(r"[\s,]+|(?<=\w\w)-", " ", re.sub(r"[.'\u2019]", "", words))
    return re.sub(r"(?<=\b\w) (?=\w\b)", "", words)  # `A C` is `AC`, and `x y` is `xy`.
