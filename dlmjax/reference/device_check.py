"""Runs each case of the device check in a process of its own, to report a crash or a hang."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from dlmjax.machine import core_count

# A case takes under a minute, most of it compiling.
_HANG_SECONDS = 300
# Each process takes a few cores to compile, and up to 3 GB of the device.
_CORES_A_CASE, _MOST_AT_ONCE = 2, 4
_COMMAND = [sys.executable, "-m", "dlmjax.reference.device_case"]


def check_device(seeds: Iterable[int]) -> Iterator[tuple[bool, str]]:
    """Yields whether each seed's case passed, and what it found."""
    pool = ThreadPoolExecutor(min(_MOST_AT_ONCE, max(1, core_count() // _CORES_A_CASE)))
    try:
        yield from pool.map(_run, seeds)
    finally:
        pool.shutdown(cancel_futures=True)


def _run(seed: int) -> tuple[bool, str]:
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    try:
        ran = subprocess.run(
            [*_COMMAND, str(seed)], env=environment, capture_output=True, timeout=_HANG_SECONDS
        )
    except subprocess.TimeoutExpired as hung:
        return False, f"{_named(hung.stdout)}: it hung for {_HANG_SECONDS} s"
    if ran.returncode:
        last = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return False, f"{_named(ran.stdout)}: it crashed with status {ran.returncode}: {last}"
    has_passed, finding = json.loads(ran.stdout.splitlines()[-1])
    return has_passed, f"{_named(ran.stdout)}: {finding}"


def _named(output: bytes | None) -> str:
    return json.loads(output.splitlines()[0]) if output else "before it began"
