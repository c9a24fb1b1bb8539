"""Diagnose pasted text or a saved report, or describe a finding id."""

import argparse
import os
import re
from dataclasses import replace
from functools import partial

from envdoctor.cli import options
from envdoctor.cli.output import REPORT_FORMATS, add_output_options, emit, emit_report
from envdoctor.cli.progress import announce_wait, progress_display
from envdoctor.diagnosis import Doctor, Request
from envdoctor.errors import UsageError, did_you_mean
from envdoctor.gate import gate_report
from envdoctor.model.paste import REQUIREMENTS
from envdoctor.model.report import Policy, Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.pasted import read_beside, read_source
from envdoctor.portability.scan.rules import scan_checks
from envdoctor.probes.host import Host
from envdoctor.render.catalogue import catalogue_document, description_lines, description_markdown
from envdoctor.render.reply import reply_document, reply_lines, reply_markdown

EXAMPLES = """\
  envdoctor explain issue.txt --format markdown
  python train.py 2>&1 | envdoctor explain -
  envdoctor explain train.log --python .venv
  envdoctor explain requirements.txt --target-gpu "RTX 5090" --target-driver 570
  envdoctor explain triton-ptx-version"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FILE|-|ID", help="a file of text, - for standard input, or a finding id")
    parser.add_argument("-v", "--verbose", action="store_true", help="also list each check that lacked its facts")
    group = parser.add_argument_group("environment")
    group.add_argument("--python", metavar="P", help="examine this interpreter too, as the one that gave the output")
    options.add_timeout_option(group)
    options.add_target_options(parser)
    options.add_policy_options(parser)
    add_output_options(parser, REPORT_FORMATS)


def run(args: argparse.Namespace) -> int:
    doctor = options.doctor_from(args)
    is_a_file = os.path.lexists(args.source) and not os.path.isdir(args.source)
    if re.fullmatch(r"\w[\w-]*", args.source) and not is_a_file:
        return _describe(args, doctor)
    report = _of_the_text(args, doctor) if args.python is None else _with_its_environment(args, doctor)
    if args.format in ("junit", "github"):
        return emit_report(args, report)
    emit(args, report, partial(reply_lines, verbose=args.verbose), json=reply_document, markdown=reply_markdown)
    return report.exit_code


def _of_the_text(args: argparse.Namespace, doctor: Doctor) -> Report:
    snapshot, stored = read_source(args.source, doctor.matrix, lambda: options.targets_from(args, doctor.matrix))
    if stored and not args.config:
        doctor = replace(doctor, policy=_under_flags(stored, args, doctor.policy))
    return _report(args, doctor, snapshot)


def _with_its_environment(args: argparse.Namespace, doctor: Doctor) -> Report:
    """The environment is examined as by `check`. Nothing is imported because the text names it."""
    request = Request(args.python, timeout=args.timeout, host=Host(on_slow=announce_wait))

    def examine() -> Snapshot:
        with progress_display(wanted=True) as progress:
            return doctor.examine(request, progress)

    return _report(args, doctor, read_beside(examine, args.source, doctor.matrix), request)


def _describe(args: argparse.Namespace, doctor: Doctor) -> int:
    checks = [check for check in doctor.registry.all_checks if check.id == args.source] or scan_checks(args.source)
    if not checks and os.path.isdir(args.source):
        raise UsageError(f"{args.source} is a folder: name a file in it")
    if not checks:
        nearest = did_you_mean(args.source, doctor.registry.ids) or "; `envdoctor checks` lists the ids"
        raise UsageError(f"{args.source} is neither a file nor a finding id{nearest}")
    if args.format in ("junit", "github"):
        raise UsageError(f"a finding id is described as text, json or markdown, not as {args.format}")
    emit(args, checks, description_lines, json=catalogue_document, markdown=description_markdown)
    return 0


def _under_flags(stored: Policy, args: argparse.Namespace, flagged: Policy) -> Policy:
    ignores = {ignore.id: ignore for ignore in (*flagged.ignore, *stored.ignore)}
    wanted = {*args.ignore, *(ignore.id for ignore in stored.ignore)}
    return Policy(
        require=flagged.require if args.require else stored.require,
        ignore=tuple(ignore for ignore in ignores.values() if ignore.id in wanted),
        fail_on=args.fail_on or stored.fail_on,
    )


def _report(args: argparse.Namespace, doctor: Doctor, snapshot: Snapshot, request: Request | None = None) -> Report:
    """Someone else's log is about their machine, so the targets of a pyproject.toml that lies here do not apply."""
    asked = args.target or args.target_gpu or args.target_driver or args.target_from or args.config
    if asked or (snapshot.paste and REQUIREMENTS in snapshot.paste.sources):
        return options.report_from(args, doctor, snapshot, request)
    return gate_report(doctor, snapshot, (), request, options.configuration_from(args).path if snapshot.paste else None)
