"""Finds the LaTeX formulas in a text, and turns them into MathML that holds nothing but text.

latex2mathml passes markup through, so its output is only read: the MathML is written anew from the
elements and attributes listed here.
"""

import functools
import html
import re
from typing import NamedTuple
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

MAX_LENGTH = 2_000
"""In characters. A longer formula stays as it was written."""
_MAX_DEPTH = 40

_BRACED = r"\{[^{}]*+(?:\{[^{}]*+(?:\{[^{}]*+(?:\{[^{}]*+\}[^{}]*+)*+\}[^{}]*+)*+\}[^{}]*+)*+\}"
# Each kind gives up at the next opening of its kind, which keeps the search linear.
_FORMULA = re.compile(
    rf"""
    \\\[ (?P<brackets> (?:[^\\]|\\[^][])++ ) \\\]
    | \$\$ (?P<dollars> (?:[^\\$]|\\.)++ ) \$\$
    | (?P<environment>
        \\begin\{{(?P<name>(?:align|aligned|equation|gather|array|cases|[pbv]?matrix)\*?)\}}
        (?:(?!\\(?:begin|end)\{{(?P=name)\}}).)++ \\end\{{(?P=name)\}} )
    | \\\( (?P<parentheses> (?:[^\\]|\\[^()])++ ) \\\)
    # As in Pandoc, two prices are no formula: no space inside the signs, and no digit after them.
    | \$ (?P<dollar> (?!\s) (?:[^\\$\n]|\\[^([\n])++ (?<!\s)
        | [ ] (?=[^$\n]*[\\^_]) (?:[^\\$\n]|\\[^([\n])++ (?<=[ ]) ) \$ (?!\d)
    | (?P<box> \\boxed{_BRACED} )
    | \\[\\$]
    """,
    re.VERBOSE | re.DOTALL,
)
_DISPLAYED = ("brackets", "dollars", "environment")
# These repeat their arguments, so that a short formula could take for ever.
_REPEATS = re.compile(r"\\(?:(?:re)?new(?:command|environment)|def|DeclareMathOperator|sideset)")
# To latex2mathml a bare % starts a comment, and `aligned` is unknown; `align` gets made-up numbers.
_BARE_PERCENT = re.compile(r"(?<!\\)%")
_ALIGNED = re.compile(r"(\\(?:begin|end))\{(?:align|aligned)\}")
_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,\\!|,)(?=\d{3}(?!\d))")  # It would space this comma.
_ESCAPED = re.compile(r"\\([$%&#_])")
_REFERENCE = re.compile(r"&#x[0-9A-Fa-f]{1,6};")

_CHILDREN = {
    **dict.fromkeys(["mi", "mn", "mo", "mtext", "mspace", "mphantom"]),
    **dict.fromkeys(["mrow", "mstyle", "mpadded", "msqrt", "menclose", "mtable", "mtr", "mtd"]),
    **dict.fromkeys(["mfrac", "mroot", "msub", "msup", "munder", "mover"], 2),
    **dict.fromkeys(["msubsup", "munderover"], 3),
}
"""The elements allowed, with the number of children that each must have, if any."""
_SMALL_LENGTH = r"\d(\.\d{1,4})?(em|ex|pt|px)?"
_ATTRIBUTES = {
    **dict.fromkeys(
        ["accent", "displaystyle", "fence", "largeop", "movablelimits", "stretchy"], "true|false"
    ),
    **dict.fromkeys(
        ["linethickness", "lspace", "rspace", "minsize", "maxsize", "width"], _SMALL_LENGTH
    ),
    "columnalign": "left|center|right",
    "form": "prefix|infix|postfix",
    "mathvariant": "[a-z-]{1,24}",
    "notation": "box|updiagonalstrike|downdiagonalstrike",
    "scriptlevel": "[0-2]",
}
"""The attributes allowed, with their values."""


class Formula(NamedTuple):
    raw: str
    mathml: str


Parts = list[str | Formula]


def with_formulas(text: str) -> Parts:
    """Splits a text into words and formulas. Their raw texts join back to it."""
    parts: Parts = []
    at = 0
    for found in _FORMULA.finditer(text):
        kind = found.lastgroup
        if kind and (converted := mathml(found[kind], kind in _DISPLAYED)):
            parts += [text[at : found.start()], Formula(found[0], converted)]
            at = found.end()
    return [part for part in (*parts, text[at:]) if part]


def as_formula(answer: str) -> Parts:
    """Returns a final answer's parts. Its LaTeX usually has no delimiters."""
    parts = with_formulas(answer)
    is_bare = parts == [answer] and re.search(r"[\\^]", answer)
    converted = mathml(answer, False) if is_bare else None
    return [Formula(answer, converted)] if converted else parts


@functools.lru_cache(maxsize=2**14)
def mathml(latex: str, is_displayed: bool) -> str | None:
    """Returns a formula as MathML, or None if it cannot be shown whole, safely and quickly."""
    if len(latex) > MAX_LENGTH or _REPEATS.search(latex) or not latex.strip():
        return None
    latex = _ALIGNED.sub(r"\1{align*}", _BARE_PERCENT.sub(r"\\%", latex))
    latex = _THOUSANDS.sub(r"\\text{,}", latex)
    display = "block" if is_displayed else "inline"
    try:
        rows = convert_to_element(latex, display=display)
        return f'<math display="{display}">{"".join(_rebuilt(row, 0) for row in rows)}</math>'
    except Exception:  # On broken LaTeX it raises its own errors, and many of Python's.
        return None


def _rebuilt(element: Element, depth: int) -> str:
    """Writes an element with its allowed attributes, or raises if it is not allowed or whole."""
    tag = element.tag
    if tag not in _CHILDREN or _CHILDREN[tag] not in (None, len(element)) or depth > _MAX_DEPTH:
        raise ValueError(tag)
    if element.get("linebreak"):  # Browsers break no lines, and would join what it parts.
        return '<mspace width="2em"></mspace>'
    attributes = "".join(
        f' {name}="{value}"'
        for name, value in element.items()
        if name in _ATTRIBUTES and re.fullmatch(_ATTRIBUTES[name], value)
    )
    text = _REFERENCE.sub(lambda found: html.unescape(found[0]), element.text or "")
    text = html.escape(_ESCAPED.sub(r"\1", text))
    children = "".join(_rebuilt(child, depth + 1) for child in element)
    return f"<{tag}{attributes}>{text}{children}</{tag}>"
