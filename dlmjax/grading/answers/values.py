"""The `whole` rule: a value is read with its sign, currency, root and unit, or not at all."""

import re

from dlmjax.grading.answers.notation import plain_latex
from dlmjax.grading.answers.times import DATE, TIME
from dlmjax.grading.answers.units import CURRENCY, FILLER, MEASURE

# `$` opens mathematics only if it is closed, with no prose inside and no price after it.
_MATHS = re.compile(
    r"\\\[(.*?)(?:\\\]|\Z)|\\\(([^\n]*?)(?:\\\)|$)|\$\$(.+?)\$\$"
    r"|(?<![\\\d])\$((?:\\text\w* ?\{[^{}]*\}|\\[a-zA-Z]++|\\."
    r"|(?![a-z]{3,} |[.,] [a-zA-Z]{2})[^$\n\\])++)\$(?!\d)",
    re.S | re.M,
)
# In the text that is searched, these brackets enclose what was marked as mathematics.
_OPEN, _CLOSE = "⟦", "⟧"
_NUMBER = r"\d+(?:[,.]\d+)*|(?<![\w.])\.\d+"
_VARIABLE = r"(?<![A-Za-z'])(?:(?<=\d)[a-z]{1,2}|[b-zB-HJ-Z])(?![A-Za-z'])"
_INSIDE = r"(?:\\[a-zA-Z]++|(?![A-Za-z]{3})[^()\[\]\n])*+"
_GROUP = rf"[(\[](?:{_INSIDE}\({_INSIDE}\))*+{_INSIDE}[)\]]"
_BRACED = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
_OPERAND = (
    rf"(?:{_OPEN}[^{_CLOSE}]*+{_CLOSE}|(?:{CURRENCY} ?-?)?(?:{_NUMBER})|\\[a-zA-Z]++|{_BRACED}"
    rf"|{_GROUP}|(?!{MEASURE}){_VARIABLE})"
)
_SIGN = r"(?:[-+](?! ))?"
# Operands are joined by an operator, or by nothing; by a space only beside a LaTeX command.
_JOIN = rf"(?: ?(?:[-+*/^_=]|[<>]=?) ?{_SIGN}|:| (?=\\)|(?<=[a-z]{{2}}) {_SIGN}|)"
_AMOUNT = rf"{_SIGN}{_OPERAND}(?:{_JOIN}{_OPERAND})*+"
_LETTER_UNIT = r"(?<=\d) [mgshlL]\b(?:\^\{[23]\}|/[a-z]+)?"
_UNIT = rf"(?:[ -]?{MEASURE}|{_LETTER_UNIT})"
_VALUE = re.compile(
    rf"(?<![\w\\])(?:{DATE}|{TIME}"
    rf"|{_AMOUNT}(?:!(?=[.,]))?(?: to (?:{_NUMBER}))?"
    rf"(?:{_UNIT}(?:(?: and)? (?:{_NUMBER}){_UNIT})*| (?:per|an?) {MEASURE}"
    rf"| (?!{FILLER})[a-z]{{2,}}s\b)?)"
)
_IS_VALUE = re.compile(rf"\d|\\(?:pi|infty|emptyset)\b|{_OPEN}")
_LIST_JOINT = re.compile(r",? (?:and|or) |, ")
_NEGATION = re.compile(r"(?:\bnot|n't|rather than|instead of) $")
_ASIDES = re.compile(
    r"<<[^<>]*>>"  # GSM8K's calculator notes.
    r"|(?<=\n) *\d+[.)](?= )|\b[Ss]tep \d+"
    rf"|(?<=[\w%{_CLOSE}] )\((?=[^()]*(?<![\\a-z])[a-z]{{3}})[^(){_OPEN}]*\)"
)
_LEAD_IN = re.compile(
    r"(?i)(?:[\s:=\"']|(?:about|approximately|roughly|exactly|simply|just|therefore|thus|indeed"
    r"|equal to)\b,?|\\approx|(?:option |choice )?(?:\([a-j]\)|[a-j]\)|[a-e][.:])(?= \S))*"
)
_CLAUSE_END = re.compile(
    r"[,;(\n\N{EM DASH}]|\. | - "
    r"|\b(?:because|since|as|which|not|if|for|in|after|when|with|at|on|over|per|from|than|and|of)\b"
)
_UNFINISHED = re.compile(r" (?:[-+*/]|times|plus|minus|divided by) (?:the|that|its)\b")
_EQUALS = re.compile(r"(?<![<>!])=|\\approx")


def leading_value(text: str) -> str | None:
    """Returns the value that the text opens with, unless it only begins a calculation."""
    text = _prepared(text)
    values = _values(text)
    if not values or not _LEAD_IN.fullmatch(text[: values[0].start()]):
        return None
    count = 1
    while count < len(values) and _are_listed(values[count - 1], values[count]):
        count += 1
    count = count if _ends_list(values[count - 1]) else 1
    end = values[count - 1].end()
    goes_on = values[count:] and not _CLAUSE_END.search(text[end : values[count].start() + 1])
    return None if goes_on or _UNFINISHED.match(text, end) else _shown(values[:count])


def last_value(text: str) -> str | None:
    """Returns the value that the text ends on: the last, or the one in bold in the last line."""
    bold = re.findall(r"(?<![\w)])\*\*([^*]*\d[^*]*)\*\*", text.rstrip().rpartition("\n")[2])
    if bold and not re.search(r"=|\. ", text.rpartition("**")[2]) and ":" not in bold[-1]:
        text = bold[-1] if _values(_ASIDES.sub("", _prepared(bold[-1]))) else text
    text = _ASIDES.sub("", _prepared(text))
    values = [v for v in _values(text) if not _NEGATION.search(text[: v.start()][-12:])]
    if not values:
        return None
    first = len(values) - 1
    while first and _ends_list(values[-1]) and _are_listed(values[first - 1], values[first]):
        first -= 1
    return _shown(values[first:])


def bare_value(text: str) -> str:
    """Returns a whole answer, such as a box's, as plain LaTeX with nothing around the value."""
    text = re.sub(r"(?<!\\)\\[()\[\]]", "", plain_latex(" ".join(text.split())))
    text = re.sub(r"^\$+(.*[^$])\$+\.?$", lambda match: match[1].replace("$", ""), text)
    text = re.sub(r"(?i)^(?:[a-z ]{3,} ?:|(?:the )?(?:final )?answer is)", "", text)
    lead_in = _LEAD_IN.match(text)
    if lead_in and not re.match(r"[-+*/^(] |\(", text[lead_in.end() :]):
        text = text[lead_in.end() :]
    if text.count("}") > text.count("{"):
        text = text.rstrip(". ").removesuffix("}")
    return re.sub(r"(?<=\d)\{([a-z ]{3,})\}", r" \1", text).rstrip(". ").strip()


def last_side(equation: str) -> str:
    """Returns the result of an equation, such as `30` of `6 * 5 = 30`. A list stays whole."""
    *others, last = _EQUALS.split(equation)
    is_list = any(re.search(r",(?!\d{3})|;|\b(?:and|or)\b", side) for side in others[1:])
    return equation if is_list else last.strip()


def _prepared(text: str) -> str:
    def enclose(match: re.Match[str]) -> str:
        maths = " ".join(next(filter(None, match.groups()), "").split()).rstrip(".,")
        # A plain number joins the words around it, as in `\(3\) million`.
        return maths if re.fullmatch(r"-?[\d.,]*", maths) else f"{_OPEN}{maths}{_CLOSE}"

    return plain_latex(_MATHS.sub(enclose, text))


def _values(text: str) -> list[re.Match[str]]:
    return [match for match in _VALUE.finditer(text) if _IS_VALUE.search(match[0])]


def _are_listed(first: re.Match[str], second: re.Match[str]) -> bool:
    """Returns whether two values are items of one list, and not steps of a calculation."""
    sides = (_EQUALS.split(value[0].lstrip(_OPEN))[:-1] for value in (first, second))
    only_names = all(re.fullmatch(r"[a-z](?:_\S+)? ?", side) for each in sides for side in each)
    return only_names and bool(_LIST_JOINT.fullmatch(first.string, first.end(), second.start()))


def _ends_list(value: re.Match[str]) -> bool:
    return not re.match(r" [a-z]", value.string[value.end() :][:2])


def _shown(values: list[re.Match[str]]) -> str:
    """Returns the values as one answer. Of an equation, only one such as `y = 2x` stays whole."""
    items = []
    for value in values:
        text = re.sub(rf"[{_OPEN}{_CLOSE}]|\\(?:begin|end)\{{align\w*\*?\}}", "", value[0]).strip()
        result = last_side(text)
        *others, _ = _EQUALS.split(text)
        has_variable = re.search(r"(?<![A-Za-z\\])[a-hj-z](?![A-Za-z])", re.sub(_UNIT, "", result))
        is_relation = len(others) == 1 and (
            has_variable or re.search(r"[-+].*\b\d*[yz]\b", others[0])
        )
        items.append(text if is_relation else re.sub(r"^([\d.,]+)([mgL])$", r"\1 \2", result))
    return ", ".join(items)
