"""What this process may use of the machine."""

import os
from pathlib import Path


def core_count() -> int:
    """Counts the cores that this process may use, which on a cluster are often not all."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cache_folder() -> Path:
    """Returns dlmjax's folder in the user's cache. It may not exist yet, or be writable."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dlmjax")


def hide_xla_warnings() -> None:
    """Keeps XLA's log to errors, unless the user has asked for all of it with a level of 0.

    Tuning on a GPU otherwise warns "Delay kernel timed out" many times. JAX itself sets level 1.
    """
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1":
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"


def claim_most_memory() -> None:
    """Lets JAX take 90% of a GPU's memory, unless the user has chosen a share.

    JAX's own 75% of a 24 GB card leaves an 8B model almost no room to work in.
    """
    if "XLA_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.9")
