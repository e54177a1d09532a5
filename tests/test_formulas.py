"""Formulas are found and converted, and nothing in them is more than text."""

import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from latex2mathml import commands

from dlmjax.reports.formulas import MAX_LENGTH, Formula, as_formula, mathml, with_formulas

PIECES = [
    *(r"\text{", r"\href{javascript:f()}{", r"\style{color:red}{", r"\class{raw}{", r"\color{"),
    *(r"\unicode{3c}", "&#x3c;", "<script>", "</mtext><img src=x>", r"\hspace{", '" onclick="'),
    *(r"\frac{", r"\boxed{", "}", "}", "{", "x", "7", "^", "%", " ", r"\(", r"\)", "$", r"\\"),
]


def raw_formulas(text):
    return [part.raw for part in with_formulas(text) if isinstance(part, Formula)]


def shown(latex):
    return "".join(ElementTree.fromstring(mathml(latex, False)).itertext()).replace("\xa0", " ")


@pytest.mark.parametrize(
    "formula",
    [
        *(r"\(x\)", "\\[\nx\\\\[2pt]\n\\]", "$$x$$", "$x$", r"$ \frac12 $", r"$\$5$"),
        *(r"\boxed{\frac{1}{2}}", r"\begin{align*}a&=b\end{align*}"),
    ],
)
def test_each_kind_of_formula_is_found(formula):
    assert raw_formulas(f"So {formula}, then.") == [formula]


@pytest.mark.parametrize(
    "text", ["$5 and $6", "$2+$3=$5", "5$ or 6$", r"\$x\$", r"\(\frac{1\)", r"\[ x", r"\(x^\)"]
)
def test_prices_and_broken_formulas_stay_as_written(text):
    assert with_formulas(text) == [text]


def test_a_price_does_not_hide_a_later_formula():
    assert raw_formulas(r"It costs $5, so \(x=5\) and $y$.") == [r"\(x=5\)", "$y$"]


def test_a_formula_shows_all_that_was_written_and_no_more():
    assert shown("20% + 5") == "20%+5"
    assert shown(r"\text{a \$ <b>}") == "a $ <b>"
    assert shown(r"\begin{align}1&=2\end{align}") == "1=2"
    assert "<mtable" in mathml(r"\begin{aligned}1&=2\end{aligned}", True)
    assert as_formula("18") == ["18"] and "<mfrac>" in as_formula(r"\frac12")[0].mathml


@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_text_is_kept_whole_and_its_formulas_hold_only_mathml(latex):
    parts = with_formulas(text := rf"\({latex}\) \[{latex}}}\]")
    assert "".join(getattr(part, "raw", part) for part in parts) == text
    for part in parts:
        for element in ElementTree.fromstring(getattr(part, "mathml", "<math/>")).iter():
            assert element.tag.startswith("m")
            assert not {"href", "style", "class", "onclick", "mathcolor"} & {*element.keys()}
            assert all(re.fullmatch(r"[\w.-]+", value) for value in element.attrib.values())


@pytest.mark.parametrize(
    "latex",
    [
        r"\def\a{\b\b\b}\def\b{\a\a\a}\a",
        r"\newcommand{\a}[999999999]{x}\a",
        r"\sideset{_a}{^b}{" * 30 + "x" + "}" * 30,
        "{" * 900 + "x" + "}" * 900,
        "x" * (MAX_LENGTH + 1),
    ],
)
def test_a_pathological_formula_is_not_converted(latex):
    assert mathml(latex, True) is None


def test_no_command_that_latex2mathml_knows_makes_a_formula_grow_exponentially():
    names = {each for each in vars(commands).values() if isinstance(each, str)}
    for name in sorted(each for each in {*names, *commands.CONVERSION_MAP} if each[:1] == "\\"):
        for before in ("", "{_a}{^b}"):
            assert (mathml(f"{name}{before}{{" * 6 + "7" + "}" * 6, True) or "").count(">7<") < 2
