"""Splits a value from its unit, and says whether two units agree."""

import re
from typing import NamedTuple

# A line for each unit: its name, then its other spellings. A plural `s` is understood.
_LENGTHS = """
    meter metre
    km kilometer kilometre
    cm centimeter centimetre
    mm millimeter millimetre
    nm nanometer nanometre
    mile mi
    yard yd
    foot feet ft
    inch inches
"""
_CURRENCIES = """
    dollar $ us$ usd buck
    euro € eur
    sterling £ gbp
    yen ¥ jpy
    rupee ₹ rs inr
    krw ₩
    ruble ₽ rouble
"""
_OTHERS = """
    cent ¢
    pence
    gram gm
    kg kilogram kilo
    mg milligram
    ton tonne
    pound
    lb
    ounce oz
    liter litre
    ml milliliter millilitre
    gallon gal
    quart qt
    pint
    cup
    teaspoon tsp
    tablespoon tbsp
    acre
    hectare
    ms millisecond
    second sec
    minute min
    hour hr
    day
    week wk
    month
    year yr
    degree deg °
    celsius centigrade
    fahrenheit
    kelvin
    radian rad
    percent % pct
    newton
    joule
    kj kilojoule
    calorie cal
    kcal kilocalorie
    watt
    kw kilowatt
    kwh
    volt
    ampere amp
    ohm
    hz hertz
    mole mol
    kb kilobyte
    mb megabyte
    gb gigabyte
    tb terabyte
    unit
"""
_LETTERS = {"m": "meter", "g": "gram", "s": "second", "h": "hour", "l": "liter", "L": "liter"}
_LETTERS |= {"N": "newton", "J": "joule", "W": "watt", "V": "volt", "A": "ampere", "K": "kelvin"}
_SHORTHANDS = {
    r"\bmph\b": "mile per hour",
    r"\b(?:kmh|kph|kmph)\b": "km per hour",
    r"\bper cent\b": "percent",
    r"(?<=\d) ?/ ?(?=[a-z]{3})": " per ",
    r"(?<=\d )(?:more|additional|extra|full|whole|total) ": "",
    r"(?<=\d) ?h ?(\d+) ?m(?:in)?\b": r" hour \1 minute",
    r"(?:°|\bdegrees?) ?(?:C|celsius)\b": " celsius",
    r"(?:°|\bdegrees?) ?(?:F|fahrenheit)\b": " fahrenheit",
}
# Units that one spelling may mean.
_ALIKE = [{"pound", "lb"}, {"pound", "sterling"}, {"degree", "celsius"}, {"degree", "fahrenheit"}]


def _names(table: str) -> dict[str, str]:
    return {word: line.split()[0] for line in table.splitlines() for word in line.split()}


def _any_of(table: str) -> str:
    spellings = sorted(_names(table), key=len, reverse=True)
    words = "|".join(word for word in spellings if word.isalpha())
    signs = "|".join(re.escape(word) for word in spellings if not word.isalpha())
    return rf"(?i:{signs}|(?<![a-z\\])(?:{words})s?(?![a-z]))"


_NAMES = _names(_LENGTHS + _CURRENCIES + _OTHERS)
_LETTER = rf"[{''.join(_LETTERS)}]\b"
_KNOWN = _any_of(_LENGTHS + _CURRENCIES + _OTHERS)
CURRENCY = r"(?:(?:US)?[$€£¥₹₩₽]|\b(?:USD|EUR|GBP|JPY|INR|Rs\.?))"
"""Matches a currency that stands before its number."""
MEASURE = (
    rf"(?:(?i:square|sq\.?|cubic|cu\.?) (?:{_KNOWN}|{_LETTER}|in\b)|{_KNOWN}|(?i:k?m?ph\b))"
    r"(?:\^\{[23]\}| squared| cubed| ?[CF]\b| (?i:celsius|fahrenheit))?"
    rf"(?:(?: ?/ ?| per | an? | each | every )(?:{_KNOWN}|{_LETTER})(?:\^\{{2\}})?)?"
)
"""Matches a unit of measurement, such as `square feet` or `km/h`."""

_MEASURE = re.compile(
    # After a number, a bracket or a variable, but not after a word: "240 sheets per month".
    r"(?:(?<=[\w})!])(?<![A-Za-z]{2})|(?<=[\w})!][ -])(?<![A-Za-z]{2}.)(?<! a )|(?<=\\pi ))"
    rf"({MEASURE})"
)
_UNKNOWN_SYMBOL = re.compile(rf"(?!{MEASURE}|[AP]M)(?=.*[A-Z])[A-Za-z]{{2,3}}")  # MW, eV
_PREFIX = re.compile(rf"({CURRENCY}) ?(?=[-\d.\\])")
_LETTER_UNIT = re.compile(rf"([-+]?[\d.,/]*\d)( ?)((?:{_LETTER}|in\b)(?:\^\{{[23]\}})?(?:/.*)?)")
_WORDS = re.compile(r"(?:(?<=[\d})!] )|(?<=\\pi )|(?<=\d-))\(?([A-Za-z][A-Za-z '/.,()-]*)$")
_WORDLIKE = re.compile(r"(?i)(?=[a-z]{3})[a-z]*[aeiou]|(?:an?|in|of|on|at|to|is)\b|[a-z]{2,}s\b")
_CHANGES_VALUE = re.compile(
    r"(?i)\b(?:or|not|plus|minus|squared|cubed|half|halves|root|power|divided|at (?:least|most)"
    r"|raised|point|^and|^to the|(?:arc)?(?:sin|cos|tan|cot|sec)|log"
    r"|times (?!(?:an?|as|per|each|every|in|more|total|during|\w+er|\w+ly)\b)\w+)\b"
)
FILLER = (
    r"(?i:an?|the|in|of|on|at|to|for|per|each|every|all|total|altogether|left|more|less|fewer"
    r"|remain(?:s|ing)?|is|was|has|as|this|his|its|thus|gives|makes|equals|means|times)\b"
)
"""Matches a word after a number that names nothing counted."""


class Unit(NamedTuple):
    measures: tuple[str, ...] = ()
    """Several for a compound, such as hours and minutes."""
    per: str | None = None
    nouns: frozenset[str] = frozenset()
    """What is counted, if nothing is measured."""

    @property
    def is_stated(self) -> bool:
        return bool(self.measures or self.nouns)

    def agrees_with(self, other: "Unit") -> bool:
        """Returns False only if both are stated and differ. Units are never converted."""
        if not (self.is_stated and other.is_stated):
            return True
        if not (self.measures and other.measures):
            return bool(self.nouns & other.nouns)
        if self.measures != other.measures:
            return {*self.measures, *other.measures} in _ALIKE and len(self.measures) == 1
        # "$5 a day" may be given as "$5", but a speed is no length.
        may_omit_rate = self.measures[0] not in _names(_LENGTHS)
        return self.per == other.per or (may_omit_rate and None in (self.per, other.per))


def spell_out(text: str) -> str:
    """Spells out a short unit that opens the text, lest it be taken for variables."""
    if _UNKNOWN_SYMBOL.fullmatch(text.strip()):
        return f"units of {text.strip()}"
    text = re.sub(r"^ ?in\.?$", "inch", text)
    return re.sub(rf"^ ?({_LETTER})(?! [a-z]|\.m)", lambda letter: _LETTERS[letter[1]], text)


def split_unit(latex: str, *, expects_unit: bool = False) -> tuple[str, Unit]:
    """Returns a value's mathematics and its unit. `2m` is a product, unless a unit is expected."""
    if (letter := _LETTER_UNIT.fullmatch(latex)) and (letter[2] or expects_unit):
        latex = f"{letter[1]} {spell_out(re.sub('^in', 'inch', letter[3]))}"
    if re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", latex):
        return latex.replace("°", r"^\circ"), Unit()
    for shorthand, spelled in _SHORTHANDS.items():
        latex = re.sub(shorthand, spelled, latex, flags=re.I)
    latex = re.sub(" +", " ", latex)

    words = ""
    if (tail := _WORDS.search(_MEASURE.sub(lambda m: "0" * len(m[0]), latex))) and (
        _WORDLIKE.match(tail[1]) and not _CHANGES_VALUE.search(tail[1])
    ):
        latex, words = latex[: tail.start() - 1], tail[1]
    currencies = _PREFIX.findall(latex)
    pieces = _MEASURE.split(_PREFIX.sub("", latex))
    found = [_read_measure(text) for text in pieces[1::2] or currencies]
    measures = tuple(dict.fromkeys(name for name, _ in found if name != "unit"))
    if len(measures) > 1:
        amounts = (re.sub(r"^[ ,]*(?:and)?", "", piece) for piece in pieces[::2] if piece.strip())
        return f"({','.join(amounts)})", Unit(measures)

    maths = "".join(pieces[::2]).strip(" -" if pieces[1:] and pieces[-3].endswith("-") else " ")
    if not measures:
        nouns = re.findall("[a-z]{2,}", re.sub(rf"\b{FILLER}", "", words.lower()))
        return maths, Unit(nouns=frozenset(re.sub("(?:ies|es|s|e|y)$", "", n) for n in nouns))
    rate = re.match(rf"(?:per|an?|each|every) ({_KNOWN})", words)
    return maths, Unit(measures, _name(rate[1]) if rate else found[-1][1])


def _read_measure(text: str) -> tuple[str, str | None]:
    """Returns the names of a unit and of what it is per."""
    unit, *per = re.split(r" ?/ ?| per | an? | each | every ", text)
    return _name(unit), _name(per[0]) if per else None


def _name(unit: str) -> str:
    power = "^2" if re.search(r"(?i)\bsq|2", unit) else ""
    power = "^3" if re.search(r"(?i)\bcu(?!p)|3", unit) else power
    word = re.sub(r"(?i)^(?:square|sq|cubic|cu)\b\.? |\^.*| squared| cubed|\.", "", unit)
    word = _LETTERS.get(word, "inch" if word == "in" else word.lower())
    name = _NAMES.get(word) or _NAMES.get(word.removesuffix("s"), word)
    return name if name == "unit" else name + power
