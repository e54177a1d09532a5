"""The processes that compare formulas: their limits, how they start, and that none is left."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from dlmjax import DlmjaxError
from dlmjax.grading.answers import workers
from dlmjax.grading.solutions import grade_solutions
from tests.support import ROOT

TOWER = (r"\boxed{9^{9^{9^{9}}}}", "1")
ROOTS = (r"\boxed{\sqrt{8}}", r"2\sqrt2")
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
SCRIPT = """
print("started")
from dlmjax.grading.solutions import grade_solutions
print(*(grade.verdict for grade in grade_solutions({!r}, time_limit={})))
"""
# What Windows lacks. It covers macOS too, which has these but rejects a limit on memory.
NO_UNIX = """
import os, signal, sys
sys.modules["resource"] = None
for name in ("setitimer", "alarm", "ITIMER_PROF", "SIGPROF", "SIGALRM"):
    delattr(signal, name)
del os.fork, os.sched_getaffinity
"""


def python(*arguments, folder, environment=ENVIRONMENT, **options):
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_tower_times_out_off_the_main_thread_and_leaves_no_worker():
    before = psutil.Process().children()
    with ThreadPoolExecutor() as thread:
        grades = thread.submit(grade_solutions, [ROOTS, TOWER], time_limit=2).result()
    assert [grade.verdict for grade in grades] == ["correct", "timeout"]
    assert psutil.Process().children() == before


def test_a_worker_past_the_memory_limit_is_stopped(monkeypatch):
    monkeypatch.setattr(workers, "MEMORY_LIMIT", 200 * 2**20)
    [grade] = grade_solutions([(r"\boxed{2^{2^{33}}}", "1")], time_limit=3600)
    assert grade.verdict == "timeout"


@pytest.mark.parametrize("way", ["script", "command", "stdin"])
def test_a_program_with_no_main_guard_runs_once(way, tmp_path):
    source = SCRIPT.format([ROOTS], 10)
    (tmp_path / "sympy.py").write_text(source)  # Named like a library that the workers import.
    arguments = {"script": ["sympy.py"], "command": ["-c", source], "stdin": ["-"]}[way]
    assert python(*arguments, folder=tmp_path, input=source) == ["started", "correct"]


@pytest.mark.skipif(not psutil.LINUX, reason="simulates other platforms on Linux")
def test_grading_needs_nothing_that_macos_or_windows_lacks(tmp_path):
    # Every interpreter runs this file as it starts. psutil's Linux half needs the real modules.
    (tmp_path / "sitecustomize.py").write_text(f"import psutil, random\n{NO_UNIX}")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    source = SCRIPT.format([ROOTS, TOWER], 2) + "import os; print(hasattr(os, 'fork'))"
    printed = python("-c", source, folder=tmp_path, environment=environment)
    assert printed == ["started", "correct", "timeout", "False"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_busy_worker_ends_with_its_caller(stop):
    command = [sys.executable, "-c", SCRIPT.format([TOWER], 3600)]
    with psutil.Popen(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL) as caller:
        while not any(child.cpu_times().user > 4 for child in caller.children()):
            assert caller.poll() is None
            time.sleep(0.1)
        children = caller.children()
        caller.send_signal(stop)
    _, left = psutil.wait_procs(children, timeout=5)
    running = [child for child in left if child.status() != psutil.STATUS_ZOMBIE]
    for child in running:
        child.kill()
    assert not running


def test_a_worker_that_cannot_start_is_an_error_that_names_the_cause(tmp_path, monkeypatch):
    (tmp_path / "math_verify.py").write_text("raise ImportError('no antlr')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(DlmjaxError, match="could not start: ImportError: no antlr"):
        grade_solutions([ROOTS])
