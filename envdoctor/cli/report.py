"""A report to attach to an issue: the diagnosis and its facts, with private names taken out."""

import argparse
from dataclasses import replace
from functools import partial

from envdoctor.cli import options
from envdoctor.cli.output import REPORT_FORMATS, add_output_options, emit, emit_report
from envdoctor.cli.progress import progress_display, say
from envdoctor.diagnosis import Doctor
from envdoctor.errors import UsageError, did_you_mean
from envdoctor.gate import gate_report, without_advice
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.versions import canonical_name
from envdoctor.probes.background import describe_background
from envdoctor.redaction.redactor import Redactor
from envdoctor.redaction.snapshots import redact, redact_findings
from envdoctor.render.lines import Span
from envdoctor.render.markdown_text import fenced
from envdoctor.render.short import short_report

EXAMPLES = """\
  envdoctor report --short
  envdoctor report > report.md
  envdoctor report --python .venv --format json -o report.json
  envdoctor report --include my-package
  envdoctor report --no-redact"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--short", action="store_true", help="one screen, to copy from the terminal")
    options.add_repeatable(parser, "--include", "NAME", "do not mask this distribution")
    parser.add_argument("--no-redact", action="store_true", help="keep user and host names, paths and all packages")
    parser.add_argument("-v", "--verbose", action="store_true", help="also show the notes that need nothing done")
    options.add_environment_options(parser)
    options.add_target_options(parser)
    options.add_policy_options(parser)
    add_output_options(parser, tuple(dict.fromkeys(("markdown", *REPORT_FORMATS))))


def run(args: argparse.Namespace) -> int:
    if args.short and args.format not in ("markdown", "text"):
        raise UsageError(f"--short is written as markdown or text, not as {args.format}")
    doctor = options.doctor_from(args)
    request = options.request_from(args, doctor.matrix)
    include = (*args.include, *options.configuration_from(args).include)
    with progress_display(wanted=not args.quick) as progress:
        snapshot = doctor.examine(request, progress)
        _mention_absent(args.include, snapshot)
        snapshot = replace(snapshot, background=describe_background(request.host, snapshot, request.timeout))
        if args.no_redact:
            report = options.report_from(args, doctor, snapshot, request)
        else:
            doctor, report = _redacted(args, doctor, snapshot, Redactor(request.host.environ, include))
        short = short_report(report, partial(without_advice, doctor), include) if args.short else None
    if short is None:
        return emit_report(args, report)
    emit(args, short, lambda lines, _width: ([Span(line)] for line in lines), markdown=lambda _: fenced(short) + "\n")
    return report.exit_code


def _mention_absent(names: list[str], snapshot: Snapshot) -> None:
    """No error: it may be the very package that is missing."""
    installed = [each.name for each in snapshot.distributions]
    for name in names:
        if canonical_name(name) not in installed:
            say(f"--include {name}: no such distribution is installed{did_you_mean(canonical_name(name), installed)}")


def _redacted(
    args: argparse.Namespace, doctor: Doctor, snapshot: Snapshot, redactor: Redactor
) -> tuple[Doctor, Report]:
    """Judged from redacted facts alone, so that no finding can say more than they do."""
    beside = (doctor.policy, options.targets_from(args, doctor.matrix), doctor.registry.crashes)
    snapshot, (policy, targets, _) = redact(snapshot, beside, redactor)
    doctor = replace(doctor, policy=policy)
    return doctor, redact_findings(gate_report(doctor, snapshot, targets), redactor)
