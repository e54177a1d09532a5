"""Reads times of day and dates, which look like arithmetic but are not."""

import re
from typing import NamedTuple

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?ai:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May)|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_HALF = r"(?i:[ap]\.? ?m\b\.?)"
TIME = rf"\d\d?(?:(?::[0-5]\d){{1,2}}(?!\d)(?: ?{_HALF})?| ?{_HALF}| o'clock)"
DATE = (
    rf"(?:\b{_MONTH}\.? \d\d?|\d\d? (?:of )?{_MONTH})(?!\d)(?:,? \d{{4}})?"
    r"|\d{4}[-/]\d\d?[-/]\d\d?(?!\d)|\d\d?[-/.]\d\d?[-/.]\d{4}(?!\d)|\d\d/\d\d/\d\d(?!\d)"
)
_NAMED_TIMES = {"noon": "12 pm", "12 noon": "12 pm", "midnight": "12 am", "12 midnight": "12 am"}


class Time(NamedTuple):
    hour: int
    minute: int
    second: int
    half: str | None
    """`a` or `p`, if it is stated."""

    def equals(self, other: "Time") -> bool:
        """Returns whether they can be the same time: 4:30 p.m. is 16:30, and also 4:30."""
        is_open = None in (self.half, other.half)
        same_hour = self._hour_of_day == other._hour_of_day or (is_open and self.hour == other.hour)
        return same_hour and (self.minute, self.second) == (other.minute, other.second)

    @property
    def _hour_of_day(self) -> int:
        return self.hour % 12 + 12 * (self.half == "p") if self.half else self.hour


def read_time(text: str) -> Time | None:
    text = _NAMED_TIMES.get(text.lower(), re.sub(" ?: ?", ":", text))
    if not re.fullmatch(TIME, text):
        return None
    hour, minute, second, *_ = [*map(int, re.findall(r"\d+", text)), 0, 0]
    half = re.search(_HALF, text)
    return Time(hour, minute, second, half[0][0].lower() if half else None)


def read_date(text: str) -> tuple[int | None, int, int] | None:
    """Returns the year, month and day. `01/05/2024` is in January, and `01.05.2024` in May."""
    if not re.fullmatch(DATE, text):
        return None
    numbers = [int(digits) for digits in re.findall(r"\d+", text)]
    if name := re.search(_MONTH, text):
        return (
            numbers[1] if numbers[1:] else None,
            _MONTHS.index(name[0][:3].lower()) + 1,
            numbers[0],
        )
    first, second, third = numbers
    if first > 31:
        return first, second, third
    return (third, second, first) if first > 12 or "." in text else (third, first, second)
