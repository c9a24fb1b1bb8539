"""One trial: make a change in the scratch copy with the real installer, and run there what failed."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from envdoctor.diagnosis import Doctor, Request, probe_only
from envdoctor.fixes.steps import PackageStep
from envdoctor.frozen import frozen
from envdoctor.model.fact import known
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Install, Uninstall
from envdoctor.model.imports import Blame, Imports
from envdoctor.model.report import Report
from envdoctor.probes.examination import Progress
from envdoctor.probes.imports import probe_imports
from envdoctor.probes.imports.providers import Providers
from envdoctor.probes.records import probe_records
from envdoctor.search.constraints import Changes, removed_in
from envdoctor.search.index import Index, installer_error
from envdoctor.search.problems import (
    Problem,
    ProblemKey,
    failures_behind,
    problem_of_command,
    problem_of_finding,
    problems_of,
)
from envdoctor.search.scratch_copy import ScratchCopy
from envdoctor.search.wording import new_versions


class OutOfBudget(Exception):
    pass


@frozen
class SearchOptions:
    """What the user asks of a search."""

    until: str | None
    keep: tuple[str, ...]
    allow_builds: bool
    most_trials: int
    most_seconds: float


@frozen
class TrialResult:
    problems: tuple[Problem, ...] = ()
    # The installer's error, if the change could not be made.
    refused: str = ""

    @property
    def works(self) -> bool:
        return not (self.problems or self.refused)


def steps_for(changes: Changes) -> tuple[PackageStep, ...]:
    removed = tuple(sorted(removed_in(changes)))
    pins = tuple(sorted(f"{name}=={version}" for name, version in changes.items() if version))
    steps: list[PackageStep] = [Uninstall(removed)] if removed else []
    return (*steps, Install(pins, exact=True)) if pins else tuple(steps)


@dataclass
class Experiment:
    doctor: Doctor
    # For the scratch copy.
    request: Request
    copy: ScratchCopy
    index: Index
    options: SearchOptions
    progress: Progress
    say: Callable[[str], None]
    # The ordinary plan's changes of packages, which every trial begins with.
    base_steps: Sequence[PackageStep] = ()
    # The errors that the search is not about, and the distributions that have to import in the end.
    excused: list[Finding] = field(default_factory=list)
    must_import: set[str] = field(default_factory=set)
    trials: int = 0
    _began: float = field(default_factory=time.monotonic)
    # The changes that the copy has. None before the first trial, and after the installer has failed.
    _installed: Changes | None = None
    _is_dirty: bool = False

    @property
    def is_nearly_spent(self) -> bool:
        """Whether only the trial that confirms a result is left."""
        options = self.options
        return self.trials + 1 >= options.most_trials or time.monotonic() > self._began + 0.8 * options.most_seconds

    def examine(self) -> Report:
        """The whole check, of the copy as it is."""
        program = replace(self.request.program, packages=tuple(sorted(self.must_import)))
        return self.doctor.judge(self.doctor.examine(replace(self.request, program=program), self.progress))

    def providers(self) -> Providers:
        return Providers(probe_only([probe_records], self.request, self.doctor.matrix)["records"])

    def install(self, changes: Changes) -> str:
        """Bring the copy to the base steps and these changes. Returns the installer's error, if there is one."""
        if changes == self._installed:
            return ""
        if self._is_dirty or self.options.until:
            self.copy.reset()
        steps = (*self.base_steps, *steps_for(changes))
        self._installed, self._is_dirty = None, bool(steps)
        for step in steps:
            for command in self.index.installer.commands(step):
                if (done := self.index.run(command)).failure:
                    return installer_error(done)
        self._installed = changes
        return ""

    def run(
        self, changes: Changes, watched: Collection[str], ignored: Collection[ProblemKey], whole: bool = True
    ) -> TrialResult:
        """The `watched` packages come first, since they are the likeliest to fail and the quickest to try."""
        if self.trials >= self.options.most_trials or time.monotonic() > self._began + self.options.most_seconds:
            raise OutOfBudget
        self.trials += 1
        label = f"trial {self.trials}: {new_versions(changes, 3) or 'the plan'}"
        self.progress(label, False)
        try:
            if refused := self.install(changes):
                self.say(f"{label}: {refused}")
                return TrialResult(refused=refused)
            stages = [self._import_problems(set(watched) - removed_in(changes)), self.command_problems()]
            if whole:
                stages.append(self._check_problems(changes))
            problems = _first_problems(stages, ignored)
        finally:
            self.progress(label, True)
        success = "works" if whole else "the failure is gone"
        self.say(f"{label}: {problems[0] if problems else success}")
        return TrialResult(problems)

    def command_problems(self) -> Iterator[Problem]:
        if self.options.until and (done := self.copy.run_in_shell(self.options.until)).failure:
            yield problem_of_command(done, self.providers(), self.request.host)

    def problems_in(self, report: Report) -> Iterator[Problem]:
        snapshot = report.snapshot
        imports = known(snapshot.imports) or Imports()
        errors = [each for each in report.findings if each.severity == "error"]
        accepted = [each for each in errors if any(map(each.is_same_as, self.excused))] + list(report.ignored)
        others = {failure for finding in accepted for failure in failures_behind(finding, report)}
        failures = tuple(failure for failure in imports.failures if failure not in others)
        yield from problems_of(replace(imports, failures=failures), self.must_import, snapshot.smoke)
        for finding in errors:
            if finding not in accepted and not failures_behind(finding, report):
                yield problem_of_finding(finding)

    def _import_problems(self, watched: set[str]) -> Iterator[Problem]:
        program = replace(self.request.program, packages=tuple(sorted(watched)), only_these=True)
        if watched or program.modules or program.sources:
            request = replace(self.request, program=program)
            imports = known(probe_only([probe_imports], request, self.doctor.matrix)["imports"]) or Imports()
            excused = {name for finding in self.excused for name in finding.packages}
            yield from (each for each in problems_of(imports, watched) if each.blame.provider not in excused)

    def _check_problems(self, changes: Changes) -> Iterator[Problem]:
        report = self.examine()
        yield from self.problems_in(report)
        imports = known(report.snapshot.imports) or Imports()
        tried = {*imports.imported, *(failure.package for failure in imports.failures), *removed_in(changes)}
        for each in imports.left_out:
            # Wanting a GPU or a display is as far as a package gets on this machine.
            if each.name in self.must_import - tried and not each.reason.startswith("it needs "):
                yield Problem(Blame("unknown", each.reason, each.name), each.name)


def _first_problems(stages: Sequence[Iterator[Problem]], ignored: Collection[ProblemKey]) -> tuple[Problem, ...]:
    """A stage runs only when those before it have found nothing."""
    for stage in stages:
        if problems := tuple(each for each in stage if each.key not in ignored):
            return problems
    return ()
