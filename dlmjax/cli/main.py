"""The `dlmjax` command. The scripts in experiments/ and checkpoints_convert/ call it too."""

import importlib
import re
import signal
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from absl import flags

from dlmjax import own_source
from dlmjax.cli.options import define_flags, help_text, read_flags
from dlmjax.errors import DlmjaxError, one_line, require, require_choice
from dlmjax.interrupts import interruptible
from dlmjax.machine import claim_most_memory

COMMANDS = (
    "evaluate",
    "compute-match",
    "stitch",
    "reproduce",
    "lm-eval",
    "report",
    "generate",
    "convert",
    "export",
    "verify",
    "grade",
    "benchmark",
    "train",
)
_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}
_SANDBOX_OFF = re.compile("--?unsafe_no_sandbox(=(true|t|1))?", re.IGNORECASE)


def launch(*command: str) -> NoReturn:
    """Runs a command and exits, for dlmjax's own scripts. A user's script calls `main`."""
    own_source.take_snapshot()
    sys.exit(main([*command, *sys.argv[1:]]))


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command that the first argument names, and returns the exit status."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # A polite kill then unwinds as Ctrl-C does, and leaves no workers or half-written files.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if name in _HELP:
            print(_overview())
        else:
            require_choice("the command", name, COMMANDS)
            _run(name, rest)
    except (DlmjaxError, flags.Error, OSError) as error:
        print(f"error: {one_line(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0


@interruptible()
def _run(name: str, arguments: list[str]) -> None:
    command = _command(name)
    values = define_flags(command.Options)
    if _HELP.intersection(arguments):
        print(f"{str(command.__doc__).strip()}\n\n{help_text(command.Options)}")
        return
    _, *positional = values([name, *arguments])
    options = read_flags(command.Options, values, positional)
    # A flag file may be someone else's, or from a run where it was safe.
    is_typed = any(map(_SANDBOX_OFF.fullmatch, arguments))
    require(
        is_typed or not getattr(options, "unsafe_no_sandbox", False),
        "--unsafe_no_sandbox counts only on the command line; delete it from the flag file",
    )
    claim_most_memory()
    command.run(options)


def _command(name: str) -> ModuleType:
    """Returns a command's module, which has `Options`, and imports JAX only inside its `run`."""
    return importlib.import_module(f"dlmjax.cli.{name.replace('-', '_')}")


def _overview() -> str:
    lines = (f"  {name:<15}{str(_command(name).__doc__).splitlines()[0]}" for name in COMMANDS)
    return "\n".join(["usage: dlmjax COMMAND [--flag=value ...] [--help]", "", *lines])
