"""Makes a plan's changes, each journalled first. Whatever can be tried beforehand is tried before any of them."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Protocol

from envdoctor.errors import UsageError
from envdoctor.fixes.installers import Conda
from envdoctor.fixes.steps import PackageStep, installed_by, is_valid, removed_by
from envdoctor.model.fix import Install, Patch, Rebuild, Rename, Step
from envdoctor.model.plan import Outcome
from envdoctor.model.versions import canonical_name
from envdoctor.repair import files
from envdoctor.repair.changes import PackageChange, Renamed
from envdoctor.repair.environment import StepFailed
from envdoctor.repair.files import Correction
from envdoctor.repair.installing import Runner, uninterrupted
from envdoctor.repair.inventory import Inventory
from envdoctor.repair.journal import Journal
from envdoctor.repair.recording import Recording


class Patcher(Protocol):
    """What `PATCHER(request, matrix)` in a pack's `patch.py` gives. Its methods raise StepFailed."""

    def correction(self) -> Correction | None:
        """None where the file is right already."""

    def cases(self) -> list[Any]:
        """What to prove the patch with, gathered before it is made."""

    def prove(self, cases: list[Any]) -> Iterator[str]:
        """A line for each thing that was seen to work."""


def conda_packages_in(steps: Sequence[Step], conda: Conda) -> list[str]:
    """The packages of these steps that are conda's, or would come from it."""
    owned = [name for name in _names(steps) if name in conda.distributions]
    installs = (step for step in steps if isinstance(step, Install))
    coming = [name for step in installs for name in step.versions if conda.installs(name, step)]
    return list(dict.fromkeys(owned + coming))


@dataclass
class Repairer:
    runner: Runner
    # Filled as the work goes on, so that it is true after an interruption too.
    outcome: Outcome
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
        if not (names := _names(steps)):
            return []
        self.runner.installer.require_pip_at_hand()
        installed = Inventory(self.runner.environment).packages
        fragile = [installed[name] for name in names if name in installed and not installed[name].is_installable]
        return [f"{package} is not from an index, so --undo could not bring it back" for package in fragile]

    def apply(self, steps: Sequence[Step]) -> None:
        with self.runner.environment.locked():
            self._journal = Journal(self.runner.environment)
            self._journal.begin()
            try:
                self._rehearse(steps)
                self._carry_out(steps)
                self._journal.finish()
                self.outcome.result = "applied" if self.outcome.changed else "unchanged"
            except (StepFailed, OSError) as error:
                state = "the steps after it were not run" if self.outcome.changed else "nothing is left changed"
                self.outcome.problems.append(f"{error}; {state}")
                self.outcome.result = "failed"

    def _rehearse(self, steps: Sequence[Step]) -> None:
        installer = self.runner.installer
        for step in steps:
            if isinstance(step, Rename):
                files.require_renamable(step.path, step.to)
        for position, step in enumerate(step for step in steps if isinstance(step, PackageStep)):
            if installer.lacks_pip:
                self.runner.say("no dry run: pip has to be installed first")
            elif isinstance(step, Rebuild) and position:
                self.runner.say(f"no dry run for {step.name}: it is built against what the steps before it install")
            elif isinstance(step, Install) and (selectors := installer.conda.in_the_way_of(step)):
                self.runner.say(f"no dry run: conda finds no solution until {', '.join(selectors)} is removed")
            else:
                for command in installer.commands(step):
                    self.runner.rehearse(command)

    def _carry_out(self, steps: Sequence[Step]) -> None:
        for is_packages, group in groupby(steps, lambda step: isinstance(step, PackageStep)):
            if is_packages:
                self._install([step for step in group if isinstance(step, PackageStep)])
                continue
            for step in group:
                if isinstance(step, Rename):
                    self._rename(Renamed(step.path, step.to))
                elif isinstance(step, Patch) and (correction := self._correction(step)):
                    self._patch(self.patcher(step.id), correction)

    def _install(self, steps: list[PackageStep]) -> None:
        commands = [command for step in steps for command in self.runner.installer.commands(step)]
        change = PackageChange(_names(steps), before=(), after=())
        self._journal.add(change)
        Recording(change, self._journal, self.outcome).run(self.runner, self.runner.installer.bootstrap + commands)

    def _rename(self, change: Renamed) -> None:
        files.require_renamable(change.path, change.to)
        with uninterrupted():
            self._journal.add(change)
            try:
                os.rename(change.path, change.to)
            except OSError:
                self._journal.drop(change)
                raise
            self.outcome.changed = True
            self.outcome.done.append(f"renamed {change.path} to {change.to}")

    def _correction(self, step: Patch) -> Correction | None:
        """Shown again only if an installer, or another run, has changed the file since."""
        correction = self.patcher(step.id).correction()
        if correction and not self.runner.environment.owns(correction.path):
            raise StepFailed(f"{correction.path} is outside this environment, so it is left alone")
        if correction and correction != self._shown:
            self.show_diff(correction.diff)
        self._shown = correction
        return correction

    def _patch(self, patcher: Patcher, correction: Correction) -> None:
        environment, cases, changed_before = self.runner.environment, patcher.cases(), self.outcome.changed
        edit = files.describe_edit(environment, correction)
        try:
            with uninterrupted():
                self._journal.add(edit)
                self.outcome.changed = True
                files.make_edit(environment, edit, correction.after)
            self.runner.say("patched; compiling a test kernel")
            self.outcome.done += [f"patched {correction.path}", *patcher.prove(cases)]
        except BaseException as error:
            # A patch that is not proven never stays.
            with uninterrupted():
                files.revert_edit(environment, edit)
                self.outcome.changed = changed_before
                self._journal.drop(edit)
            if isinstance(error, StepFailed | OSError):
                raise StepFailed(f"the patch was taken back: {error}") from error
            raise


def _names(steps: Sequence[Step]) -> tuple[str, ...]:
    rebuilt = (step.name for step in steps if isinstance(step, Rebuild))
    return tuple(dict.fromkeys(map(canonical_name, (*removed_by(steps), *installed_by(steps), *rebuilt))))
