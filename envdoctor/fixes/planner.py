"""One plan for all findings: the smallest change that removes every error, and every warning with a safe fix."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product

from envdoctor.fixes.options import Merged, Option, options_for
from envdoctor.fixes.torch_change import Collision
from envdoctor.fixes.verification import Verifier
from envdoctor.frozen import frozen
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Rebuild, Step
from envdoctor.model.report import Report

_COMBINATIONS_TRIED = 64
_VARIABLE_ROUNDS = 8
_ALTERNATIVES = 3
# Trying a fix judges the whole environment again, so only this many findings have theirs tried one by one.
FINDINGS_TRIED = 20


@frozen
class Solution:
    # The report with the changes of variables in place, which were probed.
    report: Report
    probed: tuple[Option, ...] = ()
    # The rest, judged by the matrix.
    judged: tuple[Option, ...] = ()
    merged: Merged = field(default_factory=Merged)

    @property
    def options(self) -> tuple[Option, ...]:
        return self.probed + self.judged

    @property
    def steps(self) -> tuple[Step, ...]:
        variables = (step for option in self.probed for step in option.fix.steps)
        return tuple(dict.fromkeys((*variables, *self.merged.steps)))

    @property
    def left(self) -> list[Finding]:
        fixed = {option.finding for option in self.judged}
        return [finding for finding in self.report.findings if finding.severity != "info" and finding not in fixed]

    @property
    def errors_left(self) -> int:
        return sum(finding.severity == "error" for finding in self.left)


@dataclass
class Planner:
    report: Report
    verifier: Verifier
    # Why each option that was passed over would not do, by its key.
    objections: dict[object, str] = field(default_factory=dict)

    def best(self, without: Collection[object] = ()) -> Solution:
        """`without` holds the keys of options to do without."""
        solution = self._change_variables(without)
        solution = self._remove_errors(solution, self._choices(solution.report, "error", without))
        return self._remove_warnings(solution, self._choices(solution.report, "warning", without))

    def alternatives(self, best: Solution) -> list[Solution]:
        """Other ways to remove as many errors, cheapest first."""
        found: dict[tuple[Step, ...], Solution] = {}
        for_errors = [option for option in best.options if option.finding.severity == "error"]
        for option in for_errors[:_ALTERNATIVES]:
            without = {option.key}
            while len(without) <= _ALTERNATIVES and (other := self.best(without)).errors_left <= best.errors_left:
                found.setdefault(other.steps, other)
                replacements = {each.key for each in other.options if each.finding.id == option.finding.id} - without
                if not replacements:
                    break
                without |= replacements
        found.pop(best.steps, None)
        ranked = sorted(found.values(), key=lambda other: max(option.cost for option in other.options))
        return ranked[:_ALTERNATIVES]

    def _change_variables(self, without: Collection[object]) -> Solution:
        """One at a time, since each change may cure further findings, or uncover new ones."""
        done: list[Option] = []
        report = self.report
        for _ in range(_VARIABLE_ROUNDS if self.verifier.probe_again else 0):
            tried = {*without, *self.objections, *(option.key for option in done)}
            options = (option for finding in report.findings for option in options_for(finding))
            options = (option for option in options if not option.fix.gives_something_up)
            option = next((option for option in options if option.only_variables and option.key not in tried), None)
            if option is None:
                break
            try:
                report = self.verifier.with_variables(report, done, option)
                done.append(option)
            except Collision as objection:
                self.objections[option.key] = str(objection)
        return Solution(report, tuple(done))

    def _choices(self, report: Report, severity: str, without: Collection[object]) -> list[list[Option]]:
        """The options that are still open, for each finding that has any."""
        closed = {*without, *self.objections}
        findings = (finding for finding in report.findings if finding.severity == severity)
        choices = [[option for option in options_for(finding) if option.key not in closed] for finding in findings]
        if any(verdict.capability == "build" and verdict.state != "works" for verdict in report.capabilities):
            for options in choices:
                options.sort(key=lambda option: any(isinstance(step, Rebuild) for step in option.fix.steps))
        return [options for options in choices if options]

    def _remove_errors(self, solution: Solution, choices: Sequence[list[Option]]) -> Solution:
        """The cheapest combination that fixes them all; failing that, as many as can be fixed, gravest first."""
        combinations = islice(product(*(enumerate(options) for options in choices)), _COMBINATIONS_TRIED)
        for combination in sorted(combinations, key=_total_cost) if choices else ():
            with contextlib.suppress(Collision):
                return self._extended(solution, [option for _, option in combination])
        return self._one_by_one(solution, choices)

    def _remove_warnings(self, solution: Solution, choices: Sequence[list[Option]]) -> Solution:
        """All of them at once; failing that, each that can join."""
        if len(choices) > 1:
            with contextlib.suppress(Collision):
                return self._extended(solution, [options[0] for options in choices])
        return self._one_by_one(solution, choices)

    def _one_by_one(self, solution: Solution, choices: Sequence[list[Option]]) -> Solution:
        for options in choices[:FINDINGS_TRIED]:
            for option in options:
                try:
                    solution = self._extended(solution, [option])
                    break
                except Collision as objection:
                    if option.finding.severity == "error":
                        self.objections[option.key] = str(objection)
        return solution

    def _extended(self, solution: Solution, options: Sequence[Option]) -> Solution:
        """Raises Collision if the options cannot join it."""
        judged = (*solution.judged, *options)
        return replace(solution, judged=judged, merged=self.verifier.with_packages(solution.report, judged))


def _total_cost(combination: Sequence[tuple[int, Option]]) -> tuple[int, int]:
    return sum(place for place, _ in combination), max(option.cost for _, option in combination)
