"""Builds the command that starts Python inside bubblewrap, with nothing of the user's in view."""

import functools
import importlib.util
import os
import random
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

_PYTHON_LIBRARIES = Path(sys.base_prefix, "lib").resolve()
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()

ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "LD_LIBRARY_PATH": str(_PYTHON_LIBRARIES),
}

_HARNESS = Path(__file__).with_name("harness.py")
_SYSTEM = ("/usr/bin", "/usr/lib", "/usr/lib64", "/bin", "/lib", "/lib64", "/etc/ld.so.cache")
_LIBRARIES = "/libraries"
_SCRATCH = ("/tmp", "/dev/shm")
# The range that systemd keeps for dynamic users.
_SPARE_USERS = range(61_184, 65_520)


def python_command() -> list[str]:
    """Returns the command that runs the harness, with no packages on its path."""
    return [str(_interpreter()), "-S", "-P", "-B", "-c", _HARNESS.read_text(encoding="utf-8")]


def command_prefix(scratch_bytes: int) -> list[str]:
    """Returns the arguments that put the command after them in a sandbox."""
    command = [_bwrap(), "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    command += [f"--unshare-{kind}" for kind in ("ipc", "pid", "net", "uts", "cgroup-try")]
    if os.geteuid() == 0:
        command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    command += ["--dev", "/dev"]
    size = ["--size", str(scratch_bytes)] if _has_size_option(_bwrap()) else []
    for scratch in _SCRATCH:
        command += ["--perms", "1777", *size, "--tmpfs", scratch]
    for source, target in _mounts().items():
        command += ["--perms", "755", "--dir", str(Path(target).parent)]
        command += ["--ro-bind-try", source, target]
    packages = _STANDARD_LIBRARY / "site-packages"
    if packages.is_dir():
        command += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    command += ["--hostname", "sandbox"]
    return [*command, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"]


def unbounded_scratch() -> tuple[str, ...]:
    """Returns the writable folders whose size this bubblewrap cannot limit."""
    return () if _has_size_option(_bwrap()) else _SCRATCH


def libraries(sandboxed: bool) -> list[str]:
    """Returns the folder that holds NumPy, which the plus tests import."""
    return [_LIBRARIES if sandboxed else str(_numpy().parent)]


def spare_user() -> int | None:
    """Returns a user for root's program to become: its own, so that it has its own limits."""
    return random.SystemRandom().choice(_SPARE_USERS) if os.geteuid() == 0 else None


def _bwrap() -> str:
    if (program := shutil.which("bwrap")) is None:
        raise FileNotFoundError("bwrap is not on the PATH")
    return program


@functools.cache
def _has_size_option(program: str) -> bool:
    """Tries `--size`, which came with bubblewrap 0.7. Ubuntu 22.04 has 0.6.1."""
    trial = [program, "--ro-bind", "/", "/", "--size", "4096", "--tmpfs", "/tmp", "/bin/true"]
    return subprocess.run(trial, capture_output=True, check=False).returncode == 0


@functools.cache
def _mounts() -> dict[str, str]:
    """Returns the read-only paths: each one's place outside, and its place inside."""
    own = [_interpreter(), _STANDARD_LIBRARY, *_PYTHON_LIBRARIES.glob("*.so*")]
    extra = [str(path) for path in own if not any(map(path.is_relative_to, _SYSTEM))]
    numpy = (_numpy(), _numpy().with_name("numpy.libs"))
    return {path: path for path in (*_SYSTEM, *extra)} | {
        str(path): f"{_LIBRARIES}/{path.name}" for path in numpy
    }


def _interpreter() -> Path:
    """Returns the Python behind a virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


@functools.cache
def _numpy() -> Path:
    spec = importlib.util.find_spec("numpy")
    return Path(str(spec and spec.origin)).parent
