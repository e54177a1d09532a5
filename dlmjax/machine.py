"""What this process may use of the machine."""

import os


def core_count() -> int:
    """A cluster's scheduler often grants fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def claim_most_memory() -> None:
    """JAX's own 75% of a 24 GB card leaves an 8B model almost no room to work in."""
    if "XLA_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.9")
