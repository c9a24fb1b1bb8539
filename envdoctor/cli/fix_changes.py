"""`fix --apply`, `--patch` and `--undo`: shows, asks, changes, and checks again."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from envdoctor.cli import options
from envdoctor.cli.output import emit, require_writable_output, show
from envdoctor.cli.progress import progress_display
from envdoctor.cli.trials import plans_for
from envdoctor.diagnosis import Request
from envdoctor.errors import UsageError
from envdoctor.fixes.commands import CommandWriter
from envdoctor.fixes.projects.change import ProjectChange
from envdoctor.model.fix import InstallWithConda, Manual, Patch, Run, SetVariable, Step, UnsetVariable
from envdoctor.model.plan import Outcome, Plan
from envdoctor.model.report import Report
from envdoctor.render.lines import Line, Span, draw, width_of, wrapped
from envdoctor.render.outcome import diff_lines, outcome_document, outcome_lines, to_keep_lines
from envdoctor.render.plan import plan_lines
from envdoctor.repair.apply import Repairer, changes_in, conda_packages_in
from envdoctor.repair.environment import Environment
from envdoctor.repair.installing import Runner
from envdoctor.repair.journal import Journal
from envdoctor.repair.patches import patcher_of, patching_pack
from envdoctor.repair.undo import undo


def run(args: argparse.Namespace) -> int:
    if args.format not in ("text", "json"):
        raise UsageError(f"--format {args.format} prints a plan; with --apply, --patch or --undo use text or json")
    if args.patch is not None:
        patching_pack(args.patch)
    require_writable_output(args)
    outcome, command = Outcome(), None
    try:
        command = _Command(args, outcome)
        command.run()
    except Exception as error:
        if not outcome.changed or (os.environ.get("ENVDOCTOR_TRACEBACK") and not isinstance(error, UsageError)):
            raise
        # Left to itself, this could end as exit 2, which says that nothing was changed.
        outcome.problems.append(f"envdoctor could not finish: {error}")
        outcome.result = "failed"
        _report_abrupt_end(args, outcome, command)
        return 3
    except BaseException:
        outcome.result = "interrupted"
        outcome.problems.append(_after_an_interruption(args, outcome))
        _report_abrupt_end(args, outcome, command)
        raise
    try:
        _emit(args, outcome, command)
    except UsageError as error:
        if not outcome.changed:
            raise
        outcome.problems.append(f"the environment was changed, but envdoctor {error}")
        _to_stderr(outcome_lines(outcome, width_of(sys.stderr)))
        return 3
    return outcome.exit_code


def _after_an_interruption(args: argparse.Namespace, outcome: Outcome) -> str:
    if not outcome.changed:
        return "interrupted, with nothing changed"
    if args.undo:
        return "interrupted after these changes; run the undo again to finish it"
    return "interrupted after these changes; undo them, or run the same command again to go on"


def _report_abrupt_end(args: argparse.Namespace, outcome: Outcome, command: "_Command | None") -> None:
    """Nothing here may hide the reason for the end: the terminal, for one, may be gone."""
    if command:
        with contextlib.suppress(UsageError):
            command.offer_undo()
    _to_stderr(outcome_lines(outcome, width_of(sys.stderr)))
    if args.format == "json" or args.output not in (None, "-"):
        with contextlib.suppress(UsageError):
            _emit(args, outcome, command)


def _emit(args: argparse.Namespace, outcome: Outcome, command: "_Command | None") -> None:
    diff = command.diff if command else []
    emit(args, partial(outcome_lines, outcome), json=lambda: outcome_document(outcome, diff))


def _to_stderr(lines: Iterable[Line]) -> None:
    with contextlib.suppress(OSError):
        draw(lines, sys.stderr)
        sys.stderr.flush()


class _Command:
    """Fills the outcome as it goes, so that it is true however the command ends."""

    def __init__(self, args: argparse.Namespace, outcome: Outcome) -> None:
        self._args, self._outcome = args, outcome
        self._doctor = options.doctor_from(args)
        self._request = options.request_from(args, self._doctor.matrix)
        # Only a plan needs the smoke tests.
        first = replace(self._request, depth="quick") if args.undo or args.patch else self._request
        self._report = self._judge(first)
        self._advisor = self._doctor.advisor(self._report, self._request)
        writer = self._advisor.writer
        self._environment = Environment(writer.installer.python, self._request.host)
        self._runner = Runner(self._environment, writer.installer, self._say, writer.shell.command)
        self.diff: list[str] = []

    def run(self) -> None:
        if self._args.undo:
            undo(self._environment, self._runner, self._outcome)
        elif self._args.patch:
            self._patch()
        else:
            self._apply()
        if (self._args.apply or self._args.undo) and self._outcome.result != "declined":
            self.offer_undo()

    def offer_undo(self) -> None:
        outcome, entries = self._outcome, Journal(self._environment).entries
        if not entries:
            return
        # The undo that is offered after an --apply must not be that of another, finished repair.
        if self._args.apply and not outcome.changed and entries[-1].finished:
            return
        writer = self._advisor.writer
        outcome.undo = writer.shell.command(
            [*writer.program, "fix", "--undo", "--python", self._environment.executable]
        )
        if outcome.result == "undone":
            outcome.notes.append(f"earlier repairs that are still in place: {len(entries)}")
        elif self._args.apply and not outcome.changed:
            outcome.notes.append("an earlier repair was cut short and may be half made: undo it, then apply it again")

    def _patch(self) -> None:
        steps, repairer = [Patch(self._args.patch)], self._repairer(self._request)
        repairer.preview(steps)
        if not repairer.has_patch_to_make:
            self._outcome.notes.append("this Triton's ptx_get_version is right already, so it is left alone")
        elif not self._args.apply:
            self._outcome.notes.append(f"nothing was changed; to patch it: {self._advisor.writer.write(steps)[0]}")
            self._outcome.check = self._advisor.report()
        else:
            self._carry_out(steps, repairer)

    def _apply(self) -> None:
        self._report, (plan, *_) = plans_for(self._args, self._doctor, self._request, self._report)
        outcome, writer = self._outcome, self._advisor.writer
        self._refuse_pixis_conda_packages(plan)
        change = writer.project_change(plan.steps)
        self._show_as_applied(plan, change)
        variables = [step for step in plan.steps if isinstance(step, SetVariable | UnsetVariable)]
        values = {step.name: step.value if isinstance(step, SetVariable) else None for step in variables}
        later = self._request.with_variables(values)
        repairer = self._repairer(later)
        self._tell([Span("warning: ", "bold yellow"), Span(text)] for text in repairer.preview(plan.steps))
        self._carry_out(plan.steps, repairer)
        if outcome.result != "declined":
            outcome.for_you = _left_to_the_user(plan, writer)
            outcome.check_with_variables = self._judge(later) if variables else None
        if change and outcome.changed:
            outcome.notes.append(change.sync_warning)
            outcome.to_keep = list(writer.manager_commands(change))

    def _refuse_pixis_conda_packages(self, plan: Plan) -> None:
        """pixi changes them only together with the project's files, which no undo could put back."""
        writer = self._advisor.writer
        is_pixi = writer.project is not None and writer.project.manager == "pixi"
        if is_pixi and (names := conda_packages_in(plan.steps, writer.installer.conda)):
            self._show(plan)
            raise UsageError(
                f"--apply cannot change pixi's conda packages ({', '.join(names)}), so nothing was changed; "
                "follow the plan above yourself"
            )

    def _show_as_applied(self, plan: Plan, change: ProjectChange | None) -> None:
        """With the installer's commands: a manager's would edit the project's files."""
        writer, width = self._advisor.writer, width_of(sys.stdout)
        self._show(replace(plan, commands=replace(writer, project=None).write(plan.steps)))
        # Where the manager has no commands, the plan's own note has this warning.
        if change and change.has_commands:
            self._tell(wrapped([Span("warning: ", "bold yellow")], change.sync_warning, width))
            self._tell([*to_keep_lines(writer.manager_commands(change), width), []])

    def _show(self, plan: Plan) -> None:
        self._tell([*plan_lines(self._report, [plan], width_of(sys.stdout)), []])

    def _carry_out(self, steps: Sequence[Step], repairer: Repairer) -> None:
        outcome, changes = self._outcome, changes_in(steps)
        if changes:
            self._environment.require_changeable()
        if steps and not self._args.yes and not (sys.stdin and sys.stdin.isatty()):
            raise UsageError("there is no terminal to ask on, so nothing was changed; pass --yes to apply")
        if not changes:
            outcome.check = self._doctor.advisor(self._report, self._request).report()
        elif self._args.yes or _agrees():
            repairer.apply(changes, outcome)
            outcome.check = self._doctor.advisor(self._judge(self._request), self._request).report()
        else:
            outcome.result, outcome.check = "declined", self._advisor.report()
            outcome.notes.append("nothing was changed")

    def _repairer(self, request: Request) -> Repairer:
        return Repairer(
            self._environment, self._runner, partial(patcher_of, request, self._doctor.matrix), self._show_diff
        )

    def _judge(self, request: Request) -> Report:
        with progress_display(wanted=request.depth != "quick") as progress:
            return self._doctor.judge(self._doctor.examine(request, progress))

    def _show_diff(self, diff: list[str]) -> None:
        self.diff = diff
        self._tell(diff_lines(diff))

    def _say(self, text: str) -> None:
        self._tell([[Span(text, "dim")]])

    def _tell(self, lines: Iterable[Line]) -> None:
        if self._args.format == "text":
            show(lines)
        else:
            _to_stderr(lines)


def _left_to_the_user(plan: Plan, writer: CommandWriter) -> list[str]:
    planned = writer.write([step for step in plan.steps if isinstance(step, SetVariable | UnsetVariable | Run)])
    fixes = (finding.fixes[0] for finding in plan.left if finding.fixes)
    theirs = (fix for fix in fixes if any(isinstance(step, Manual | InstallWithConda | Run) for step in fix.steps))
    return [*planned, *(command for commands in dict.fromkeys(fix.commands for fix in theirs) for command in commands)]


def _agrees() -> bool:
    print("Apply this? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
