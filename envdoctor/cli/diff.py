"""It works there, why not here? What differs between two reports, or two pastes such as collect_env's output.

Three or more, a folder or --expect give the nodes grouped by environment, and an exit code that follows the policy.
"""

import argparse
import os

from envdoctor.cli import options
from envdoctor.cli.output import add_output_options, emit
from envdoctor.cluster.environments import read_side, report_on_files
from envdoctor.comparison.differences import compare
from envdoctor.diagnosis import Doctor
from envdoctor.errors import UsageError
from envdoctor.model.report import Report
from envdoctor.render.cluster import cluster_document, cluster_lines, cluster_markdown
from envdoctor.render.comparison import comparison_document, comparison_lines, comparison_markdown

EXAMPLES = """\
  envdoctor diff works.json fails.json
  envdoctor report | envdoctor diff issue.md -
  envdoctor diff reports/ --expect 64"""
_count = options.option_type(int, lambda count: count > 0, "a whole number above 0")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reports", metavar="REPORT", nargs="+", help="a file, a folder of them, or - for stdin")
    parser.add_argument("--expect", metavar="N", type=_count, help="the number of nodes; fewer reports are an error")
    options.add_policy_options(parser)
    add_output_options(parser, ("text", "json", "markdown"))


def run(args: argparse.Namespace) -> int:
    if args.reports.count("-") > 1:
        raise UsageError("only one of the reports can come from stdin")
    doctor = options.doctor_from(args)
    if len(args.reports) > 2 or args.expect or any(map(os.path.isdir, args.reports)):
        report = report_on_files(doctor, args.reports, args.expect)
        emit(args, report, cluster_lines, json=cluster_document, markdown=cluster_markdown)
        return report.exit_code
    if len(args.reports) == 1:
        raise UsageError(f"{args.reports[0]} is not a folder, so give a second report to compare it with")
    if args.require or args.ignore or args.fail_on:
        raise UsageError("two reports are only compared; for a verdict under a policy, add --expect 2")
    comparison = compare(args.reports, [_report(doctor, source) for source in args.reports])
    emit(args, comparison, comparison_lines, json=comparison_document, markdown=comparison_markdown)
    return 0


def _report(doctor: Doctor, source: str) -> Report:
    try:
        return doctor.report(read_side(source, doctor.matrix))
    except UsageError as error:
        raise UsageError(str(error) if source in str(error) else f"{source}: {error}") from error
