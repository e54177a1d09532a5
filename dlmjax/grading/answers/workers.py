"""Compares formulas in worker processes, within limits of processor time and memory.

A worker is a fresh interpreter that runs `maths.py`, so it never imports the caller's script and
holds no copy of JAX. The limits are watched from outside, which needs no signals and so works on
any platform and in any thread.
"""

import contextlib
import json
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

import psutil

from dlmjax.errors import DlmjaxError
from dlmjax.files import Json
from dlmjax.grading.answers.equality import Formulas
from dlmjax.machine import core_count
from dlmjax.progress import track

MEMORY_LIMIT = 4 * 2**30
_COMPARISONS_PER_WORKER = 50
"""Fewer are not worth another worker's start."""
_WATCH_SECONDS = 0.02

# Ctrl-C reaches the whole process group. Only the caller decides whether it ends the grading.
_PRELUDE = "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
_WORKER = f"""
import runpy
runpy.run_path({str(Path(__file__).with_name("maths.py"))!r}, run_name="__main__")
"""
# A worker deep in a calculation cannot notice that its caller was killed, but this process can:
# its input ends.
_REAPER = """
import contextlib, psutil
workers = []
for pid in sys.stdin:
    with contextlib.suppress(psutil.Error):
        workers.append(psutil.Process(int(pid)))
for worker in workers:
    with contextlib.suppress(psutil.Error):
        worker.kill()
"""

_Replies = queue.SimpleQueue[tuple["_Worker", Json | None]]


def compare_formulas(
    comparisons: Collection[Formulas], time_limit: float
) -> dict[Formulas, bool | None]:
    """Returns whether each comparison holds, or None if it passed a limit."""
    if not comparisons:
        return {}
    with contextlib.ExitStack() as cleanup:
        verdicts = _verdicts(list(comparisons), time_limit, cleanup)
        return dict(track(verdicts, "grading", len(comparisons)))


def _verdicts(
    waiting: list[Formulas], time_limit: float, cleanup: contextlib.ExitStack
) -> Iterator[tuple[Formulas, bool | None]]:
    replies: _Replies = queue.SimpleQueue()
    reaper = cleanup.enter_context(_start_python(_REAPER, subprocess.DEVNULL, subprocess.DEVNULL))
    count = min(core_count(), 1 + len(waiting) // _COMPARISONS_PER_WORKER)
    workers: set[_Worker] = set()

    def stop_all() -> None:
        for worker in workers:
            worker.stop()

    cleanup.callback(stop_all)
    while waiting or any(worker.task for worker in workers):
        while waiting and len(workers) < count:
            workers.add(_Worker(replies))
        for worker in workers:
            worker.enforce_limits(time_limit)
        try:
            worker, reply = replies.get(timeout=_WATCH_SECONDS)
        except queue.Empty:
            continue
        if reply is None:
            worker.require_started()
            worker.stop()
            workers.remove(worker)
        elif "pid" in reply:
            # On Windows the process that was started is only a launcher.
            worker.process = psutil.Process(reply["pid"])
            _send(reaper, reply["pid"])
        if worker.task:
            yield worker.task, reply["equal"] if reply else None
            worker.task = None
        if reply and waiting and not worker.is_killed:
            worker.assign(waiting.pop())


class _Worker:
    """A process that makes one comparison at a time. Its last reply is None."""

    def __init__(self, replies: _Replies) -> None:
        self.process: psutil.Process | None = None
        """None until it is ready."""
        self.task: Formulas | None = None
        self.is_killed = False
        self._seconds_before_task = 0.0
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = _start_python(_WORKER, subprocess.PIPE, self._errors)
        self._listener = threading.Thread(target=self._listen, args=[replies], daemon=True)
        self._listener.start()

    def assign(self, task: Formulas) -> None:
        self.task, self._seconds_before_task = task, self._usage()[0]
        _send(self._child, task.pairs)

    def enforce_limits(self, time_limit: float) -> None:
        if self.task:
            seconds, memory = self._usage()
            if seconds - self._seconds_before_task > time_limit or memory > MEMORY_LIMIT:
                self._kill()

    def require_started(self) -> None:
        if self.process is None:
            self._errors.seek(0)
            cause = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise DlmjaxError(f"the grading workers could not start: {cause or 'one was killed'}")

    def stop(self) -> None:
        self._kill()
        self._listener.join()
        with contextlib.suppress(OSError), self._errors, self._child:
            self._child.wait()

    def _kill(self) -> None:
        self.is_killed = True
        with contextlib.suppress(psutil.Error):
            (self.process or self._child).kill()

    def _usage(self) -> tuple[float, int]:
        """Returns its processor seconds, which load does not change, and its resident bytes."""
        assert self.process
        try:
            times = self.process.cpu_times()
            return times.user + times.system, self.process.memory_info().rss
        except psutil.NoSuchProcess:
            return 0.0, 0

    def _listen(self, replies: _Replies) -> None:
        for line in self._child.stdout or ():
            if line.startswith(b'{"'):  # An environment's start-up files may print too.
                replies.put((self, json.loads(line)))
        replies.put((self, None))


def _start_python(program: str, stdout: int, stderr: int | IO[bytes]) -> subprocess.Popen[bytes]:
    # The caller's path comes last, and -P drops the working folder, so that a script named like a
    # library is never imported in its place.
    source = f"{_PRELUDE}sys.path += sys.argv[1:]\n{program}"
    command = [sys.executable, "-P", "-c", source, *map(str, sys.path)]
    try:
        return subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr)
    except OSError as error:
        raise DlmjaxError(f"the grading workers could not start: {error}") from error


def _send(child: subprocess.Popen[bytes], message: Any) -> None:
    assert child.stdin
    with contextlib.suppress(OSError):  # A worker's death shows in its output.
        child.stdin.write(f"{json.dumps(message)}\n".encode())
