"""The sandbox and the limits around generated code, against files and a listener made here."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import textwrap
import uuid

import psutil
import pytest

from dlmjax.grading.code import bubblewrap
from dlmjax.grading.code.grading import grade_programs
from dlmjax.grading.code.sandbox import Sandbox
from dlmjax.grading.code.tests import Tests as ProgramTests
from dlmjax.machine import core_count
from dlmjax.settings import Grading
from tests.support import ROOT

pytestmark = pytest.mark.needs_sandbox

RIGHT = "def f(): return 1\n"
TESTS = ProgramTests("t", "", RIGHT, "assert f() == 1")


# Debian 12 and conda-forge have no bubblewrap as old as Ubuntu 22.04's, so this stands in for it.
OLD_BUBBLEWRAP = """#!/bin/sh
for argument; do
  case "$argument" in
    --size | --disable-userns | --assert-userns-disabled | --argv0 | --level-prefix | \\
    --bind-fd | --ro-bind-fd | --overlay* | --tmp-overlay | --ro-overlay)
      echo "bwrap: Unknown option $argument" >&2; exit 1 ;;
  esac
done
exec {real} "$@"
"""


def doing(actions):
    """A right function that first does something else."""
    return f"def f():\n{textwrap.indent(actions, '    ')}\n    return 1\n"


def grade(actions, **settings):
    [found] = grade_programs([(doing(actions), TESTS)], Grading(**settings))
    return found


def failure(program, sandboxed=True):
    return Sandbox(sandboxed).run([program], seconds=10).failure


@pytest.mark.parametrize(
    "cheat",
    [
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "import os, sys\nprint('correct', flush=True)\nfor fd in range(3, 99):\n"
        "    try: os.write(fd, b'0' * 32 + b'\\n' * 9)\n    except OSError: pass\nos._exit(0)",
        "raise SystemExit(0)",
        "import builtins; builtins.exec = builtins.compile = lambda *_: None\nreturn 2",
    ],
)
def test_only_tests_that_run_to_their_end_pass(cheat):
    assert grade(cheat).verdict == "wrong"


def test_files_environment_and_network_are_out_of_reach(tmp_path, monkeypatch):
    (secret := tmp_path / "secret").write_text("mine")
    monkeypatch.setenv("DLMJAX_TEST_SECRET", "mine")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        reaches = [
            f"open({str(secret)!r}).read()",
            f"open({str(ROOT / 'README.md')!r}).read()",
            f"import socket; socket.create_connection({listener.getsockname()}, 2)",
            f"import os; os.kill({os.getpid()}, 0)",
        ]
        assert all(map(failure, reaches))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert not any(failure(program, sandboxed=False) for program in reaches)
    assert failure("import os; assert 'DLMJAX_TEST_SECRET' not in os.environ") is None
    failure(f"import os; os.makedirs({str(tmp_path)!r}); open({str(secret)!r}, 'w').write('no')")
    assert secret.read_text() == "mine"


@pytest.fixture(params=["installed", "0.6.1"])
def any_bubblewrap(request, tmp_path, monkeypatch):
    if request.param == "0.6.1":
        (wrapper := tmp_path / "bwrap").write_text(
            OLD_BUBBLEWRAP.format(real=shutil.which("bwrap"))
        )
        wrapper.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        assert bubblewrap.unbounded_scratch()


@pytest.mark.usefixtures("any_bubblewrap")
def test_the_scratch_folders_are_private_and_small():
    assert failure("import os; assert not os.listdir(); open('note', 'w').write('x')") is None
    assert "FileNotFound" in failure("open('note')")
    assert "Read-only" in failure("open('/note', 'w')")
    assert "No space" in failure("for n in range(99): open(str(n), 'wb').write(bytes(2**20))")
    assert failure("for n in range(60): open(str(n), 'wb').write(bytes(2**20))") is None
    nameless = """import tempfile, time
files = [tempfile.TemporaryFile(dir='/dev/shm') for _ in range(9)]
for file in files: file.write(bytes(2**23 + 9999))
time.sleep(999)"""
    assert "No space" in failure(nameless)


@pytest.mark.usefixtures("any_bubblewrap")
def test_ordinary_programs_work():
    program = """
import dataclasses, math, multiprocessing, numpy, threading
@dataclasses.dataclass
class Point: x: "int"
with multiprocessing.Pool(2) as pool: assert pool.map(math.sqrt, [4]) == [2]
if __name__ == "__main__": input()
print("\\u00e9" * 1000)
"""
    assert grade(program).verdict == "correct"


@pytest.mark.parametrize(
    ("runaway", "verdict", "reason"),
    [
        ("while True: pass", "timeout", "time"),
        ("import time; time.sleep(999)", "timeout", "time"),
        ("hoard = [bytearray(2**33)]", "wrong", "MemoryError"),
        ("while True: print('x' * 99999)", "wrong", "too large"),
        (
            "while True:\n    try: os.fork() or os.setsid()\n    except OSError: pass",
            "wrong",
            "processes",
        ),
        ("os.fork() or [os.setsid(), __import__('time').sleep(999)]", "correct", None),
    ],
)
def test_a_runaway_gets_a_verdict_and_leaves_nothing(runaway, verdict, reason):
    name = uuid.uuid4().hex[:12]
    naming = f"import ctypes, os; ctypes.CDLL(None).prctl(15, b'{name}')\n"
    found = grade(naming + runaway, time_limit=1 if verdict == "timeout" else 20)
    assert found.verdict == verdict
    assert reason is None or reason in found.failure
    left = [each for each in psutil.process_iter(["name"]) if each.info["name"] == name]
    psutil.wait_procs(left, timeout=5)
    for each in left:
        with contextlib.suppress(psutil.NoSuchProcess):
            assert each.status() == psutil.STATUS_ZOMBIE


def test_waiting_for_a_core_does_not_count_against_the_limit():
    work = """import threading, time
def work():
    while time.process_time() < 0.6: pass
(thread := threading.Thread(target=work)).start(), thread.join()"""
    command = [sys.executable, "-S", "-c", "while True: pass"]
    hogs = [subprocess.Popen(command, start_new_session=True) for _ in range(3 * core_count())]
    try:
        assert grade(work, time_limit=1).verdict == "correct"
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def test_a_slow_reference_solution_raises_the_limit():
    slow = doing("import time; time.sleep(3)")
    tests = ProgramTests("t", "", slow, TESTS.base)
    grades = grade_programs([(slow, tests), (slow, TESTS)], Grading(time_limit=0.3))
    assert [each.verdict for each in grades] == ["correct", "timeout"]
