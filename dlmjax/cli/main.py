"""The `dlmjax` command. The scripts in experiments/ and checkpoints_convert/ call it too."""

import importlib
import signal
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from absl import flags

from dlmjax import own_source
from dlmjax.cli.options import define_flags, read_flags
from dlmjax.errors import DlmjaxError, one_line, require_choice
from dlmjax.machine import claim_most_memory

COMMANDS = (
    "compute-match",
    "stitch",
    "reproduce",
    "report",
    "generate",
    "convert",
    "verify",
    "grade",
    "benchmark",
    "train",
)
_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def launch(*command: str) -> NoReturn:
    """What dlmjax's own scripts call. A user's script calls `main`."""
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


def _run(name: str, arguments: list[str]) -> None:
    command = _command(name)
    values = define_flags(command.Options)
    if _HELP.intersection(arguments):
        described = values.get_help(include_special_flags=False).partition(":\n")[2]
        print(f"{command.__doc__}\n\nFlags, which --flagfile=FILE can also give:\n{described}")
        return
    _, *positional = values([name, *arguments])
    options = read_flags(command.Options, values, positional)
    claim_most_memory()
    command.run(options)


def _command(name: str) -> ModuleType:
    """A command's module has `Options` and `run`, and imports JAX only inside `run`."""
    return importlib.import_module(f"dlmjax.cli.{name.replace('-', '_')}")


def _overview() -> str:
    lines = (f"  {name:<15}{_command(name).__doc__}" for name in COMMANDS)
    return "\n".join(["usage: dlmjax COMMAND [--flag=value ...] [--help]", "", *lines])
