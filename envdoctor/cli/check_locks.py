"""Run `check --lock` on each file. It is the gate for hooks and CI, so it refuses to run without a target."""

import argparse

from envdoctor.cli import options
from envdoctor.cli.locks import lock_report
from envdoctor.cli.output import emit_report, show
from envdoctor.cli.progress import say
from envdoctor.errors import UsageError
from envdoctor.probes.host import DEFAULT_TIMEOUT

EXAMPLES = """\
  envdoctor check-locks uv.lock serving/requirements.txt --target-gpu V100 --target-driver 535
  envdoctor check-locks uv.lock --extra cu126 --format github"""
_WORST_LAST = (0, 3, 2, 1)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="a lock or requirements file")
    parser.add_argument("-v", "--verbose", action="store_true", help="also list each check that lacked its facts")
    parser.add_argument("--format", choices=("text", "github"), default="text", help="default: text")
    options.add_destination_options(parser.add_argument_group("the files' entries"))
    options.add_target_options(parser)
    options.add_policy_options(parser)
    parser.set_defaults(output=None, python=None, timeout=DEFAULT_TIMEOUT)


def run(args: argparse.Namespace) -> int:
    doctor = options.doctor_from(args)
    if not options.targets_from(args, doctor.matrix):
        raise UsageError("there is no target: give --target-gpu and --target-driver, or [tool.envdoctor.targets]")
    codes: list[int] = []
    for path in args.files:
        if codes:
            show([[]])
        try:
            codes.append(emit_report(args, lock_report(args, doctor, path)))
        except UsageError as error:
            say(f"error: {error}")
            codes.append(2)
    return max(codes, key=_WORST_LAST.index)
