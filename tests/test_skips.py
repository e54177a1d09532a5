"""What a missing tool does to a test run, here and under CI."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

TESTS = """
import pytest

@pytest.mark.needs_sandbox
def test_sandbox(): pass

@pytest.mark.skipif(True, reason="needs an NVIDIA GPU")
def test_gpu(): pass

def test_shared(): pytest.skip("the reference file ../shared/data/x is absent")
"""


@pytest.mark.parametrize(
    ("forbids", "has_shared", "options", "summary"),
    [
        ("", True, [], "4 skipped"),
        ("1", False, ["--continue-on-collection-errors"], "2 skipped, 2 errors"),
        ("1", True, ["--numprocesses=1"], "1 failed, 1 skipped, 2 errors"),
    ],
)
def test_only_ci_fails_a_skip(forbids, has_shared, options, summary, tmp_path):
    (tests := tmp_path / "clone" / "checks").mkdir(parents=True)
    shutil.copy(ROOT / "tests" / "skips.py", tests / "conftest.py")
    (tests / "test_some.py").write_text(TESTS)
    (tests / "test_module.py").write_text("import pytest; pytest.importorskip('missing')")
    if has_shared:
        (tmp_path / "shared").mkdir()
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-ra", *options],
        cwd=tests,
        env=os.environ | {"PATH": str(tmp_path), "DLMJAX_FORBID_SKIPS": forbids},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines()[-1].startswith(f"{summary} in")
    assert done.returncode == bool(forbids)
    assert "bubblewrap" in done.stdout or "need Linux" in done.stdout
