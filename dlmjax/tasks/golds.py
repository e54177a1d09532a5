"""Reads a gold answer from a cell, and tells when two cells spell the same gold."""

import re
from collections.abc import Hashable
from decimal import Decimal
from fractions import Fraction

from dlmjax.errors import DlmjaxError, quoted, require
from dlmjax.files import Json
from dlmjax.grading.final_answers import last_box
from dlmjax.tasks.rows import cell

# What JSON makes of `\boxed`, `\frac`, `\times` and the like when the backslash is not doubled.
_LOST_BACKSLASH = re.compile(r"[\b\f][a-z]|\t(?:imes|ext|heta|frac)|\right")
_NO_VALUE = re.compile(r"#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|#*)|N/?A|n/a|nan|NULL")
_TO_ASCII = {0x2212: "-"} | {code: chr(code - 0xFEE0) for code in range(0xFF0B, 0xFF1A)}
"""The minus sign, and full-width digits and signs."""
_ACCOUNTING_NEGATIVE = re.compile(r"\((\d[\d.]*)\)|(\d[\d.,]*)-")
_SCIENTIFIC = re.compile(r"-?\d(?:\.\d+)?[eE][-+]\d\d")
# Excel writes a number of 12 digits or more with only its first six.
_ROUNDED = re.compile(r"-?\d\.\d{5}E\+(?:1[1-9]|[2-9]\d)")
# One number, with any sign, currency or unit. A bracket would make it a pair or an interval.
_LONE_NUMBER = re.compile(r"[^\d,(\[{]*+(\d[\d.,]*+)(?:[eE][-+]?\d+)?[^\d]*")
_DECIMAL_COMMA = re.compile(r"\d+,\d+|\d{1,3}(?:\.\d{3})+,\d+|\d{1,3}(?:\.\d{3}){2,}")
_ONE_GROUP = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_SPACED_GROUPS = re.compile(r"-?[1-9]\d{0,2}(?:[ '\u2019\u00a0\u2009\u202f]\d{3})+(?:[.,]\d+)?")
_COMMA_GROUPS = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_RATIONAL = re.compile(r"[-+]?(?:\d+/0*[1-9]\d*|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)")
_LATEX_FRACTION = re.compile(r"\\frac\{(-?\d+)\}\{(\d+)\}")
_LAYOUT = re.compile(r"\\(?:left|right|[,;!$ ])|[\s$]")
_UNIT = re.compile(r"\\?%|\^\{?\\circ\}?|(?<=\d) ?\\(?:text|mbox)\{[a-zA-Z .]{1,30}\}$")
_NUMBER_LENGTH = 200


def gold_cell(row: Json, column: str, *, has_lists: bool = False) -> str:
    """Returns the gold in a cell, which may be a whole solution with `####` or one box.

    `has_lists` says that the task has golds such as `2,5` that list two answers.
    """
    require(not isinstance(row.get(column), dict | list), f"`{column}` must be one value")
    text = cell(row, column, strip=False)
    gold = text.rpartition("####")[2]
    require(
        not _LOST_BACKSLASH.search(gold),
        f"`{column}` holds a control character, in {quoted(gold)}; in JSON, double each backslash",
    )
    require(gold.strip(), f"its `{column}` has nothing after ####")
    gold = (gold.count("\\boxed") == 1 and last_box(gold)) or gold.strip()
    if re.fullmatch(r"[-+]?[0-9.,/]+", in_ascii := gold.translate(_TO_ASCII)):
        text, gold = text.replace(gold, in_ascii), in_ascii
    delimiter = getattr(row, "delimiter", None)
    # A spreadsheet formats only a cell that holds nothing but the number.
    if delimiter and gold == text.strip():
        gold = re.sub(r"[^-\d.,]", "", gold) if _SPACED_GROUPS.fullmatch(gold) else gold
        if doubt := _doubt_about(gold, delimiter, has_lists):
            raise DlmjaxError(f"`{column}` is {quoted(gold)}, {doubt}")
        return _without_number_format(gold, has_lists)
    return gold


def gold_key(gold: str) -> Hashable:
    """Returns a value that is equal for plain respellings of a gold: 1,000 and 1000.0."""
    text = _LAYOUT.sub("", gold).replace("{,}", ",").replace("\u2212", "-")
    text = re.sub(r"\\[dt]frac", r"\\frac", text).casefold()
    number = _LATEX_FRACTION.sub(r"\1/\2", text) if "\\frac" in text[:6] else text
    number = number.replace(",", "") if _COMMA_GROUPS.fullmatch(number) else number
    is_number = len(number) <= _NUMBER_LENGTH and _RATIONAL.fullmatch(number)
    return Fraction(number) if is_number else text


def bare_key(gold: str) -> Hashable:
    """Returns the `gold_key` of a gold without its unit, which harnesses often drop."""
    return gold_key(_UNIT.sub("", gold))


def _doubt_about(gold: str, delimiter: str, has_lists: bool) -> str | None:
    """Returns why a CSV cell reads two ways and how to write it, or None if it is clear."""
    if _NO_VALUE.fullmatch(gold):
        return "which marks a missing value; if it is the answer, write it in \\text{}"
    if _ROUNDED.fullmatch(gold):
        return "which a spreadsheet has rounded; write all its digits"
    if (found := _ACCOUNTING_NEGATIVE.fullmatch(gold)) and not has_lists:
        return f"which may be negative; write {found[1] or found[2]} with or without a minus first"
    number = found[1] if (found := _LONE_NUMBER.fullmatch(gold)) else ""
    # Spreadsheets write semicolons where the comma is the decimal mark.
    if delimiter == ";" and _ONE_GROUP.fullmatch(number):
        return (
            "and in a file with semicolons a comma or a point may mark decimals or thousands; "
            f"write {re.sub('[.,]', '', number)}, or {number.replace(',', '.')}0"
        )
    is_list = has_lists and delimiter != ";"
    if _DECIMAL_COMMA.fullmatch(number) and not (_COMMA_GROUPS.fullmatch(number) or is_list):
        return (
            "which may be written for a decimal comma; write "
            f"{number.replace('.', '').replace(',', '.')}, or put a space after a list's commas"
        )
    return None


def _without_number_format(gold: str, has_lists: bool) -> str:
    """Returns 1250 for a spreadsheet's 1,250, 1250.00 or 1.25E+03, so that `strict` can match."""
    if _SCIENTIFIC.fullmatch(gold):
        return format(Decimal(gold).normalize(), "f")
    if _COMMA_GROUPS.fullmatch(gold) and not has_lists:
        gold = gold.replace(",", "")
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)\.0+", gold)) else gold
