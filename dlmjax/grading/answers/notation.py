"""Rewrites the many spellings of a value (Unicode, markdown, words) as plain LaTeX."""

import re
import unicodedata
from collections.abc import Callable

from dlmjax.grading.answers import units

_Rewrites = list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]]

_SYMBOLS = str.maketrans(
    dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}", "-")
    | dict.fromkeys("\N{MULTIPLICATION SIGN}·⋅", r"\times ")
    | {"÷": "/", "\N{FRACTION SLASH}": "/", "π": r"\pi ", "∞": r"\infty ", "±": r"\pm "}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "≈": r"\approx ", "\N{UNION}": r"\cup "}
)
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_PARTS = (
    "half third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_NUMBERS = {word: n for n, word in enumerate(_SMALL.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), 2)
}
_DENOMINATORS = {word: n for n, word in enumerate(_PARTS.split(), 2)} | {
    "halve": 2,
    "quarter": 4,
    "hundredth": 100,
    "thousandth": 1000,
}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6}
_SCALES |= {"crore": 10**7, "billion": 10**9, "trillion": 10**12}
_SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_OPERATORS = {"plus": "+", "minus": "-", "times": r"\times", "multiplied by": r"\times"}
_OPERATORS |= {"divided by": "/", "over": "/", "out of": "/", "to the power of": "^"}
_POWERS = {"squared": "^{2}", "cubed": "^{3}", "factorial": "!"}

_NUMBER, _SCALE, _PART, _OPERATOR = (
    f"(?:{'|'.join(table)})" for table in (_NUMBERS, _SCALES, _DENOMINATORS, _OPERATORS)
)
_SPELLED = rf"{_NUMBER}\b(?:[ -](?:{_NUMBER}|{_SCALE}(?: and(?= {_NUMBER}))?)\b)*"
_BRACKETED = r"\((?:[^()]|\([^()]*\))*\)"
_STYLED = re.compile(
    r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|math(?:rm|bf|it|sf)|mbox|boldsymbol|emph|underline)"
    r" ?\{((?:[^{}]|\{[^{}]*\})*+)(?:\}|$)"
)


def without_markup(text: str) -> str:
    """Returns the text without fonts, emphasis and LaTeX's spacing."""
    for _ in range(2):  # One font may be nested in another.
        text = _STYLED.sub(_unstyled, text)
    return _rewrite(text, _MARKUP).strip()


def plain_latex(text: str) -> str:
    """Returns the text with each value spelled one way: `2√3` as `2\\sqrt{3}`, `two` as `2`."""
    return _rewrite(without_markup(text).translate(_SYMBOLS), _VALUES).strip()


def _rewrite(text: str, rewrites: _Rewrites) -> str:
    for pattern, replacement in rewrites:
        text = pattern.sub(replacement, text)
    return text


def _unstyled(match: re.Match[str]) -> str:
    before = match.string[max(0, match.start() - 8) : match.start()]
    follows_value = re.search(r"(?:[\d}]|\\pi)(?:\s|\\[,;: ]|~)*$", before)
    is_upright = not match[0].startswith(("\\mathbf", "\\boldsymbol"))
    return f" {units.spell_out(match[1]) if follows_value and is_upright else match[1]} "


def _from_words(words: str) -> str:
    total = group = 0
    for word in re.findall("[a-z]+", words.lower()):
        if word in ("dozen", "hundred"):
            group *= _SCALES[word]
        elif word in _SCALES:
            total, group = total + group * _SCALES[word], 0
        else:
            group += _NUMBERS.get(word, 0)
    return str(total + group)


def _fraction(match: re.Match[str]) -> str:
    count, part, plural = match[1].lower(), match[2].lower(), match[3]
    numerator = "1" if count in ("a", "an") else _NUMBERS.get(count, count)
    is_ordinal = not plural and str(numerator) != "1"  # As in "5 third graders".
    are_coins = part == "quarter" and count.isdigit() and not match[4]
    return (
        match[0] if is_ordinal or are_coins else rf"\frac{{{numerator}}}{{{_DENOMINATORS[part]}}}"
    )


def _repeating_decimal(match: re.Match[str]) -> str:
    whole, fixed, period = match[1] or "0", match[2], match[3]
    numerator = int(whole + fixed + period) - int(whole + fixed)
    return rf"\frac{{{numerator}}}{{{'9' * len(period)}{'0' * len(fixed)}}}"


def _root(match: re.Match[str]) -> str:
    index = "[3]" if match[1].lower().startswith(("∛", "cube")) else ""
    return rf"\sqrt{index}{{{match[2][1:-1] if match[2][0] in '({' else match[2]}}}"


def _ascii(match: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", match[0]).translate(_SYMBOLS)


def _compiled(flags: int, *rewrites: tuple[str, str | Callable[[re.Match[str]], str]]) -> _Rewrites:
    return [(re.compile(pattern, flags), replacement) for pattern, replacement in rewrites]


_MARKUP = _compiled(
    re.I,
    (r"(?<=\d)(?:\\[,!]|\{,\}|,\\! ?|[\u2009\u202f])(?=\d{3}(?!\d))", ""),  # Thousands.
    (r"(?<!\\)\\[,;: ]|\\q?quad|\\(?:displaystyle|text|rm|bf)\b|~", " "),
    (r"\\!|\\(?:left|right)\b\.?|`|__", ""),
    (r"(?<=[\d)])\*\*(?=[\d(]|-\d)", "^"),
    (r"\*\*|(?<![\w)}*])\*(?=\w[^*\n]*\w\*(?!\w)|\w\*(?!\w))", ""),
    (r"(?<=\w)\*(?=[.,]?$)", ""),
    (r"[^\S\n]+", " "),
)

_VALUES = _compiled(
    re.I | re.ASCII,
    # Symbols.
    (r"[⁰¹²³⁴-⁹⁺⁻]+", lambda m: f"^{{{_ascii(m)}}}"),
    (r"[₀-₉]+", lambda m: f"_{{{_ascii(m)}}}"),
    (r"[¼-¾⅐-⅞]", lambda m: r"\frac{" + _ascii(m).replace("/", "}{") + "}"),
    (r"[\uff01-\uff5e℃℉]", _ascii),
    (r"\\(?=[$%])", ""),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\(?:euro|pounds)\b", lambda m: "€" if "euro" in m[0] else "£"),
    (r"\^ ?(?:\\circ|\{ ?\\circ ?\})|\\(?:text)?degree\b|º", "°"),
    (r"(?<=\{) | (?=[}^_])|(?<=[\^_]) ", ""),
    (r"(?<=\d)(?:\^\{?| )?(?:st|nd|rd|th)\b(?:(?<=\{..)\})?", ""),
    # Numbers in words. Elsewhere than here they are prose: "18 for each one".
    (rf"\b(\d+|an?|{_NUMBER})[ -]({_PART})(s?)\b(?=( of\b)?)(?<!a third)(?<!a quarter)", _fraction),
    (r"(^|\bis )half(?=\.?$)", r"\1\\frac{1}{2}"),
    (
        r"(?:^|(?<=\bis )|(?<=\d and ))a (third|quarter)\b(?! [a-z]+(?<! of)(?<!s)\b)",
        lambda m: rf"\frac{{1}}{{{_DENOMINATORS[m[1].lower()]}}}",
    ),
    (
        rf"(^|\b(?:is|are|equals|negative|{_OPERATOR}) )({_SPELLED})"
        r"(?=(?: [a-z]+){0,2} ?(?:[.,!\n]|$)| and \\frac)",
        lambda m: m[1] + _from_words(m[2]),
    ),
    (r"(?<=\d) and (?=\\frac\{\d\}\{\d+\})(?=(?-i:.{11,12}(?: [a-z]|\.|$)))", ""),
    (r"(?<![\d/.])(\d+) (?:and (?=[1-9]/))?(\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
    (r"\bhalf of (?=\$?\d)", r"\\frac{1}{2} \\times "),
    (r"(?<![\d.])([1-9]\d{0,2})((?: \d{3})+)(?!\d)", lambda m: m[0].replace(" ", "")),
    (r"([$€£]\d[\d.,]*)(k|m|bn?)\b", lambda m: f"{m[1]} {_SHORT_SCALES[m[2].lower()]}"),
    (rf"(?:(?<=[\d}}])|(?<=[\d}}] ))({_SCALE})s?\b", lambda m: rf"\times {_SCALES[m[1].lower()]}"),
    (r"(?<![\w.])(\d+\.?\d*)e\+?(-?)0*(\d+)\b", r"\1 \\times 10^{\2\3}"),
    (r"(?<![\d.])(\d{0,30})\.(\d{0,30})\\overline\{(\d{1,30})\}", _repeating_decimal),
    # Operations in words or in a programmer's notation.
    (r"(?<![a-z\\])pi\b", r"\\pi"),
    (r"(?<![a-z\\])(?=(?:log|ln|sin|cos|tan)(?:\(|_| \d))", r"\\"),
    (r"(?<=\bis )- (?=\d)", "-"),
    (r"(?<=\bis )(\d+) in (\d+)(?=\.?$)(?<!\d{4})", r"\1/\2"),
    (r"(?<![a-z\\])infinity\b", r"\\infty"),
    (
        r"(√|∛|(?<![a-z\\])sqrt|\\sqrt(?= ?\()|\b(?:the )?(?:square |cube )?root(?: of)?) ?"
        rf"({_BRACKETED}|\{{[^{{}}]*\}}|\d+(?:\.\d+)?|[a-z]\b)",
        _root,
    ),
    (
        rf"(?<=[\d}})]) ({_OPERATOR}) (?=[\d\\($]|[b-z]\b)",
        lambda m: f" {_OPERATORS[m[1].lower()]} ",
    ),
    (r"(?<=\d) x (?=\d)|(?<=\d)x(?=10\^)", r" \\times "),
    (r"(?<=[\d})]) (squared|cubed|factorial)\b", lambda m: _POWERS[m[1].lower()]),
    (r"\b(?:negative|minus) (?=[\d\\$€£])", "-"),
    (r"(?<![\d.])(\d+(?:\.\d+)?(?: degrees?|°)?) below zero", r"-\1"),
    (r" ?\^ ?(-?\d+)", r"^{\1}"),
    (r"(?<=\d) \(?(?:in )?base[ -](\d+)\)?", r"_{\1}"),
    (r"(?<=\d)\.(?= (?-i:[a-z]{3}))", ""),
    (r" {2,}", " "),
)
