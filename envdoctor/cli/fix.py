"""Plan one repair for all findings. Nothing is changed without --apply or --undo."""

import argparse
from collections.abc import Sequence
from dataclasses import replace

from envdoctor.cli import options
from envdoctor.cli.output import add_output_options, emit
from envdoctor.cli.progress import progress_display
from envdoctor.cli.trials import add_trial_options, check_trial_options, plans_for
from envdoctor.fixes.commands import CommandWriter
from envdoctor.fixes.shells import Dockerfile, Posix, PowerShell
from envdoctor.model.plan import Plan
from envdoctor.model.report import Report
from envdoctor.probes import scratch
from envdoctor.render.plan import (
    constraints_file,
    dockerfile_lines,
    plan_document,
    plan_lines,
    powershell_script,
    sh_script,
)

EXAMPLES = """\
  envdoctor fix
  envdoctor fix --format sh -o fix.sh; . ./fix.sh
  envdoctor fix --trial --keep diffusers
  envdoctor fix --until "python train.py --steps 1"
  envdoctor fix --lock uv.lock --target-gpu V100
  envdoctor fix --apply
  envdoctor fix --apply --patch triton-ptx-version
  envdoctor fix --undo"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("changes")
    group.add_argument("--apply", action="store_true", help="make the changes, after asking, and check again")
    group.add_argument("-y", "--yes", action="store_true", help="do not ask")
    instead = group.add_mutually_exclusive_group()
    instead.add_argument("--patch", metavar="ID", help="only this patch: triton-ptx-version; alone, show its diff")
    instead.add_argument("--undo", action="store_true", help="take back the latest --apply")
    add_trial_options(parser)
    options.add_environment_options(parser)
    options.add_lock_options(parser)
    options.add_target_options(parser)
    options.add_policy_options(parser)
    add_output_options(parser, ("text", "json", "sh", "powershell", "dockerfile", "constraints"))


def run(args: argparse.Namespace) -> int:
    check_trial_options(args)
    if options.wants_lock(args):
        from envdoctor.cli.locks import lock_plans

        return _show(args, *lock_plans(args, options.doctor_from(args)))
    try:
        if args.apply or args.undo or args.patch is not None:
            from envdoctor.cli import fix_changes

            return fix_changes.run(args)
        return _plan(args)
    finally:
        # That can take a minute, so the user sees the answer first.
        with progress_display(wanted=bool(args.trial or args.until)) as progress:
            progress("removing the scratch copy", False)
            scratch.remove_all()


def _plan(args: argparse.Namespace) -> int:
    doctor = options.doctor_from(args)
    request = options.request_from(args, doctor.matrix)
    with progress_display(wanted=not args.quick) as progress:
        report = doctor.judge(doctor.examine(request, progress))
    plans, failing_command = plans_for(args, doctor, request, report)
    report = replace(report, findings=(*failing_command, *report.findings))
    return _show(args, report, plans, doctor.advisor(report, request).writer)


def _show(args: argparse.Namespace, report: Report, plans: Sequence[Plan], writer: CommandWriter) -> int:
    def commands_for(shell: Posix) -> tuple[str, ...]:
        return replace(writer, shell=shell, unattended=True).write(plans[0].steps)

    emit(
        args,
        plans[0],
        lambda _best, width: plan_lines(report, plans, width),
        json=lambda _best: plan_document(report, plans),
        constraints=constraints_file,
        sh=lambda best: sh_script(best, commands_for(Posix())),
        powershell=lambda best: powershell_script(best, commands_for(PowerShell())),
        dockerfile=lambda best: dockerfile_lines(best, commands_for(Dockerfile())),
    )
    return report.exit_code
