"""Provides the Python in which PyTorch runs a checkpoint.

Dream's and LLaDA's own code breaks under transformers 5, which dlmjax needs. So an older one is
kept in the cache, and goes first on the path of the reference's process alone.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from dlmjax.errors import DlmjaxError, require
from dlmjax.files import Json, staged, write_json
from dlmjax.machine import cache_folder
from dlmjax.progress import say

OLD_TRANSFORMERS = "transformers==4.57.1"

_SCRIPT = Path(__file__).with_name("forward.py")


class Environment(NamedTuple):
    python: str
    packages: Path | None = None
    """A folder whose packages come before that Python's own."""

    def run(self, request: Json) -> dict[str, np.ndarray]:
        """Returns the arrays that forward.py makes for the request."""
        # transformers 4 would otherwise import the installed Flax, which is too new for it.
        variables = os.environ | {"USE_TORCH": "1"}
        if self.packages:
            paths = [str(self.packages), os.environ.get("PYTHONPATH")]
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        with tempfile.TemporaryDirectory() as folder:
            write_json(Path(folder, "request.json"), request)
            if cause := _failure([self.python, str(_SCRIPT), folder], variables):
                raise DlmjaxError(f"the reference failed: {cause}")
            result = Path(folder, "result.npz")
            require(result.exists(), f"{self.python} ran nothing; --python must be a Python")
            with np.load(result) as arrays:
                return dict(arrays)


def environment_for(python: str | None, runs_own_code: bool) -> Environment:
    """Returns the user's Python, or else this one with the transformers that the model needs."""
    if python:
        program = os.path.expanduser(python)  # noqa: PTH111
        require(shutil.which(program), f"cannot run {python}; --python must name a program")
        return Environment(program)
    require(importlib.util.find_spec("torch"), "verify needs PyTorch: install 'dlmjax[reference]'")
    return Environment(sys.executable, _old_transformers() if runs_own_code else None)


def _old_transformers() -> Path:
    """Returns the folder that holds the old transformers and its dependencies, installed once."""
    # NumPy stays the version that the installed PyTorch already works with.
    requirements = [OLD_TRANSFORMERS, f"numpy=={version('numpy')}"]
    name = "-".join([*requirements, sys.implementation.cache_tag, sysconfig.get_platform()])
    folder = cache_folder() / "reference" / name.replace("==", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            say(f"Installing {OLD_TRANSFORMERS} in {folder}, for the checkpoint's own code.")
            with staged(folder) as draft:
                _install(requirements, draft)
    return folder


def _install(requirements: list[str], target: Path) -> None:
    if importlib.util.find_spec("pip") or not (uv := shutil.which("uv")):
        installer = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check"]
    else:  # An environment that uv made has no pip.
        installer = [uv, "pip", "install", "--python", sys.executable]
    options = ["--quiet", "--only-binary", ":all:", "--target", str(target)]
    if cause := _failure([*installer, *options, *requirements], dict(os.environ)):
        raise DlmjaxError(
            f"cannot install {OLD_TRANSFORMERS} ({cause}); try again with a package index in "
            "reach, or name a Python that has it and PyTorch in --python"
        )


def _failure(command: list[str], variables: dict[str, str]) -> str | None:
    """Runs a command, and returns the last line of its errors if it fails."""
    try:
        done = subprocess.run(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        return f"cannot run {command[0]}: {error.strerror}"
    if done.returncode < 0:
        return "it was killed, perhaps for memory"
    last_line = done.stderr.strip().rpartition("\n")[2]
    return (last_line or f"exit status {done.returncode}") if done.returncode else None
