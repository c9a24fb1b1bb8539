"""A report to attach to an issue: the diagnosis and its facts, with private names taken out."""

import argparse
from dataclasses import replace

from envdoctor.cli import options
from envdoctor.cli.output import REPORT_FORMATS, add_output_options, emit_report
from envdoctor.cli.progress import progress_display
from envdoctor.diagnosis import Doctor
from envdoctor.gate import gate_report
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.probes.background import describe_background
from envdoctor.redaction.redactor import Redactor
from envdoctor.redaction.snapshots import redact, redact_findings

EXAMPLES = """\
  envdoctor report > report.md
  envdoctor report --python .venv --format json -o report.json
  envdoctor report --no-redact"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-redact", action="store_true", help="keep user and host names, paths and all packages")
    parser.add_argument("-v", "--verbose", action="store_true", help="also show the notes that need nothing done")
    options.add_environment_options(parser)
    options.add_target_options(parser)
    options.add_policy_options(parser)
    add_output_options(parser, tuple(dict.fromkeys(("markdown", *REPORT_FORMATS))))


def run(args: argparse.Namespace) -> int:
    doctor = options.doctor_from(args)
    request = options.request_from(args, doctor.matrix)
    with progress_display(wanted=not args.quick) as progress:
        snapshot = doctor.examine(request, progress)
        snapshot = replace(snapshot, background=describe_background(request.host, snapshot, request.timeout))
        if args.no_redact:
            report = options.report_from(args, doctor, snapshot, request)
        else:
            report = _redacted_report(args, doctor, snapshot, Redactor(request.host.environ))
    return emit_report(args, report)


def _redacted_report(args: argparse.Namespace, doctor: Doctor, snapshot: Snapshot, redactor: Redactor) -> Report:
    """Judged from redacted facts alone, so that no finding can say more than they do."""
    beside = (doctor.policy, options.targets_from(args, doctor.matrix), doctor.registry.crashes)
    snapshot, (policy, targets, crashes) = redact(snapshot, beside, redactor)
    doctor = replace(doctor, policy=policy, registry=replace(doctor.registry, crashes=crashes))
    return redact_findings(gate_report(doctor, snapshot, targets), redactor)
