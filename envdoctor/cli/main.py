"""The `envdoctor` command: picks a subcommand, and turns every way of ending into an exit code."""

import argparse
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from envdoctor import __version__
from envdoctor.cli.progress import say
from envdoctor.cli.shutdown import run_to_its_end
from envdoctor.errors import UsageError, did_you_mean, limit_reached

# Each is a module of this package, imported only when it is asked for.
COMMANDS = {
    "check": "diagnose an environment",
    "check-locks": "gate several lock files, as a pre-commit hook does",
    "fix": "plan or make repairs",
    "recommend": "a pinned set of packages that will work",
    "explain": "diagnose pasted text or a saved report; describe a finding id",
    "report": "a redacted report to attach to an issue",
    "diff": "what differs between environments",
    "cluster": "diagnose every node of a torchrun job",
    "scan": "what ties source code to CUDA",
    "ops": "where each op of a model runs",
    "checks": "list the checks",
    "matrix": "show the compatibility tables",
}
_EXAMPLES = """\
examples:
  envdoctor check                      diagnose the current environment
  envdoctor check --python .venv       diagnose another one
  envdoctor check --target-gpu H100 --target-driver 535 --require device

exit codes:
  0  nothing at or above --fail-on     2  bad usage or unreadable input
  1  a finding at or above it          3  envdoctor could not finish
"""
# An abbreviation that works today would break when a later option begins the same way.
_parser = partial(argparse.ArgumentParser, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    _prepare_streams()
    try:
        return _run(arguments)
    except UsageError as error:
        say(f"error: {error}")
        return 2
    except Exception as error:
        if limit := limit_reached(error):
            say(f"error: could not finish: {limit}")
            return 3
        if os.environ.get("ENVDOCTOR_TRACEBACK"):
            raise
        say(f"internal error: {type(error).__name__}: {error} (set ENVDOCTOR_TRACEBACK=1 for the traceback)")
        return 3


def run_and_exit() -> NoReturn:
    """The installed command. It is short-lived, so looking for cycles, on the way out too, would only cost time."""
    gc.set_threshold(200_000)
    code = run_to_its_end(main)
    if code == 128 + signal.SIGINT:
        say("interrupted")
    gc.freeze()
    sys.exit(code)


def _run(arguments: list[str]) -> int:
    name = arguments[0] if arguments else ""
    if name not in COMMANDS:
        return _without_a_command(arguments)
    command = importlib.import_module(f"envdoctor.cli.{name.replace('-', '_')}")
    parser = _parser(f"envdoctor {name}", description=command.__doc__, epilog=f"examples:\n{command.EXAMPLES}")
    command.add_arguments(parser)
    code: int = command.run(parser.parse_intermixed_args(arguments[1:]))
    return code


def _without_a_command(arguments: list[str]) -> int:
    if arguments and not arguments[0].startswith("-"):
        raise UsageError(f"no command is named {arguments[0]!r}{did_you_mean(arguments[0], COMMANDS)}")
    commands = "".join(f"  {name:<13}{purpose}\n" for name, purpose in COMMANDS.items())
    description = f"A doctor for PyTorch environments.\n\ncommands:\n{commands}"
    parser = _parser("envdoctor", usage="envdoctor COMMAND [options]", description=description, epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"envdoctor {__version__}")
    parser.parse_args(arguments)
    parser.print_help(sys.stderr)
    return 2


def _prepare_streams() -> None:
    for name in ("stdin", "stdout", "stderr"):
        # A closed one would be taken by the next file that is opened.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
