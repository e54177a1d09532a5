"""The documentation's examples run, and its links lead somewhere."""

import re
from unittest import mock

import pytest

from dlmjax.checkpoints.families import FAMILIES
from dlmjax.tasks.questions import QUESTION_TASKS
from tests.support import ROOT

PAGES = {page.name: page for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
EXAMPLES = {
    f"{name}-{number}": example
    for name, page in sorted(PAGES.items())
    for number, example in enumerate(
        re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    )
}


@pytest.fixture
def registries_restored():
    families = FAMILIES.copy()
    with mock.patch.dict(QUESTION_TASKS):
        yield
    FAMILIES[:] = families


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_and_prints(name, capsys, tmp_path, monkeypatch, registries_restored):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[name], {"__name__": "__main__"})
    assert capsys.readouterr().out


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links_lead_to_a_file_and_a_heading(name):
    page = PAGES[name]
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
