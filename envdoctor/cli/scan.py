"""Find what ties source code to CUDA. The code is read, and never imported or run."""

import argparse

from envdoctor.cli.output import add_output_options, emit
from envdoctor.errors import UsageError, did_you_mean
from envdoctor.portability.scan.render import scan_document, scan_lines, scan_log
from envdoctor.portability.scan.rules import table
from envdoctor.portability.scan.scanner import scan

EXAMPLES = """\
  envdoctor scan . --backend neuron
  envdoctor scan src train.ipynb --backend xla --fail-on warning
  envdoctor scan . --backend rocm --format github"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files or folders")
    parser.add_argument("--backend", required=True, choices=list(table().backends), help="where the code is to run")
    group = parser.add_argument_group("policy")
    group.add_argument("--ignore", metavar="ID", action="append", default=[], help="a finding id; repeatable")
    group.add_argument("--fail-on", choices=("error", "warning"), help="what gives exit 1 (default: error)")
    add_output_options(parser, ("text", "json", "github"))


def run(args: argparse.Namespace) -> int:
    for ignored in args.ignore:
        if ignored not in table().ids:
            raise UsageError(f"--ignore {ignored}: no rule of scan has this id{did_you_mean(ignored, table().ids)}")
    result = scan(args.paths, args.backend, args.ignore)
    emit(args, result, scan_lines, json=scan_document, github=scan_log)
    if result.unparsed and not result.files:
        raise UsageError("none of the files could be scanned")
    return int(result.status in ("error", args.fail_on))
