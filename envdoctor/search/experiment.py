"""One trial: make a change in the scratch copy with the real installer, and run there what failed."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from envdoctor.diagnosis import Doctor, Request, probe_only
from envdoctor.fixes.installers import Conda, Installer
from envdoctor.fixes.steps import PackageStep
from envdoctor.frozen import frozen
from envdoctor.model.fact import known
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Install, Uninstall
from envdoctor.model.imports import Blame, Imports
from envdoctor.model.report import Report
from envdoctor.phrases import first_few
from envdoctor.probes import scratch
from envdoctor.probes.examination import Progress
from envdoctor.probes.imports import probe_imports
from envdoctor.probes.imports.providers import Providers
from envdoctor.probes.records import probe_records
from envdoctor.search.index import Index, installer_error
from envdoctor.search.problems import Problem, ProblemKey, failures_behind, problems_of
from envdoctor.search.scratch_copy import ScratchCopy

# The new version of each distribution that changes. None removes it.
Changes = Mapping[str, str | None]


class OutOfBudget(Exception):
    pass


@frozen
class SearchOptions:
    """What the user asks of a search, and how they are kept informed."""

    until: str | None
    keep: tuple[str, ...]
    allow_builds: bool
    most_trials: int
    most_seconds: float
    progress: Progress
    say: Callable[[str], None]


@frozen
class TrialResult:
    problems: tuple[Problem, ...] = ()
    # The installer's error, if the change could not be made.
    refused: str = ""

    @property
    def works(self) -> bool:
        return not (self.problems or self.refused)


def removed_in(changes: Changes) -> set[str]:
    return {name for name, version in changes.items() if version is None}


def new_versions(changes: Changes, most: int | None = None) -> str:
    named = [f"{name} {version}" if version else f"without {name}" for name, version in changes.items()]
    return first_few(named, most or len(named))


def steps_for(changes: Changes) -> tuple[PackageStep, ...]:
    removed = tuple(sorted(removed_in(changes)))
    pins = tuple(sorted(f"{name}=={version}" for name, version in changes.items() if version))
    steps: list[PackageStep] = [Uninstall(removed)] if removed else []
    return (*steps, Install(pins, exact=True)) if pins else tuple(steps)


class Experiment:
    """Makes the scratch copy. Removing that can take a minute, so it is left to `scratch.remove_all`."""

    def __init__(
        self, doctor: Doctor, request: Request, installer: Installer, options: SearchOptions, names: Sequence[str]
    ) -> None:
        self.doctor, self.options = doctor, options
        installer.require_pip_at_hand()
        host, folder = replace(request.host, timeout=request.timeout), scratch.create()
        self.index = Index(replace(installer, conda=Conda()), host, folder, options.allow_builds)
        # Before the slow work, so that a machine without an index is told at once.
        if names and not installer.lacks_pip:
            self.index.newest(names[0])
        options.progress(label := "copying the environment", False)
        records = probe_only([probe_records], request, doctor.matrix)["records"]
        self.copy = ScratchCopy(installer.python, records, host, folder)
        options.progress(label, True)
        self.index.installer = replace(self.index.installer, python=self.copy.python)
        if installer.lacks_pip:
            self.index.run([self.copy.executable, "-m", "ensurepip"])
            self.copy.settle()
        in_the_copy = replace(request, python=self.copy.executable, host=host)
        self.request = in_the_copy.with_variables({"ENVDOCTOR_SCRATCH_COPY": self.copy.prefix})
        # The ordinary plan's changes of packages, which every trial begins with.
        self.base_steps: Sequence[PackageStep] = ()
        # The errors that the search is not about, and the distributions that have to import in the end.
        self.excused: list[Finding] = []
        self.must_import: set[str] = set()
        self.trials, self._began = 0, time.monotonic()
        # The changes that the copy has. None before the first trial, and after the installer has failed.
        self._installed: Changes | None = None
        self._is_dirty = False

    @property
    def is_nearly_spent(self) -> bool:
        """Whether only the trial that confirms a result is left."""
        options = self.options
        return self.trials + 1 >= options.most_trials or time.monotonic() > self._began + 0.8 * options.most_seconds

    def examine(self) -> Report:
        """The whole check, of the copy as it is."""
        program = replace(self.request.program, packages=tuple(sorted(self.must_import)))
        return self.doctor.judge(self.doctor.examine(replace(self.request, program=program), self.options.progress))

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
        self.options.progress(label, False)
        try:
            if refused := self.install(changes):
                self.options.say(f"{label}: {refused}")
                return TrialResult(refused=refused)
            stages = [self._import_problems(set(watched) - removed_in(changes)), self.command_problems()]
            if whole:
                stages.append(self._check_problems(changes))
            # A stage runs only when those before it have found nothing.
            for stage in stages:
                if problems := tuple(each for each in stage if each.key not in ignored):
                    break
        finally:
            self.options.progress(label, True)
        success = "works" if whole else "the failure is gone"
        self.options.say(f"{label}: {problems[0] if problems else success}")
        return TrialResult(problems)

    def command_problems(self) -> Iterator[Problem]:
        if self.options.until and (done := self.copy.run_in_shell(self.options.until)).failure:
            yield Problem.of_command(done, self.providers(), self.request.host)

    def problems_in(self, report: Report) -> Iterator[Problem]:
        errors = [each for each in report.findings if each.severity == "error"]
        accepted = [each for each in errors if any(map(each.is_same_as, self.excused))] + list(report.ignored)
        others = {failure for finding in accepted for failure in failures_behind(finding, report)}
        failures = (failure for failure in report.snapshot.known_imports.failures if failure not in others)
        yield from problems_of(failures, self.must_import, report.snapshot.smoke)
        for finding in errors:
            if finding not in accepted and not failures_behind(finding, report):
                yield Problem.of_finding(finding)

    def _import_problems(self, watched: set[str]) -> Iterator[Problem]:
        program = replace(self.request.program, packages=tuple(sorted(watched)), only_these=True)
        if watched or program.modules or program.sources:
            request = replace(self.request, program=program)
            imports = known(probe_only([probe_imports], request, self.doctor.matrix)["imports"]) or Imports()
            excused = {name for finding in self.excused for name in finding.packages}
            yield from (each for each in problems_of(imports.failures, watched) if each.blame.provider not in excused)

    def _check_problems(self, changes: Changes) -> Iterator[Problem]:
        report = self.examine()
        yield from self.problems_in(report)
        imports = report.snapshot.known_imports
        tried = {*imports.imported, *(failure.package for failure in imports.failures), *removed_in(changes)}
        for each in imports.left_out:
            # Wanting a GPU or a display is as far as a package gets on this machine.
            if each.name in self.must_import - tried and not each.reason.startswith("it needs "):
                yield Problem(Blame("unknown", each.reason, each.name), each.name)
