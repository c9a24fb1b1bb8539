"""Diagnose a PyTorch environment: name each cause, and give a pinned fix."""

import argparse

from envdoctor.cli import options
from envdoctor.cli.output import REPORT_FORMATS, add_output_options, emit_report
from envdoctor.cli.progress import progress_display

EXAMPLES = """\
  envdoctor check
  envdoctor check --python .venv --quick
  envdoctor check --source train.py --import vllm
  envdoctor check --target-gpu "RTX 5090" --target-driver 570 --require device
  envdoctor check --target-from nvidia-smi.txt --require compile --format github
  envdoctor check --lock uv.lock --target-gpu V100 --target-driver 535
  envdoctor check --format json -o report.json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="also show the notes, and each test's output")
    options.add_environment_options(parser)
    options.add_lock_options(parser)
    options.add_target_options(parser)
    options.add_policy_options(parser)
    add_output_options(parser, REPORT_FORMATS)


def run(args: argparse.Namespace) -> int:
    doctor = options.doctor_from(args)
    if options.wants_lock(args):
        from envdoctor.cli.locks import lock_report

        return emit_report(args, lock_report(args, doctor, args.lock))
    request = options.request_from(args, doctor.matrix)
    with progress_display(wanted=not args.quick) as progress:
        report = options.report_from(args, doctor, doctor.examine(request, progress), request)
    return emit_report(args, report)
