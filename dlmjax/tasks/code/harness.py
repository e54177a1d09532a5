"""Runs inside the sandbox, on the standard library alone: a program's parts, one after another.

It reports a token after each part, so a program that exits or prints a verdict gains nothing.
"""

import functools
import json
import operator
import os
import random
import resource
import sys
import types
from typing import Any


def main() -> None:
    job = json.load(sys.stdin)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _confine(job)
    sys.path += job["libraries"]
    sys.set_int_max_str_digits(0)
    random.seed(0)
    module = sys.modules["solution"] = types.ModuleType("solution")
    vars(module)["sum"] = _sum_in_order
    # Bound here, since the program may replace what is global.
    run, write, leave, report = exec, os.write, os._exit, job["report"]
    try:
        parts = [compile(source, "solution", "exec") for source in job["parts"]]
        for part, token in zip(parts, job["tokens"], strict=True):
            run(part, vars(module))
            write(report, f"{token}\n".encode())
    except BaseException as error:
        write(report, ascii(f"{type(error).__name__}: {error}"[:200])[1:-1].encode())
    finally:
        leave(0)


def _sum_in_order(values: Any, /, start: Any = 0) -> Any:
    """Python 3.12's `sum` rounds floats differently from the one that made the tests' answers."""
    return functools.reduce(operator.add, values, sum((), start))


def _confine(job: dict[str, Any]) -> None:
    for name, most in job["limits"].items():
        kind = getattr(resource, name)
        ceiling = resource.getrlimit(kind)[1]
        most = most if ceiling == resource.RLIM_INFINITY else min(most, ceiling)
        resource.setrlimit(kind, (most, most))
    if job["user"]:  # The kernel does not hold root to a number of processes.
        os.setgid(job["user"])
        os.setuid(job["user"])


if __name__ == "__main__":
    main()
