"""Runs an untrusted program within limits, and tells how far it got."""

import contextlib
import json
import math
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from dlmjax.errors import DlmjaxError, require
from dlmjax.grading.code import bubblewrap

LIMITS = {"memory_bytes": 4 * 2**30, "output_bytes": 64 * 2**20, "processes": 32}
OUT_OF_TIME = "over the time limit"

_OUT_OF_SPACE = "No space left for files"
_HONESTY = Path(__file__).with_name("honesty.py")
_WATCH_SECONDS = 0.1
_BUSY = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
_REMEDY = (
    "Install bubblewrap (apt-get install bubblewrap) and allow user namespaces, or "
    "pass --unsafe_no_sandbox to run generated code with your own rights"
)


class Outcome(NamedTuple):
    finished: int
    """How many parts and tests ran to their end."""
    failure: str | None
    seconds: float
    """Spent computing or asleep. Waiting for a core does not count, so load changes nothing."""


@dataclass(frozen=True)
class Sandbox:
    sandboxed: bool = True
    """Whether programs run in bubblewrap. The limits hold either way."""
    cancelled: threading.Event = field(default_factory=threading.Event)

    def require_working(self) -> None:
        """Raises an error that says what to do, unless a trial program runs."""
        require(sys.platform == "linux", "code tasks need Linux, for the limits on generated code")
        try:
            failure = self.run(["import numpy"], seconds=60).failure
        except OSError as error:
            failure = str(error)
        if failure:
            raise DlmjaxError(f"the sandbox for generated code cannot start ({failure}). {_REMEDY}")

    def run(
        self,
        parts: Sequence[str],
        seconds: float,
        tests: Sequence[str] = (),
        entry_points: Collection[str] = (),
    ) -> Outcome:
        """Runs the program's parts in one namespace, then the tests, until one of them fails.

        A test fails if an entry point gives it a result that claims to equal everything.
        """
        tokens = [secrets.token_hex(16) for _ in [*parts, *tests]]
        with contextlib.ExitStack() as stack:
            job, output, report = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
            scratch = stack.enter_context(contextlib.closing(_Scratch()))
            order = {
                "parts": parts,
                "tests": tests,
                "entry_points": list(entry_points),
                "honesty": _HONESTY.read_text(encoding="utf-8"),
                "tokens": tokens,
                "report": report.fileno(),
                "channel": scratch.sender.fileno(),
            }
            job.write(json.dumps(order | self._confinement(seconds)).encode())
            job.seek(0)
            prefix = bubblewrap.command_prefix(LIMITS["output_bytes"]) if self.sandboxed else []
            process = subprocess.Popen(
                prefix + bubblewrap.python_command(),
                stdin=job,
                stdout=output,
                stderr=output,
                pass_fds=[report.fileno(), scratch.sender.fileno()],
                cwd=stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
                env=bubblewrap.ENVIRONMENT,
                start_new_session=True,
            )
            stack.callback(_end, process)
            excess, spent = self._watch(process, scratch, seconds)
            if scratch.is_overfull():
                return Outcome(0, _OUT_OF_SPACE, spent)
            lines = _lines(report)
            finished = sum(token in lines for token in tokens)
            if finished == len(tokens):
                return Outcome(finished, None, spent)
            said = [line for line in lines if line not in tokens]
            said = said or (_lines(output) if process.returncode and not finished else [])
            return Outcome(finished, excess or next(iter(said), "it exited early"), spent)

    def _confinement(self, seconds: float) -> dict[str, object]:
        """Returns the harness's settings. The kernel's limits, for each process, back up ours."""
        limits = {
            "RLIMIT_AS": LIMITS["memory_bytes"],
            "RLIMIT_FSIZE": LIMITS["output_bytes"],
            "RLIMIT_NPROC": 2 * LIMITS["processes"],
            "RLIMIT_CPU": math.ceil(2 * seconds) + 5,
            "RLIMIT_NOFILE": 256,
            "RLIMIT_CORE": 0,
        }
        return {
            "limits": limits,
            "user": bubblewrap.spare_user() if self.sandboxed else None,
            "scratch": bubblewrap.unbounded_scratch() if self.sandboxed else (),
            "libraries": bubblewrap.libraries(self.sandboxed),
        }

    def _watch(
        self, process: subprocess.Popen[bytes], scratch: "_Scratch", seconds: float
    ) -> tuple[str | None, float]:
        """Waits for the end, or for the first limit that all its processes together exceed."""
        asleep = spent = 0.0
        while not _has_exited(process):
            use = _use(process.pid)
            asleep += 0 if use.is_busy else _WATCH_SECONDS
            spent = max(spent, use.seconds + asleep)
            if use.threads > LIMITS["processes"]:
                return "over the limit on processes", spent
            if use.memory > LIMITS["memory_bytes"]:
                return "over the memory limit", spent
            if scratch.is_overfull():
                return _OUT_OF_SPACE, spent
            if spent > seconds or self.cancelled.is_set():
                return OUT_OF_TIME, spent
        return None, spent


class _Scratch:
    """Measures the scratch folders that an old bubblewrap cannot bound.

    They exist only inside the sandbox, so the harness sends their descriptors over a socket.
    """

    def __init__(self) -> None:
        self._receiver, self.sender = socket.socketpair()
        self._receiver.setblocking(False)
        self._folders: list[int] = []

    def is_overfull(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            self._folders += socket.recv_fds(self._receiver, bufsize=1, maxfds=8)[1]
        return any(
            (each.f_blocks - each.f_bfree) * each.f_frsize > LIMITS["output_bytes"]
            for each in map(os.fstatvfs, self._folders)
        )

    def close(self) -> None:
        self._receiver.close()
        self.sender.close()
        for folder in self._folders:
            os.close(folder)


class _Use(NamedTuple):
    seconds: float
    memory: int
    threads: int
    is_busy: bool


def _use(pid: int) -> _Use:
    """Returns what a process and its descendants have used, together."""
    seconds, memory, threads, is_busy = 0.0, 0, 0, False
    for each in _tree(pid):
        with contextlib.suppress(psutil.Error), each.oneshot():
            seconds += sum(each.cpu_times()[:4])
            memory += each.memory_info().rss
            threads += each.num_threads()
            # Linux gives each thread a status of its own.
            tasks = [psutil.Process(task.id) for task in each.threads()] if psutil.LINUX else [each]
            is_busy |= any(task.status() in _BUSY for task in tasks)
    return _Use(seconds, memory, threads, is_busy)


def _tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def _has_exited(process: subprocess.Popen[bytes]) -> bool:
    try:
        process.wait(_WATCH_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return True


def _end(process: subprocess.Popen[bytes]) -> None:
    """Kills what is left. In bubblewrap, the first process takes all others with it."""
    left = _tree(process.pid) if process.poll() is None else []
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    for each in left:
        with contextlib.suppress(psutil.Error):
            each.kill()
    process.wait()


def _lines(file: IO[bytes]) -> list[str]:
    file.seek(0)
    return [line[:300] for line in file.read(4096).decode("ascii", "replace").splitlines()]
