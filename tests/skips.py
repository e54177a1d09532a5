"""A pytest plugin: skips the tests that this machine cannot run, and under CI fails them instead.

Mark a test that runs generated code `needs_sandbox`. One that names `SMOLLM`, itself or in a
fixture of its module, is marked `needs_smollm` for you.
"""

import functools
import inspect
import os
import re
from pathlib import Path

import pytest

from dlmjax.errors import DlmjaxError, one_line

SHARED = Path(__file__).parent.parent.parent / "shared"


def _require_sandbox():
    from dlmjax.grading.code.sandbox import Sandbox

    Sandbox().require_working()


def _require_smollm():
    from dlmjax.checkpoints.sources import locate
    from tests.support import SMOLLM

    locate(SMOLLM).fetch_weights()


NEEDS = {"needs_sandbox": _require_sandbox, "needs_smollm": _require_smollm}


@functools.cache
def _why_not(marker):
    try:
        NEEDS[marker]()
    except DlmjaxError as error:
        return one_line(error)
    return None


def pytest_configure(config):
    for marker in NEEDS:
        config.addinivalue_line("markers", f"{marker}: skips, saying why, where that is missing")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    fixtures = [getattr(item.module, name, None) for name in item.fixturenames]
    functions = filter(inspect.isfunction, map(inspect.unwrap, [item.function, *fixtures]))
    if any("SMOLLM" in function.__code__.co_names for function in functions):
        item.add_marker("needs_smollm")
    for marker in NEEDS:
        if item.get_closest_marker(marker) and (reason := _why_not(marker)):
            pytest.skip(reason)


# A report is changed where it is made, so that it reaches xdist's controller as a failure.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_forbidden((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_forbidden((yield))


def _failed_if_forbidden(report):
    if os.environ.get("DLMJAX_FORBID_SKIPS") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        # ../shared holds other people's files, so a clone may lack it. It must not lack a part.
        lacks_shared = "../shared" in reason and not SHARED.exists()
        if not (lacks_shared or re.search(r"\bGPUs?\b", reason)):
            report.outcome = "failed"
            report.longrepr = f"Under .ci/run, only a test that needs a GPU may skip. {reason}"
    return report
