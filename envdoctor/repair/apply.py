"""Makes a plan's changes, each journalled first. Whatever can be tried beforehand is tried before any of them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from envdoctor.errors import UsageError
from envdoctor.fixes.conda import Conda
from envdoctor.fixes.steps import PackageStep, installed_by, is_valid, removed_by
from envdoctor.model.fix import Install, Patch, Rebuild, Rename, Step
from envdoctor.model.plan import Outcome
from envdoctor.model.versions import canonical_name
from envdoctor.repair import files
from envdoctor.repair.changes import PackageChange, Renamed, is_installable
from envdoctor.repair.environment import Environment, StepFailed
from envdoctor.repair.installing import Runner
from envdoctor.repair.interruptions import uninterrupted
from envdoctor.repair.inventory import Inventory
from envdoctor.repair.journal import Journal
from envdoctor.repair.patches import Correction, Patcher
from envdoctor.repair.recording import run_recorded


def changes_in(steps: Sequence[Step]) -> list[Step]:
    """The steps that envdoctor makes itself."""
    return [step for step in steps if isinstance(step, PackageStep | Rename | Patch)]


def conda_packages_in(steps: Sequence[Step], conda: Conda) -> list[str]:
    """The packages of these steps that are conda's, or would come from it."""
    owned = [name for name in _names(steps) if name in conda.distributions]
    installs = (step for step in steps if isinstance(step, Install))
    coming = [name for step in installs for name in step.versions if conda.installs(name, step)]
    return list(dict.fromkeys(owned + coming))


@dataclass
class Repairer:
    environment: Environment
    runner: Runner
    patcher: Callable[[str], Patcher]
    show_diff: Callable[[list[str]], None]
    _shown: Correction | None = None

    def preview(self, steps: Sequence[Step]) -> list[str]:
        """Show a patch's diff, and refuse what cannot be done. Returns what an undo could not bring back."""
        for step in steps:
            if not is_valid(step):
                raise UsageError(f"the plan holds a name that cannot be given to an installer: {step}")
            if isinstance(step, Patch):
                try:
                    self._correction(step)
                except StepFailed as error:
                    raise UsageError(str(error)) from error
        names = _names(steps)
        if names:
            self.runner.installer.require_pip_at_hand()
        installed = Inventory(self.environment).packages if names else {}
        fragile = [installed[name] for name in names if name in installed and not is_installable(installed[name])]
        return [f"{package} is not from an index, so --undo could not bring it back" for package in fragile]

    @property
    def has_patch_to_make(self) -> bool:
        return self._shown is not None

    def apply(self, steps: Sequence[Step], outcome: Outcome) -> None:
        """The outcome is filled as the work goes on, so that it is true after an interruption too."""
        with self.environment.locked():
            journal = Journal(self.environment)
            journal.begin()
            try:
                self._rehearse(steps)
                for is_packages, group in groupby(steps, lambda step: isinstance(step, PackageStep)):
                    if is_packages:
                        self._install([step for step in group if isinstance(step, PackageStep)], journal, outcome)
                    else:
                        self._change_files(list(group), journal, outcome)
                journal.finish()
            except (StepFailed, OSError) as error:
                state = "the steps after it were not run" if outcome.changed else "nothing is left changed"
                outcome.problems.append(f"{error}; {state}")
        if outcome.problems:
            outcome.result = "failed"
        elif outcome.changed:
            outcome.result = "applied"

    def _rehearse(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Rename):
                files.require_renamable(step.path, step.to)
        for position, step in enumerate(step for step in steps if isinstance(step, PackageStep)):
            if self.runner.bootstrap:
                self.runner.say("no dry run: pip has to be installed first")
            elif isinstance(step, Rebuild) and position:
                self.runner.say(f"no dry run for {step.name}: it is built against what the steps before it install")
            elif isinstance(step, Install) and (selectors := self.runner.installer.conda.in_the_way_of(step)):
                self.runner.say(f"no dry run: conda finds no solution until {', '.join(selectors)} is removed")
            else:
                for command in self.runner.installer.commands(step):
                    self.runner.rehearse(command)

    def _install(self, steps: list[PackageStep], journal: Journal, outcome: Outcome) -> None:
        commands = [command for step in steps for command in self.runner.installer.commands(step)]
        change = PackageChange(_names(steps), before=(), after=())
        run_recorded([*self.runner.bootstrap, *commands], change, self.runner, journal, outcome)

    def _change_files(self, steps: list[Step], journal: Journal, outcome: Outcome) -> None:
        for step in steps:
            if isinstance(step, Rename):
                _rename(Renamed(step.path, step.to), journal, outcome)
            elif isinstance(step, Patch) and (correction := self._correction(step)):
                self._patch(self.patcher(step.id), correction, journal, outcome)

    def _correction(self, step: Patch) -> Correction | None:
        """Shown again only if an installer, or another run, has changed the file since."""
        correction = self.patcher(step.id).correction()
        if correction and not self.environment.owns(correction.path):
            raise StepFailed(f"{correction.path} is outside this environment, so it is left alone")
        if correction and correction != self._shown:
            self.show_diff(correction.diff)
        self._shown = correction
        return correction

    def _patch(self, patcher: Patcher, correction: Correction, journal: Journal, outcome: Outcome) -> None:
        cases = patcher.cases()
        edit = files.describe_edit(self.environment, correction.path, correction.before, correction.after)
        changed_before = outcome.changed
        try:
            with uninterrupted():
                journal.add(edit)
                outcome.changed = True
                files.make_edit(self.environment, edit, correction.after)
            self.runner.say("patched; compiling a test kernel")
            proofs = list(patcher.prove(cases))
        except BaseException as error:
            # A patch that is not proven never stays.
            with uninterrupted():
                files.revert_edit(self.environment, edit)
                outcome.changed = changed_before
                journal.amend(edit, None)
            if isinstance(error, StepFailed | OSError):
                raise StepFailed(f"the patch was taken back: {error}") from error
            raise
        outcome.done += [f"patched {correction.path}", *proofs]


def _rename(change: Renamed, journal: Journal, outcome: Outcome) -> None:
    files.require_renamable(change.path, change.to)
    with uninterrupted():
        journal.add(change)
        try:
            os.rename(change.path, change.to)
        except OSError:
            journal.amend(change, None)
            raise
        outcome.changed = True
        outcome.done.append(f"renamed {change.path} to {change.to}")


def _names(steps: Sequence[Step]) -> tuple[str, ...]:
    rebuilt = (step.name for step in steps if isinstance(step, Rebuild))
    return tuple(dict.fromkeys(map(canonical_name, (*removed_by(steps), *installed_by(steps), *rebuilt))))
