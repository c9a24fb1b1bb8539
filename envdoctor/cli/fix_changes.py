"""`fix --apply`, `--patch` and `--undo`: shows, asks, changes, and checks again."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from envdoctor import catalogue
from envdoctor.cli import options
from envdoctor.cli.output import emit, require_writable_output, show
from envdoctor.cli.progress import progress_display
from envdoctor.cli.trials import plans_for
from envdoctor.diagnosis import Request
from envdoctor.errors import UsageError, did_you_mean
from envdoctor.fixes.commands import CommandWriter
from envdoctor.fixes.projects import ProjectChange
from envdoctor.fixes.steps import PackageStep, VariableStep, variable_changes
from envdoctor.model.finding import Finding
from envdoctor.model.fix import InstallWithConda, Manual, Patch, Rename, Run, Step
from envdoctor.model.plan import Outcome, Plan
from envdoctor.model.report import Report
from envdoctor.pack import Pack
from envdoctor.render.lines import Line, Span, draw, width_of, wrapped
from envdoctor.render.outcome import diff_lines, outcome_document, outcome_lines, to_keep_lines
from envdoctor.render.plan import plan_lines
from envdoctor.repair.apply import Repairer, conda_packages_in
from envdoctor.repair.environment import Environment
from envdoctor.repair.installing import Runner
from envdoctor.repair.journal import Journal
from envdoctor.repair.undo import undo


def run(args: argparse.Namespace) -> int:
    if args.format not in ("text", "json"):
        raise UsageError(f"--format {args.format} prints a plan; with --apply, --patch or --undo use text or json")
    if args.patch is not None:
        _patching_pack(args.patch)
    require_writable_output(args)
    outcome = Outcome()
    output = _Output(args, outcome)
    try:
        _Command(args, outcome, output).run()
    except Exception as error:
        if not outcome.changed or (os.environ.get("ENVDOCTOR_TRACEBACK") and not isinstance(error, UsageError)):
            raise
        # Left to itself, this could end as exit 2, which says that nothing was changed.
        outcome.problems.append(f"envdoctor could not finish: {error}")
        outcome.result = "failed"
        output.after_an_abrupt_end()
        return 3
    except BaseException:
        outcome.result = "interrupted"
        outcome.problems.append(_after_an_interruption(args, outcome))
        output.after_an_abrupt_end()
        raise
    try:
        output.emit()
    except UsageError as error:
        if not outcome.changed:
            raise
        outcome.problems.append(f"the environment was changed, but envdoctor {error}")
        _to_stderr(outcome_lines(outcome, width_of(sys.stderr)))
        return 3
    return outcome.exit_code


def _patching_pack(patch: str) -> Pack:
    packs = {pack.patch: pack for pack in catalogue.packs().values() if pack.patch}
    if patch not in packs:
        hint = did_you_mean(patch, list(packs)) or f"; the only one is {', '.join(packs)}"
        raise UsageError(f"no patch is named {patch!r}{hint}")
    return packs[patch]


def _after_an_interruption(args: argparse.Namespace, outcome: Outcome) -> str:
    if not outcome.changed:
        return "interrupted, with nothing changed"
    if args.undo:
        return "interrupted after these changes; run the undo again to finish it"
    return "interrupted after these changes; undo them, or run the same command again to go on"


@dataclass
class _Output:
    args: argparse.Namespace
    outcome: Outcome
    diff: list[str] = field(default_factory=list)

    def tell(self, lines: Iterable[Line]) -> None:
        if self.args.format == "text":
            show(lines)
        else:
            _to_stderr(lines)

    def say(self, text: str) -> None:
        self.tell([[Span(text, "dim")]])

    def warn(self, text: str) -> None:
        self.tell(wrapped([Span("warning: ", "bold yellow")], text, width_of(sys.stdout)))

    def show_diff(self, diff: list[str]) -> None:
        self.diff = diff
        self.tell(diff_lines(diff))

    def emit(self) -> None:
        emit(self.args, self.outcome, outcome_lines, json=partial(outcome_document, diff=self.diff))

    def after_an_abrupt_end(self) -> None:
        """Nothing here may hide the reason for the end: the terminal, for one, may be gone."""
        _to_stderr(outcome_lines(self.outcome, width_of(sys.stderr)))
        if self.args.format == "json" or self.args.output not in (None, "-"):
            with contextlib.suppress(UsageError):
                self.emit()


def _to_stderr(lines: Iterable[Line]) -> None:
    with contextlib.suppress(OSError):
        draw(lines, sys.stderr)
        sys.stderr.flush()


class _Command:
    """Fills the outcome as it goes, so that it is true however the command ends."""

    def __init__(self, args: argparse.Namespace, outcome: Outcome, output: _Output) -> None:
        self._args, self._outcome, self._output = args, outcome, output
        self._doctor = options.doctor_from(args)
        self._request = options.request_from(args, self._doctor.matrix)
        # Only a plan needs the smoke tests.
        first = replace(self._request, depth="quick") if args.undo or args.patch else self._request
        self._report = self._judge(first)
        self._writer = self._doctor.advisor(self._report, self._request).writer
        self._environment = Environment(self._writer.installer.python, self._request.host)
        self._runner = Runner(self._environment, self._writer.installer, output.say, self._writer.shell.command)

    def run(self) -> None:
        try:
            if self._args.undo:
                undo(self._runner, self._outcome)
            elif self._args.patch:
                self._patch()
            else:
                self._apply()
        except BaseException:
            with contextlib.suppress(UsageError):
                self._offer_undo()
            raise
        if (self._args.apply or self._args.undo) and self._outcome.result != "declined":
            self._offer_undo()

    def _offer_undo(self) -> None:
        outcome, entries = self._outcome, Journal(self._environment).entries
        changed_nothing = self._args.apply and not outcome.changed
        # The undo that is offered after an --apply must not be that of another, finished repair.
        if not entries or (changed_nothing and entries[-1].finished):
            return
        outcome.undo = self._writer.fix_command("--undo")
        if outcome.result == "undone":
            outcome.notes.append(f"earlier repairs that are still in place: {len(entries)}")
        elif changed_nothing:
            outcome.notes.append("an earlier repair was cut short and may be half made: undo it, then apply it again")

    def _patch(self) -> None:
        steps, repairer = [Patch(self._args.patch)], self._repairer(self._request)
        repairer.preview(steps)
        if not self._output.diff:
            self._outcome.notes.append("this Triton's ptx_get_version is right already, so it is left alone")
        elif not self._args.apply:
            self._outcome.notes.append(f"nothing was changed; to patch it: {self._writer.write(steps)[0]}")
            self._outcome.check = self._advised(self._report)
        else:
            self._outcome.check = self._advised(self._carry_out(steps, repairer))

    def _apply(self) -> None:
        (plan, *_), failing_command = plans_for(self._args, self._doctor, self._request, self._report)
        outcome, writer = self._outcome, self._writer
        self._refuse_pixis_conda_packages(plan)
        change = writer.project_change(plan.steps)
        self._show_as_applied(plan, change, failing_command)
        variables = variable_changes(plan.steps)
        later = self._request.with_variables(variables)
        repairer = self._repairer(later)
        for warning in repairer.preview(plan.steps):
            self._output.warn(warning)
        check = self._advised(self._carry_out(plan.steps, repairer))
        # No check runs the command, so it counts as failing unless its cure was applied.
        left = {finding.title: finding for finding in plan.left}
        uncured = [each for each in failing_command if each.title in left or outcome.result != "applied"]
        findings = (*uncured, *check.findings)
        if self._args.trial or self._args.until:
            # The plan's own say what the search found, where the check's would advise a search.
            findings = tuple(left.get(finding.title, finding) for finding in findings)
        outcome.check = replace(check, findings=findings)
        if outcome.result != "declined":
            outcome.for_you = _left_to_the_user(plan, writer)
            if variables:
                check = self._judge(later)
                outcome.check_with_variables = replace(check, findings=(*uncured, *check.findings))
        if change and outcome.changed:
            outcome.notes.append(change.sync_warning)
            outcome.to_keep = list(writer.manager_commands(change))

    def _refuse_pixis_conda_packages(self, plan: Plan) -> None:
        """pixi changes them only together with the project's files, which no undo could put back."""
        is_pixi = self._writer.project is not None and self._writer.project.manager == "pixi"
        if is_pixi and (names := conda_packages_in(plan.steps, self._writer.installer.conda)):
            self._show(plan)
            raise UsageError(
                f"--apply cannot change pixi's conda packages ({', '.join(names)}), so nothing was changed; "
                "follow the plan above yourself"
            )

    def _show_as_applied(self, plan: Plan, change: ProjectChange | None, failing_command: Sequence[Finding]) -> None:
        """With the installer's commands, since a manager's would edit the project's files.

        The findings that it leaves are only named, because the check at the end has them in full.
        """
        found = {finding.title for finding in (*failing_command, *self._report.findings)}
        if plan.left and not plan.steps:
            self._outcome.notes += ["nothing that envdoctor can change would help", *plan.notes]
            return
        ids = ", ".join(dict.fromkeys(finding.id for finding in plan.left))
        notes = (*plan.notes, f"This plan does not cure {ids}.") if ids else plan.notes
        uncovered = tuple(finding for finding in plan.left if finding.title not in found)
        commands = replace(self._writer, project=None).write(plan.steps)
        self._show(replace(plan, commands=commands, notes=notes, left=uncovered))
        # Where the manager has no commands, the plan's own note has this warning.
        if change and change.has_commands:
            self._output.warn(change.sync_warning)
            self._output.tell([*to_keep_lines(self._writer.manager_commands(change), width_of(sys.stdout)), []])

    def _show(self, plan: Plan) -> None:
        self._output.tell([*plan_lines(self._report, [plan], width_of(sys.stdout)), []])

    def _carry_out(self, steps: Sequence[Step], repairer: Repairer) -> Report:
        """Returns the report afterwards."""
        changes = [step for step in steps if isinstance(step, PackageStep | Rename | Patch)]
        if changes:
            self._environment.require_changeable()
        if steps and not self._args.yes and not (sys.stdin and sys.stdin.isatty()):
            raise UsageError("there is no terminal to ask on, so nothing was changed; pass --yes to apply")
        if not changes:
            return self._report
        if not (self._args.yes or _agrees()):
            self._outcome.result = "declined"
            self._outcome.notes.append("nothing was changed")
            return self._report
        repairer.apply(changes)
        return self._judge(self._request)

    def _repairer(self, request: Request) -> Repairer:
        def patcher(patch: str) -> Any:
            return _patching_pack(patch).part("patch").PATCHER(request, self._doctor.matrix)

        return Repairer(self._runner, self._outcome, patcher, self._output.show_diff)

    def _judge(self, request: Request) -> Report:
        with progress_display(wanted=request.depth != "quick") as progress:
            return self._doctor.judge(self._doctor.examine(request, progress))

    def _advised(self, report: Report) -> Report:
        return self._doctor.advisor(report, self._request).report()


def _left_to_the_user(plan: Plan, writer: CommandWriter) -> list[str]:
    planned = writer.write([step for step in plan.steps if isinstance(step, VariableStep | Run)])
    fixes = (finding.fixes[0] for finding in plan.left if finding.fixes)
    theirs = (fix for fix in fixes if any(isinstance(step, Manual | InstallWithConda | Run) for step in fix.steps))
    return [*planned, *(command for commands in dict.fromkeys(fix.commands for fix in theirs) for command in commands)]


def _agrees() -> bool:
    print("Apply this? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
