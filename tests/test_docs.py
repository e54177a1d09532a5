"""The documentation's examples run, the released ones too, and its links lead somewhere."""

import re
from unittest import mock

import pytest

from dlmjax.checkpoints.families import FAMILIES
from dlmjax.tasks.questions import QUESTION_TASKS
from tests.support import ROOT, SMOLLM

PAGES = {page.name: page for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
RELEASED = ROOT / "tests" / "formats" / "examples-0.1.0.md"


def examples_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


NAMES = {
    example: f"{page.name}-{number}"
    for page in (RELEASED, *sorted(PAGES.values()))
    for number, example in enumerate(examples_in(page))
}
EXAMPLES = [
    pytest.param(example, id=name, marks=[pytest.mark.needs_smollm] * (SMOLLM in example))
    for example, name in NAMES.items()
]


@pytest.fixture
def registries_restored():
    families = FAMILIES.copy()
    with mock.patch.dict(QUESTION_TASKS):
        yield
    FAMILIES[:] = families


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_runs_and_prints(example, capsys, tmp_path, monkeypatch, registries_restored):
    monkeypatch.chdir(tmp_path)
    exec(example, {"__name__": "__main__"})
    assert capsys.readouterr().out


def test_the_tutorials_examples_are_short():
    lengths = [example.count("\n") for example in examples_in(PAGES["tutorial.md"])]
    assert len(lengths) == 4 and max(lengths) <= 25


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links_lead_to_a_file_and_a_heading(name):
    page = PAGES[name]
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
