"""Where does each op of a model run? FUNCTION returns a module and a tuple of example inputs, and is really run."""

import argparse
import math

from envdoctor.cli.options import add_timeout_option, option_type
from envdoctor.cli.output import add_output_options, emit, save
from envdoctor.cli.progress import progress_display
from envdoctor.portability.ops.graph import check_drawable, ops_dot, picture
from envdoctor.portability.ops.study import BACKENDS, study
from envdoctor.probes.host import Host
from envdoctor.probes.interpreter import choose_interpreter
from envdoctor.render.ops import ops_document, ops_lines

EXAMPLES = """\
  envdoctor ops model.py:build --backend xla --fail-on fallback
  envdoctor ops model.py:build --backend tensorrt --graph segments.svg"""
_share = option_type(float, lambda share: 0 <= share < math.inf, "a number of 0 or more")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="FILE.py:FUNCTION")
    parser.add_argument("--backend", required=True, choices=BACKENDS)
    parser.add_argument("--python", metavar="P", help="the interpreter, or environment folder, to run it in")
    parser.add_argument("--graph", metavar="FILE", help="draw the segments: .dot, or .svg through Graphviz")
    parser.add_argument(
        "--fail-on", choices=("fallback",), help="exit 1 if an op leaves the device, and 3 if that cannot be known"
    )
    parser.add_argument(
        "--compiler", metavar="NAME", help="torch.compile's backend, such as inductor; `none` skips the compiled path"
    )
    parser.add_argument(
        "--tolerance", metavar="T", type=_share, help="allowed difference from the CPU, as a share of the largest value"
    )
    add_timeout_option(parser, "in all")
    add_output_options(parser, ("text", "json"))


def run(args: argparse.Namespace) -> int:
    host = Host(timeout=args.timeout)
    if args.graph is not None:
        check_drawable(host, args.graph)
    python = choose_interpreter(host, args.python).executable
    with progress_display() as progress:
        progress("the model's ops", False)
        report = study(host, python, args.model, args.backend, args.compiler, args.tolerance)
    emit(args, report, ops_lines, json=ops_document)
    if args.graph is not None:
        save(args.graph, picture(host, args.graph, ops_dot(report)))
    return report.exit_code(gated=args.fail_on is not None)
