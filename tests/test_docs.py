"""The Python examples in the documentation run."""

import re

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("page", ["README.md", "docs/decoding.md", "docs/stitching.md"])
def test_examples_run_and_print(page, capsys):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {"__name__": __name__})
        assert capsys.readouterr().out
