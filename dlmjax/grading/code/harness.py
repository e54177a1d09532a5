"""Runs a program and then its tests, inside the sandbox and on the standard library alone.

It reports a secret token after each part, so a program that exits or prints a verdict gains
nothing. The job, which `Sandbox.run` writes, comes as JSON on standard input.
"""

import builtins
import functools
import json
import operator
import os
import random
import sys
import types
from collections.abc import Callable
from typing import Any


def main() -> None:
    job = json.load(sys.stdin)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _send_scratch_folders(job["scratch"], job["channel"])
    _confine(job["limits"], job["user"])
    sys.path += job["libraries"]
    sys.set_int_max_str_digits(0)
    random.seed(0)
    honesty: dict[str, Any] = {"__builtins__": dict(vars(builtins))}
    exec(job["honesty"], honesty)
    program = vars(sys.modules.setdefault("solution", types.ModuleType("solution")))
    program["sum"] = _sum_in_order
    # Bound here, since the program may replace what is built in.
    run, write, leave, report = exec, os.write, os._exit, job["report"]
    original = vars(builtins) | {"sum": _sum_in_order}
    tokens = job["tokens"]

    def run_parts(parts: list[types.CodeType], namespace: dict[str, Any]) -> None:
        for part in parts:
            run(part, namespace)
            write(report, f"{tokens.pop()}\n".encode())

    try:
        parts = [compile(source, "solution", "exec") for source in job["parts"]]
        tests = [compile(source, "tests", "exec") for source in job["tests"]]
        run_parts(parts, program)
        namespace = _tests_namespace(program, job["entry_points"], original, honesty["guarded"])
        run_parts(tests, namespace)
    except BaseException as error:
        write(report, ascii(f"{type(error).__name__}: {error}"[:200])[1:-1].encode())
    finally:
        leave(0)


def _tests_namespace(
    program: dict[str, Any],
    entry_points: list[str],
    original_builtins: dict[str, Any],
    guarded: Callable[[Any], Any],
) -> dict[str, Any]:
    """Returns the tests' own copy of the program's names, with its entry points guarded.

    With a copy, the tests' names replace none of the program's helpers, the program's `abs` is not
    the tests', and a recursive call does not pass through the guard.
    """
    namespace = {name: value for name, value in program.items() if name not in original_builtins}
    for name in program.keys() & entry_points:
        namespace[name] = guarded(program[name])
    return namespace | {"__name__": "tests", "__builtins__": original_builtins}


def _sum_in_order(values: Any, /, start: Any = 0) -> Any:
    """Adds as the Python that made the tests' answers did. 3.12's `sum` rounds floats otherwise."""
    return functools.reduce(operator.add, values, sum((), start))


def _send_scratch_folders(folders: list[str], channel: int) -> None:
    """Hands the grader a descriptor of each folder, by which it measures them from outside."""
    if folders:
        import socket

        with socket.socket(fileno=os.dup(channel)) as grader:
            socket.send_fds(grader, [b"."], [os.open(folder, os.O_RDONLY) for folder in folders])
    os.close(channel)


def _confine(limits: dict[str, int], user: int | None) -> None:
    import resource  # Windows has none.

    for name, most in limits.items():
        kind = getattr(resource, name)
        ceiling = resource.getrlimit(kind)[1]
        most = most if ceiling == resource.RLIM_INFINITY else min(most, ceiling)
        resource.setrlimit(kind, (most, most))
    if user:  # The kernel does not hold root to a number of processes.
        os.setgid(user)
        os.setuid(user)


if __name__ == "__main__":
    main()
