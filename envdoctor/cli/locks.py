"""The report and the plans for the file of `--lock`."""

import argparse
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from envdoctor.cli import options
from envdoctor.cli.progress import announce_wait
from envdoctor.cli.trials import kept
from envdoctor.diagnosis import Doctor, Request, markers_of, survey
from envdoctor.errors import UsageError
from envdoctor.fixes.commands import CommandWriter
from envdoctor.gate import gate_report
from envdoctor.lock_gate import LockChoice, deciding_choice
from envdoctor.locks.formats import parse_lock
from envdoctor.locks.lock import Lock
from envdoctor.model.fact import known
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.plan import Plan
from envdoctor.model.report import Report
from envdoctor.pasted.decoding import head_of, read_bytes
from envdoctor.probes.host import Host
from envdoctor.render.summary import tally

_LARGEST_LOCK = 64 << 20


def read_lock(path: str, variables: Mapping[str, str]) -> Lock:
    chunks, is_whole = head_of(read_bytes(path), _LARGEST_LOCK)
    if not is_whole:
        raise UsageError(f"{path} is larger than the {_LARGEST_LOCK >> 20} MB that a lock file may have")
    return parse_lock(b"".join(chunks), path, variables)


def lock_report(args: argparse.Namespace, doctor: Doctor, path: str) -> Report:
    choice = _choice(args, doctor, path)
    doctor = replace(doctor, writer=choice.writer)
    return gate_report(doctor, choice.snapshot, choice.targets, None, options.configuration_from(args).path)


def lock_plans(args: argparse.Namespace, doctor: Doctor) -> tuple[Report, Sequence[Plan], CommandWriter]:
    """What may fail is planned for as if it did. What could not be judged is noted, lest it seem to be sound."""
    choice = _choice(args, doctor, args.lock)
    report, writer = doctor.judge(replace(choice, doubt=None).snapshot), choice.writer
    best, *others = replace(doctor, writer=writer).advisor(report, keep=kept(args, report)).plans()
    if choice.report.status == "incomplete":
        best = replace(best, notes=(*best.notes, tally(choice.report)))
    return choice.report, [best, *others], writer


def _choice(args: argparse.Namespace, doctor: Doctor, path: str) -> LockChoice:
    lock = read_lock(path, os.environ)
    request = Request(args.python, "quick", args.timeout, host=Host(on_slow=announce_wait))
    targets, platform = options.targets_from(args, doctor.matrix), args.target_platform
    if not targets and not platform:
        here = survey(request, doctor.matrix)
        gpus = tuple(dict.fromkeys(Gpu(gpu.name, gpu.vendor, gpu.arch) for gpu in known(here.host_gpus) or ()))
        if gpus and (system := known(here.system)):
            targets, platform = (Target(gpus, known(here.driver)),), system.platform
    python = args.python_version or (markers_of(request)["python_version"] if args.python else None)
    choice = deciding_choice(lock, doctor, targets, platform, python, args.lock_options)
    if targets:
        return choice
    return replace(choice, remarks=(*choice.remarks, "No GPU was judged: name one with --target-gpu and its driver."))
