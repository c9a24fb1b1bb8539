"""The planner's solutions in words and commands: the fixes that `check` shows, and the plans that `fix` does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from envdoctor.fixes.commands import CommandWriter
from envdoctor.fixes.planner import FINDINGS_TRIED, Merged, Option, Planner, Solution
from envdoctor.fixes.projects import pyproject_lines
from envdoctor.fixes.steps import PackageStep, VariableStep, describe_cost, is_automatic, variable_changes
from envdoctor.fixes.torch_change import Collision
from envdoctor.model.finding import Finding
from envdoctor.model.fix import WHEELS, Fix, Install, Patch, Run, Step
from envdoctor.model.plan import Plan, Repair
from envdoctor.model.report import Report


@dataclass
class Advisor:
    planner: Planner
    writer: CommandWriter

    def report(self) -> Report:
        """The report with each finding's fixes tried, ranked and written out. The plan's own choice comes first."""
        report = self.planner.report
        return replace(report, findings=self._all_advised(report.findings, report))

    def plans(self) -> list[Plan]:
        """The best plan, then its alternatives."""
        return [self._plan(solution) for solution in (self._best, *self.planner.alternatives(self._best))]

    @cached_property
    def _best(self) -> Solution:
        return self.planner.best()

    def _all_advised(self, findings: Sequence[Finding], report: Report) -> tuple[Finding, ...]:
        return tuple(self._advised(finding, report, place < FINDINGS_TRIED) for place, finding in enumerate(findings))

    def _advised(self, finding: Finding, report: Report, may_try: bool) -> Finding:
        planned = {option.key for option in self._best.options}
        options = sorted((Option(finding, fix) for fix in finding.fixes), key=lambda option: option.key not in planned)
        fixes, collisions = [], []
        for option in options:
            try:
                fixes.append(self._fix(option, report, may_try, option.key in planned))
            except Collision as collision:
                collisions.append(Fix(f"cannot {option.fix.summary}: {collision}"))
                fixes += [Fix(option.fix.otherwise)] if option.fix.otherwise else []
        # The reasons matter only when they leave the user with nothing to run.
        if finding.severity != "info" and not any(map(is_automatic, fixes)):
            fixes += collisions[:1]
        return replace(finding, fixes=tuple(dict.fromkeys(fixes)))

    def _fix(self, option: Option, report: Report, may_try: bool, is_planned: bool) -> Fix:
        fix, merged = option.fix, self._best.merged
        if not self.writer.accepts(fix):
            return Fix(fix.summary)
        if objection := self.planner.objections.get(option.key):
            raise Collision(objection)
        if option.only_variables or not is_automatic(fix):
            return replace(fix, commands=fix.commands + self.writer.write(fix.steps))
        if not may_try:
            # No command that changes packages is printed unless it was judged.
            return Fix(f"{fix.summary}, as `envdoctor fix` plans" if is_planned else fix.summary)
        if is_planned and (option.torch_changes or option in merged.covered):
            # The one torch that suits every finding, and not the nearest that suits this one.
            own = [step for step in fix.steps if isinstance(step, VariableStep)]
            merged = replace(merged, steps=(*merged.move, *own))
        else:
            merged = self.planner.with_packages(report, [option])
        summary = _summary(option, merged)
        change = self.writer.project_change(merged.steps)
        if change and not change.has_commands:
            summary += f" ({change.sync_warning})"
        if edits := self.writer.edits(merged.steps):
            summary += f" ({'; '.join(edits)})"
        return Fix(summary, merged.steps, self.writer.write(merged.steps))

    def _plan(self, solution: Solution) -> Plan:
        steps = solution.steps
        changes_packages = any(isinstance(step, PackageStep) for step in steps)
        trials = {
            "probed again with the changed variables": solution.probed,
            "the new versions were judged by the matrix": changes_packages,
            "the patch is proven by a test compile when it is applied": any(isinstance(s, Patch) for s in steps),
            "a plugin's commands were not tried": any(isinstance(step, Run) for step in steps),
        }
        plan = Plan(
            repairs=tuple(Repair(option.finding, _summary(option, solution.merged)) for option in solution.options),
            basis="documented" if changes_packages else "inspected",
            trial="; ".join(text for text, done in trials.items() if done),
            left=self._all_advised(solution.left, solution.report),
        )
        return self.with_steps(plan, steps)

    def with_steps(self, plan: Plan, steps: tuple[Step, ...], notes: Sequence[str] = ()) -> Plan:
        """The plan with these steps, and with all that follows from them."""
        change = self.writer.project_change(steps)
        return replace(
            plan,
            steps=steps,
            commands=self.writer.write(steps),
            cost=describe_cost(steps),
            notes=(*self._notes(steps), *notes),
            pyproject=pyproject_lines(change) if change and change.project.manager == "uv" else None,
            edits=self.writer.edits(steps),
            lasts=change is None or change.has_commands,
        )

    def _notes(self, steps: tuple[Step, ...]) -> Iterator[str]:
        if variable_changes(steps):
            yield "A variable changes only in the shell that runs the command. To keep it, change it where it is set."
        if self.writer.installer.python.externally_managed and any(isinstance(step, PackageStep) for step in steps):
            yield "The system manages this Python, and installers refuse to change it. Use a virtual environment."
        if change := self.writer.project_change(steps):
            yield from change.notes()
        conda, installs = self.writer.installer.conda, [step for step in steps if isinstance(step, Install)]
        if any(step.channel == WHEELS for step in installs):
            yield (
                "Wheels take the place of conda's torch. A conda package that depends on pytorch would bring "
                "that back: install such packages with pip from now on."
            )
        elif cuda := next((conda.cuda_override(step) for step in installs if conda.specs(step)), None):
            yield (
                f"Where there is no NVIDIA driver, conda and pixi need CONDA_OVERRIDE_CUDA={cuda} in every later "
                "command too, or they take the CUDA build for unusable."
            )


def _summary(option: Option, merged: Merged) -> str:
    build = merged.build
    if build is None:
        return option.fix.summary
    torch = f"torch {build.name}"
    if any(isinstance(step, Install) and step.channel == WHEELS for step in merged.move):
        torch += ", as a wheel, since no build from this environment's conda channel is known to suit"
    elif build.channel:
        torch += f" from {build.channel}"
    if option in merged.covered:
        return f"move to {torch}, which the other errors need too"
    return f"{option.fix.summary}: {torch}" if option.torch_changes else option.fix.summary
