"""From a diagnosis to a plan that was tried: the ordinary plan's steps, what the search adds, and why it failed."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.diagnosis import Doctor, Request
from envdoctor.fixes.advice import Advisor
from envdoctor.fixes.installers import Conda
from envdoctor.fixes.steps import VariableStep, installed_by, removed_by, variable_changes
from envdoctor.matrix import Matrix
from envdoctor.model.fact import known
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Fix, Install, MatchTorch, Search, Uninstall
from envdoctor.model.imports import Blame
from envdoctor.model.plan import Plan, Repair
from envdoctor.model.report import Report
from envdoctor.model.versions import release, satisfies
from envdoctor.phrases import counted
from envdoctor.probes.host import Host
from envdoctor.search.constraints import Constraints
from envdoctor.search.experiment import Experiment, SearchOptions, removed_in, steps_for
from envdoctor.search.index import Index
from envdoctor.search.problems import Problem, failures_behind, is_of_versions
from envdoctor.search.searching import VersionSearch


class TrialPlanner:
    def __init__(self, doctor: Doctor, request: Request, report: Report, options: SearchOptions) -> None:
        self.doctor, self.request, self.report, self.options = doctor, request, report, options
        self._advisor = self._advisor_for(report.findings)
        # The finding for the `--until` command, if that fails in the unchanged copy.
        self.failing_command: tuple[Finding, ...] = ()

    def plan(self) -> Plan:
        untried, installer = self._advisor.plans()[0], self._advisor.writer.installer
        self._sought = self._findings_to_search(untried)
        ordinary = self._advisor_for(self._without_their_fixes()).plans()[0]
        wheels = (step for step in ordinary.steps if isinstance(step, Install | Uninstall))
        self._base_steps = [step for step in wheels if _can_be_tried(step, installer.conda)]
        if not (self._sought or self.options.until or self._base_steps):
            return untried
        if self.options.until:
            self.options.say(f"`{self.options.until}` will be run once for each trial, with whatever else it does")
        names = [name for each in self._sought for name in each.packages if name != "torch"]
        experiment = Experiment(self.doctor, self.request, installer, self.options, names)
        experiment.request = experiment.request.with_variables(variable_changes(ordinary.steps))
        problems = self._reproduce(experiment)
        if self._base_steps:
            experiment.base_steps = self._base_steps
            result = experiment.run({}, (), ())
            if result.refused:
                notes = (*ordinary.notes, f"The plan could not be tried: {result.refused}")
                return replace(ordinary, left=(*self.failing_command, *ordinary.left), notes=notes)
            problems = list(result.problems)
        search = VersionSearch(experiment, problems)
        search.run()
        return self._tried_plan(ordinary, search)

    def _advisor_for(self, findings: Sequence[Finding]) -> Advisor:
        return self.doctor.advisor(replace(self.report, findings=tuple(findings)), self.request, self.options.keep)

    def _findings_to_search(self, untried: Plan) -> list[Finding]:
        """Those that a failed import stands behind, and those for which the tables know no repair."""
        left = {each.title for each in untried.left}
        sought = []
        for finding in filter(is_of_versions, self.report.findings):
            is_left = finding.title in left
            # Which build of a companion suits this torch, the tables know and an index does not.
            if not is_left and any(isinstance(step, MatchTorch) for fix in finding.fixes for step in fix.steps):
                continue
            if failures_behind(finding, self.report) or (is_left and finding.packages):
                sought.append(finding)
        return sought

    def _without_their_fixes(self) -> list[Finding]:
        """And without the warnings', so that a search moves no more than it must."""
        is_searching = bool(self._sought or self.options.until)
        return [
            replace(each, fixes=()) if each in self._sought or (is_searching and each.severity != "error") else each
            for each in self.report.findings
        ]

    def _reproduce(self, experiment: Experiment) -> list[Problem]:
        """What fails in the unchanged copy. An error that only the copy has is none of the search's business."""
        moving = {*installed_by(self._base_steps), *removed_by(self._base_steps)}
        own_errors = (each for each in self.report.findings if each.severity == "error")
        planned = [each for each in own_errors if each in self._sought or not moving.isdisjoint(each.packages)]
        report = experiment.examine()
        errors = [each for each in report.findings if each.severity == "error"]
        experiment.excused = [each for each in errors if not any(map(each.is_same_as, planned))]
        self._not_reproduced = [each for each in self._sought if not any(map(each.is_same_as, errors))]
        problems = list(experiment.problems_in(report))
        imported = report.snapshot.known_imports.imported
        experiment.must_import = {*imported, *(problem.broken for problem in problems if problem.broken)}
        if of_the_command := list(experiment.command_problems()):
            self.failing_command = (_finding_of(of_the_command[0], self.options.until or ""),)
            self._sought += self.failing_command
        elif self.options.until:
            self.options.say("the command succeeds in an unchanged copy of the environment")
        for problem in dict.fromkeys(map(str, problems + of_the_command)):
            self.options.say(f"in an unchanged copy, {problem}")
        return problems + of_the_command

    def _tried_plan(self, ordinary: Plan, search: VersionSearch) -> Plan:
        changes = search.best.changes
        open_problems = {finding: _problems_of(finding, search.unsolved, self.report) for finding in self._sought}
        cured = [each for each in self._sought if not open_problems[each] and each not in self._not_reproduced]
        # What the ordinary steps leave broken, and no search could mend.
        unclaimed = [each for each in search.unsolved if not any(each in own for own in open_problems.values())]
        variables = [step for step in ordinary.steps if isinstance(step, VariableStep)]
        steps = (*(step for step in ordinary.steps if step not in variables), *steps_for(changes), *variables)
        untried = [step for step in steps if step not in (*variables, *self._base_steps, *steps_for(changes))]
        left = [self._left(each, open_problems[each], search) for each in self._sought if each not in cured]
        advised = {each.title: each for each in self._advisor.report().findings}
        sought = {each.title for each in self._sought}
        removed = removed_in(changes)
        others = (each for each in ordinary.left if each.title not in sought and removed.isdisjoint(each.packages))
        left += [advised.get(each.title, each) for each in others]
        summary = _summary(search) or "the steps above cure it too"
        repairs = (*ordinary.repairs, *(Repair(each, summary) for each in cured))
        plan = replace(ordinary, repairs=repairs, left=tuple(left))
        notes = [f"In a trial of this plan, {problem}" for problem in unclaimed]
        if changes or self._base_steps:
            notes += self._notes(search)
            if not unclaimed:
                plan = replace(plan, basis="observed", trial=self._what_was_seen(search, bool(untried)))
        return self._advisor.with_steps(plan, steps, notes)

    def _what_was_seen(self, search: VersionSearch, has_untried_steps: bool) -> str:
        is_command_cured = self.options.until and not search.unsolved
        works = f"`{self.options.until}` succeeds" if is_command_cured else "what failed now imports"
        trials = counted(search.experiment.trials, "trial")
        seen = f"in a scratch copy, {works}, and nothing else broke ({trials})"
        return f"{seen}; the steps that change no wheel were not tried" if has_untried_steps else seen

    def _notes(self, search: VersionSearch) -> Iterator[str]:
        changes = search.best.changes
        if self.report.snapshot.target or not known(self.report.snapshot.gpus):
            yield "No GPU took part in the trials, so they prove nothing about code that runs on one."
        if not self.options.until:
            yield 'An import does not prove every use. To prove yours, add --until "YOUR COMMAND".'
        # An installer brings back by itself the new packages that these require.
        lasting = (name for name in changes if name in search.best.moves or name in search.constraints.installed)
        pins = [f"{name}=={changes[name]}" for name in lasting if changes[name]]
        if pins and self._advisor.writer.project is None:
            file = next((each.file for each in search.constraints.stated), "your requirements")
            yield f"To keep this when the environment is built again, put into {file}: {' '.join(pins)}"

    def _left(self, finding: Finding, problems: Sequence[Problem], search: VersionSearch) -> Finding:
        fixes = [fix for fix in finding.fixes if Search() not in fix.steps]
        advisor = self._advisor_for([replace(finding, fixes=tuple(fixes))])
        if problems:
            said = [Fix(text) for text in _why_unsolved(problems[0], search)]
        else:
            said = [Fix("it does not fail in a copy of the environment, so no trial can show a cure")]
        return replace(finding, fixes=(*said, *advisor.report().findings[0].fixes))


def _can_be_tried(step: Install | Uninstall, conda: Conda) -> bool:
    """A scratch copy takes wheels, and not conda's packages."""
    if isinstance(step, Uninstall):
        return conda.distributions.isdisjoint(step.names)
    return not conda.specs(step) and not conda.in_the_way_of(step)


def _finding_of(problem: Problem, command: str) -> Finding:
    blame = problem.blame
    if blame.fault == "absent":
        id = "package-missing"
    elif blame.provider:
        id = "package-mismatch"
    else:
        id = "smoke-failed"
    packages = tuple(dict.fromkeys(filter(None, (blame.asker, blame.provider))))
    return Finding(id, "error", "observed", f"`{command}` fails", (blame.error,), packages=packages)


def _problems_of(finding: Finding, problems: Sequence[Problem], report: Report) -> list[Problem]:
    keys = {Problem(failure.blame).key for failure in failures_behind(finding, report)}
    keys.add(Problem.of_finding(finding).key)
    return [each for each in problems if each.key in keys or finding.evidence == (each.blame.error,)]


def _summary(search: VersionSearch) -> str:
    """The moves that the search chose, and then those that the installer needs for them."""
    changes, chosen, constraints = search.best.changes, search.best.moves, search.constraints
    moves = {name: _move(name, constraints.version(name), version) for name, version in changes.items()}
    own = [move for name, move in moves.items() if name in chosen]
    entailed = [move for name, move in moves.items() if name not in chosen and name in constraints.installed]
    if added := len(moves) - len(own) - len(entailed):
        entailed.append(counted(added, "new package"))
    return f"{', '.join(own)}; that takes {', '.join(entailed)}" if entailed else ", ".join(own)


def _move(name: str, old: str | None, new: str | None) -> str:
    if new is None:
        return f"remove {name}"
    if old is None:
        return f"add {name} {new}"
    return f"{name} {old} {'back' if release(new) < release(old) else 'forward'} to {new}"


def _why_unsolved(problem: Problem, search: VersionSearch) -> Iterator[str]:
    experiment = search.experiment
    if problem not in search.exhausted:
        yield f"the search ended after {counted(experiment.trials, 'trial')}; --max-trials and --max-seconds allow more"
        return
    yield _why_nothing_helps(problem, search.constraints, experiment.options.allow_builds)
    if other := _torch_that_would_do(problem.blame, search.constraints, experiment.doctor.matrix):
        yield f"use another torch, which was not tried: {other}"


def _why_nothing_helps(problem: Problem, constraints: Constraints, allow_builds: bool) -> str:
    blame = problem.blame
    if problem.is_of_the_machine:
        return "no other release was tried, since the cause lies in this machine's files, devices or settings"
    names = list(dict.fromkeys(filter(None, (blame.asker, blame.provider, *problem.suspects))))
    movable = " or ".join(name for name in names if not constraints.why_held(name))
    wheel = "" if allow_builds else " with a wheel"
    reasons = [f"no release of {movable}{wheel} was found to help" if movable else "nothing could be tried"]
    reasons += [f"{name} stays, since {why}" for name in names if (why := constraints.why_held(name))]
    if blame.fault == "absent" and blame.provider is None:
        unknown = f"which distribution provides {blame.module} is not known"
        reasons.append(f"{unknown}, and a guess could run a stranger's code")
    return "; ".join(reasons)


def _torch_that_would_do(blame: Blame, constraints: Constraints, matrix: Matrix) -> str | None:
    """No trial installs another torch, so only a companion's small wheel is read."""
    provider, asker, index = blame.provider or "", blame.asker or "", constraints.index
    if provider in matrix.package_names() and blame.module and blame.fault in ("name", "module"):
        version = _last_that_has_it(provider, constraints.version(provider), blame, index, matrix)
        if version and (torch := _torch_for(provider, version, matrix)):
            wanted = ".".join(filter(None, (blame.module, blame.name)))
            return f"{provider} {version} is the last that has {wanted}; it goes with torch {torch}"
    elif provider == "torch" and (version := constraints.version(asker)):
        day = index.release_day(asker, version)
        vision = index.newest("torchvision", day=day) if day else None
        if vision and (torch := _torch_for("torchvision", vision, matrix)):
            return f"torch {torch}, with torchvision {vision}, was current when {asker} {version} came out"
    return None


def _last_that_has_it(companion: str, installed: str | None, blame: Blame, index: Index, matrix: Matrix) -> str | None:
    older = (each.version for each in matrix.package_releases(companion) if release(each.version) < release(installed))
    offered = [version for version in older if index.newest(companion, f"=={version}")]
    found = bisect_left(offered, True, key=lambda version: _has_it(index.unpack(companion, version), blame))
    return offered[found] if found < len(offered) else None


def _torch_for(companion: str, version: str, matrix: Matrix) -> str | None:
    row = matrix.package_release(companion, version)
    versions = (each.version for each in matrix.torch_releases())
    return next((each for each in versions if satisfies(each, row.torch)), None) if row and row.torch else None


def _has_it(folder: str | None, blame: Blame) -> bool:
    if folder is None:
        return False
    base = os.path.join(folder, *blame.module.split("."))
    sources = (Host().read_text(path) for path in (f"{base}.py", os.path.join(base, "__init__.py")))
    name = rf"\b{re.escape(blame.name.rpartition('.')[2])}\b" if blame.name else ""
    return any(source is not None and re.search(name, source) for source in sources)
