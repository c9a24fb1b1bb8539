"""One plan for all findings: the smallest change that removes every error, and every warning with a safe fix.

Each fix is judged before it is offered: variables by probing again, packages by the snapshot that they would give.
"""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product

from envdoctor.fixes.options import Merged, Option, merges, options_for
from envdoctor.fixes.steps import installed_by, removed_by, variable_changes
from envdoctor.fixes.torch_change import Collision
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.fact import Unknown, known
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Install, Rebuild, Step, Uninstall
from envdoctor.model.imports import Imports
from envdoctor.model.python import Distribution, Packages, Requirement
from envdoctor.model.report import Report
from envdoctor.model.runtime import Torch
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.triton import TRITON_DISTRIBUTIONS, Triton
from envdoctor.model.versions import public

_COMBINATIONS_TRIED = 64
_VARIABLE_ROUNDS = 8
_ALTERNATIVES = 3
# Trying a fix judges the whole environment again, so only this many findings have theirs tried one by one.
FINDINGS_TRIED = 20
_NOT_INSTALLED_YET = Unknown("the new versions are not installed yet")
# Probes the same environment with some variables changed; None unsets.
ProbeAgain = Callable[[Mapping[str, str | None]], Snapshot]
_TORCHES_TRIED = 12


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
    matrix: Matrix
    judge: Callable[[Snapshot], Report]
    # None when the environment is not at hand.
    probe_again: ProbeAgain | None = None
    # The distributions that must not move.
    keep: Sequence[str] = ()
    # Why each option that was passed over would not do, by its key.
    objections: dict[object, str] = field(default_factory=dict)
    _probed: dict[frozenset[tuple[str, str | None]], Snapshot] = field(default_factory=dict)

    def best(self, without: Collection[object] = ()) -> Solution:
        """`without` holds the keys of options to do without."""
        solution = self._change_variables(without)
        solution = self._remove(solution, self._choices(solution.report, "error", without), _COMBINATIONS_TRIED)
        return self._remove(solution, self._choices(solution.report, "warning", without), tries=1)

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
        for _ in range(_VARIABLE_ROUNDS if self.probe_again else 0):
            tried = {*without, *self.objections, *(option.key for option in done)}
            options = (option for finding in report.findings for option in options_for(finding))
            options = (option for option in options if not option.fix.gives_something_up)
            option = next((option for option in options if option.only_variables and option.key not in tried), None)
            if option is None:
                break
            try:
                report = self._with_variables(report, done, option)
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

    def _remove(self, solution: Solution, choices: Sequence[list[Option]], tries: int) -> Solution:
        """The cheapest combination that fixes them all; failing that, as many as can be fixed, gravest first."""
        combinations = islice(product(*(enumerate(options) for options in choices)), tries)
        for combination in sorted(combinations, key=_total_cost) if choices else ():
            with contextlib.suppress(Collision):
                return self._extended(solution, [option for _, option in combination])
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
        return replace(solution, judged=judged, merged=self.with_packages(solution.report, judged))

    def _with_variables(self, report: Report, earlier: Sequence[Option], option: Option) -> Report:
        """The report once the option's variables have changed too. Raises Collision if that does not help."""
        assert self.probe_again is not None
        changes = variable_changes([step for each in (*earlier, option) for step in each.fix.steps])
        key = frozenset(changes.items())
        if key not in self._probed:
            self._probed[key] = self.probe_again(changes)
        unrelated = tuple(result for result in report.snapshot.smoke if not option.finding.accounts_for(result))
        imports = known(report.snapshot.imports) or Imports()
        failures = tuple(each for each in imports.failures if each.package not in option.finding.packages)
        after = self.judge(replace(self._probed[key], smoke=unrelated, imports=replace(imports, failures=failures)))
        # A torch that cannot load hides other faults. Those are uncovered, not caused.
        hid_others = "import:torch" in option.finding.predicts
        _verify(report, after, [option], allow_new=hid_others)
        return after

    def with_packages(self, report: Report, options: Sequence[Option]) -> Merged:
        """The first way to do all the options that the checks accept. Raises Collision if there is none."""
        objections = []
        judged = [option for option in options if option.can_be_judged]
        for merged in islice(merges(options, report.snapshot, self.matrix), _TORCHES_TRIED):
            try:
                self._respect_kept(report.snapshot, merged)
                _verify(report, self.judge(project(report.snapshot, merged.steps, self.matrix, merged.build)), judged)
            except Collision as objection:
                objections.append(objection)
            else:
                return merged
        raise objections[0]

    def _respect_kept(self, snapshot: Snapshot, merged: Merged) -> None:
        after = {**dict.fromkeys(removed_by(merged.steps)), **installed_by(merged.steps)}
        for kept in filter(None, map(snapshot.distribution, self.keep)):
            if after.get(kept.name, kept.version) not in (kept.version, public(kept.version)):
                raise Collision(f"it would move {kept.name}, which you keep")


def _verify(before: Report, after: Report, options: Sequence[Option], allow_new: bool = False) -> None:
    known_errors = [finding for finding in before.findings if finding.severity == "error"]
    fixed = {(option.finding.id, option.finding.subjects): option.finding.severity for option in options}
    for finding in after.findings:
        before_the_fix = fixed.get((finding.id, finding.subjects))
        if before_the_fix and finding.severity in (before_the_fix, "error"):
            raise Collision(f"it would not help: {finding.title}")
        if finding.severity == "error" and not allow_new and not any(map(finding.is_same_as, known_errors)):
            raise Collision(f"it would cause {finding.id}: {finding.title}")


def _total_cost(combination: Sequence[tuple[int, Option]]) -> tuple[int, int]:
    return sum(place for place, _ in combination), max(option.cost for _, option in combination)


def project(snapshot: Snapshot, steps: Sequence[Step], matrix: Matrix, build: TorchBuild | None = None) -> Snapshot:
    """`build` is the torch that the steps install, if they install one."""
    packages = known(snapshot.packages) or Packages(complete=False)
    after = {distribution.name: distribution for distribution in reversed(packages.distributions)}
    for step in steps:
        if isinstance(step, Uninstall):
            after = {name: distribution for name, distribution in after.items() if name not in step.names}
        elif isinstance(step, Rebuild):
            after[step.name] = Distribution(step.name, step.version)
        elif isinstance(step, Install):
            after |= {name: _from_matrix(name, version, matrix) for name, version in step.versions.items()}
    if build and (triton := _triton_of(build, snapshot, matrix)):
        after["triton"] = triton
    variables = {**(known(snapshot.variables) or {}), **variable_changes(steps)}
    tritons = [after[name] for name in TRITON_DISTRIBUTIONS if name in after]
    return replace(
        snapshot,
        # Like pasted text, it is partial and rests on the tables.
        origin="pasted",
        variables={name: value for name, value in variables.items() if value is not None},
        packages=Packages(tuple(after.values()), complete=False),
        torch=_torch_of(build) if build else snapshot.torch,
        triton=Triton(tritons[0].version) if tritons else _NOT_INSTALLED_YET,
        integrity=_NOT_INSTALLED_YET,
        loading=_NOT_INSTALLED_YET,
        extensions=_NOT_INSTALLED_YET,
        imports=_NOT_INSTALLED_YET,
        gpu_code=tuple(
            code
            for code in known(snapshot.gpu_code) or ()
            if after.get(code.name) is packages.get(code.name) and not (build and code.follows_torch)
        ),
        smoke=(),
        symptoms=(),
        paste=snapshot.paste and replace(snapshot.paste, failures=(), installs=(), lock=None),
    )


def _from_matrix(name: str, version: str, matrix: Matrix) -> Distribution:
    release = matrix.package_release(name, version)
    if release is None:
        return Distribution(name, version)
    pins = {**release.pins, **({"torch": release.torch} if release.torch and release.declared else {})}
    return Distribution(name, version, requires=tuple(Requirement(*item) for item in pins.items()))


def _torch_of(build: TorchBuild) -> Torch:
    archs = build.archs if build.archs or build.backend == "cpu" else _NOT_INSTALLED_YET
    return Torch(f"{build.version}+{build.variant}", build.backend, build.cuda, archs=archs)


def _triton_of(build: TorchBuild, snapshot: Snapshot, matrix: Matrix) -> Distribution | None:
    """The Triton that the installer will bring along."""
    release, python = matrix.torch_release(build.version), known(snapshot.python)
    if not (release and build.cuda and build.platform.startswith("linux")):
        return None
    triton = matrix.companion_for("triton", build.version)
    return Distribution("triton", triton.version) if triton and (not python or release.triton_for(python.tag)) else None
