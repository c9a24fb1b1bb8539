"""From a diagnosis to a plan that was tried: the ordinary plan's own steps, and what the search adds to them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from envdoctor.diagnosis import Doctor, Request, markers_of, probe_only
from envdoctor.fixes.advice import Advisor
from envdoctor.fixes.installers import Conda
from envdoctor.fixes.steps import VariableStep, installed_by, removed_by, variable_changes
from envdoctor.model.fact import known
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Fix, Install, MatchTorch, Search, Uninstall
from envdoctor.model.imports import Imports
from envdoctor.model.plan import Plan, Repair
from envdoctor.model.report import Report
from envdoctor.phrases import counted
from envdoctor.probes.examination import Progress
from envdoctor.probes.project import stated_requirements
from envdoctor.probes.records import probe_records
from envdoctor.search import wording
from envdoctor.search.constraints import Changes, Constraints, removed_in
from envdoctor.search.experiment import Experiment, SearchOptions, steps_for
from envdoctor.search.index import Index
from envdoctor.search.other_torch import torch_that_would_do
from envdoctor.search.problems import Problem, failures_behind, is_of_versions, problem_of_finding
from envdoctor.search.scratch_copy import ScratchCopy
from envdoctor.search.searching import VersionSearch


@dataclass
class TrialPlanner:
    doctor: Doctor
    request: Request
    # Of the original.
    report: Report
    options: SearchOptions
    # For the scratch copy. Removing that can take a minute, so it is left to the caller.
    folder: str
    progress: Progress
    say: Callable[[str], None]
    # The finding for the `--until` command, if that fails in the unchanged copy.
    failing_command: tuple[Finding, ...] = ()
    # The findings that the search is about, and those of them that the unchanged copy does not have.
    _sought: list[Finding] = field(init=False)
    _not_reproduced: list[Finding] = field(init=False)
    # The ordinary plan's changes of wheels, with which every trial begins.
    _base_steps: list[Install | Uninstall] = field(init=False)

    def __post_init__(self) -> None:
        self._advisor = self._advisor_for(self.report)

    def plan(self) -> Plan:
        untried = self._advisor.plans()[0]
        self._sought = self._findings_to_search(untried)
        ordinary = self._advisor_for(self._without_their_fixes()).plans()[0]
        wheels = (step for step in ordinary.steps if isinstance(step, Install | Uninstall))
        self._base_steps = [step for step in wheels if _can_be_tried(step, self._advisor.writer.installer.conda)]
        if not (self._sought or self.options.until or self._base_steps):
            return untried
        if self.options.until:
            self.say(f"`{self.options.until}` will be run once for each trial, with whatever else it does")
        experiment = self._experiment(ordinary)
        problems = self._reproduce(experiment)
        if self._base_steps:
            experiment.base_steps = self._base_steps
            result = experiment.run({}, (), ())
            if result.refused:
                left = (*self.failing_command, *ordinary.left)
                note = f"The plan could not be tried: {result.refused}"
                return replace(ordinary, left=left, notes=(*ordinary.notes, note))
            problems = list(result.problems)
        search = VersionSearch(experiment, self._constraints_of(experiment))
        try:
            search.run(problems)
        except KeyboardInterrupt:
            self.say(wording.interrupted(experiment.trials, search.best.changes, search.unsolved))
            raise
        return self._tried_plan(ordinary, search)

    def _advisor_for(self, report: Report) -> Advisor:
        return self.doctor.advisor(report, self.request, self.options.keep)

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

    def _without_their_fixes(self) -> Report:
        """And without the warnings', so that a search moves no more than it must."""
        is_searching = bool(self._sought or self.options.until)
        findings = (
            replace(each, fixes=()) if each in self._sought or (is_searching and each.severity != "error") else each
            for each in self.report.findings
        )
        return replace(self.report, findings=tuple(findings))

    def _experiment(self, ordinary: Plan) -> Experiment:
        installer = replace(self._advisor.writer.installer, conda=Conda())
        installer.require_pip_at_hand()
        host = replace(self.request.host, timeout=self.request.timeout)
        index = Index(installer, host, self.folder, self.options.allow_builds)
        # Before the slow work, so that a machine without an index is told at once.
        named = (name for each in self._sought for name in each.packages if name != "torch")
        if not installer.lacks_pip and (name := next(named, None)):
            index.newest(name)
        self.progress(label := "copying the environment", False)
        records = probe_only([probe_records], self.request, self.doctor.matrix)["records"]
        copy = ScratchCopy(installer.python, records, host, self.folder)
        self.progress(label, True)
        index.installer = replace(installer, python=copy.python)
        if installer.lacks_pip:
            index.run([copy.executable, "-m", "ensurepip"])
            copy.settle()
        variables = {**variable_changes(ordinary.steps), "ENVDOCTOR_SCRATCH_COPY": copy.prefix}
        request = replace(self.request, python=copy.executable, host=host).with_variables(variables)
        return Experiment(self.doctor, request, copy, index, self.options, self.progress, self.say)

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
        imported = (known(report.snapshot.imports) or Imports()).imported
        experiment.must_import = {*imported, *(problem.broken for problem in problems if problem.broken)}
        if of_the_command := list(experiment.command_problems()):
            self.failing_command = (_finding_of(of_the_command[0], self.options.until or ""),)
            self._sought += self.failing_command
        elif self.options.until:
            self.say("the command succeeds in an unchanged copy of the environment")
        for problem in dict.fromkeys(map(str, problems + of_the_command)):
            self.say(f"in an unchanged copy, {problem}")
        return problems + of_the_command

    def _constraints_of(self, experiment: Experiment) -> Constraints:
        return Constraints(
            installed=experiment.providers().by_name,
            markers=markers_of(experiment.request),
            site=experiment.copy.site,
            keep=self.options.keep,
            stated=stated_requirements(self.request.host),
            companions=self.doctor.matrix.package_names(),
            index=experiment.index,
        )

    def _tried_plan(self, ordinary: Plan, search: VersionSearch) -> Plan:
        changes, constraints = search.best.changes, search.constraints
        open_problems = {finding: _problems_of(finding, search.unsolved, self.report) for finding in self._sought}
        cured = [each for each in self._sought if not open_problems[each] and each not in self._not_reproduced]
        # What the ordinary steps leave broken, and no search could mend.
        unclaimed = [each for each in search.unsolved if not any(each in own for own in open_problems.values())]
        variables = [step for step in ordinary.steps if isinstance(step, VariableStep)]
        steps = (*(step for step in ordinary.steps if step not in variables), *steps_for(changes), *variables)
        was_tried = bool(changes or self._base_steps) and not unclaimed
        untried = [step for step in steps if step not in (*variables, *self._base_steps, *steps_for(changes))]
        left = [self._left(each, open_problems[each], search) for each in self._sought if each not in cured]
        advised = {each.title: each for each in self._advisor_for(self.report).report().findings}
        sought = {each.title for each in self._sought}
        removed = removed_in(changes)
        others = (each for each in ordinary.left if each.title not in sought and removed.isdisjoint(each.packages))
        left += [advised.get(each.title, each) for each in others]
        summary = wording.summary(changes, search.best.moves, constraints)
        plan = replace(
            ordinary,
            repairs=(*ordinary.repairs, *(Repair(each, summary or "the steps above cure it too") for each in cured)),
            left=tuple(left),
        )
        if was_tried:
            plan = replace(plan, basis="observed", trial=self._what_was_seen(search, bool(untried)))
        notes = [*(f"In a trial of this plan, {problem}" for problem in unclaimed), *self._notes(changes, search)]
        return self._advisor.with_steps(plan, steps, notes)

    def _what_was_seen(self, search: VersionSearch, has_untried_steps: bool) -> str:
        is_command_cured = self.options.until and not search.unsolved
        works = f"`{self.options.until}` succeeds" if is_command_cured else "what failed now imports"
        trials = counted(search.experiment.trials, "trial")
        seen = f"in a scratch copy, {works}, and nothing else broke ({trials})"
        return f"{seen}; the steps that change no wheel were not tried" if has_untried_steps else seen

    def _notes(self, changes: Changes, search: VersionSearch) -> Iterator[str]:
        if not (changes or self._base_steps):
            return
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
        advisor = self._advisor_for(replace(self.report, findings=(replace(finding, fixes=tuple(fixes)),)))
        if problems:
            said = [Fix(text) for text in self._why_unsolved(problems[0], search)]
        else:
            said = [Fix("it does not fail in a copy of the environment, so no trial can show a cure")]
        return replace(finding, fixes=(*said, *advisor.report().findings[0].fixes))

    def _why_unsolved(self, problem: Problem, search: VersionSearch) -> Iterator[str]:
        blame, constraints = problem.blame, search.constraints
        if problem not in search.exhausted:
            trials = counted(search.experiment.trials, "trial")
            yield f"the search ended after {trials}; --max-trials and --max-seconds allow more"
            return
        yield wording.why_nothing_helps(problem, constraints, self.options.allow_builds)
        if other := torch_that_would_do(blame, constraints, self.doctor.matrix):
            yield f"use another torch, which was not tried: {other}"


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
    keys.add(problem_of_finding(finding).key)
    return [each for each in problems if each.key in keys or finding.evidence == (each.blame.error,)]
