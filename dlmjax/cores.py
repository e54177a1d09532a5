"""How many processor cores this process may use."""

import os


def core_count() -> int:
    """A cluster's scheduler often grants fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
