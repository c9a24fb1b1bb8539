"""Takes back the newest repair in the journal, last change first."""

import os
from dataclasses import replace

from envdoctor.frozen import frozen
from envdoctor.model.plan import Outcome
from envdoctor.repair import files
from envdoctor.repair.changes import Change, FileEdit, Leftover, PackageChange, Renamed, is_installable
from envdoctor.repair.environment import Environment, StepFailed
from envdoctor.repair.installing import Runner
from envdoctor.repair.interruptions import uninterrupted
from envdoctor.repair.inventory import Inventory
from envdoctor.repair.journal import Journal
from envdoctor.repair.recording import run_recorded
from envdoctor.repair.restoration import Moves, RestorationPlan, commands_for, install_commands, plan_restoration

# The second round takes back what the first one moved along the way, such as the pip that it had to bootstrap.
_ROUNDS = 2


class _NeedsReview(Exception):
    """The undo stops, and the user has to look."""


def undo(environment: Environment, runner: Runner, outcome: Outcome) -> None:
    """The outcome is filled as the work goes on, so that it is true after an interruption too."""
    if os.path.isdir(environment.state_folder):
        with environment.locked():
            files.sweep(environment.state_folder)
            journal = Journal(environment)
            if journal.entries:
                runner.say(f"undoing the repair of {journal.entries[-1].started}")
                _Undoing(environment, runner, journal, outcome).take_all_back()
                if not (outcome.changed or outcome.problems or outcome.notes):
                    outcome.notes.append("everything is as it was before that repair already")
                outcome.result = "failed" if outcome.problems else "undone"
                return
    outcome.notes.append(f"nothing to undo in {environment.prefix}")


@frozen
class _Undoing:
    environment: Environment
    runner: Runner
    journal: Journal
    outcome: Outcome

    def take_all_back(self) -> None:
        is_stuck = False
        for position in reversed(range(len(self.journal.changes))):
            change = self.journal.changes[position]
            # Within the environment, an earlier change can be taken back only after the later ones.
            if is_stuck and not (isinstance(change, Renamed) and not self.environment.owns(change.path)):
                continue
            try:
                self._take_back(change)
            except _NeedsReview:
                return
            except (StepFailed, OSError) as error:
                self.outcome.problems.append(f"{error}; this stays in {self.journal.path}, for another --undo")
                is_stuck = True

    def _take_back(self, change: Change) -> None:
        if isinstance(change, PackageChange):
            if change.after is None:
                self._review(change)
            else:
                self._restore_packages(change)
            return
        with uninterrupted():
            if isinstance(change, FileEdit):
                self._restore_file(change)
            elif isinstance(change, Renamed):
                self._rename_back(change.path, change.to)
            self.journal.amend(change, None)

    def _restore_file(self, edit: FileEdit) -> None:
        path = os.path.normpath(os.path.join(self.environment.prefix, edit.path))
        state = files.state_of(self.environment, edit)
        if state == "gone":
            self.outcome.problems.append(f"{path} has been removed since it was patched, so it is left at that")
        elif state == "changed":
            self.outcome.problems.append(
                f"{path} has changed since it was patched, so it is left alone; reinstall its package for the original"
            )
        elif state == "edited":
            self.outcome.changed = True
            files.revert_edit(self.environment, edit)
            self.outcome.done.append(f"restored {path}")
        else:
            files.revert_edit(self.environment, edit)
            self.outcome.notes.append(f"{path} is the original already")

    def _rename_back(self, path: str, to: str) -> None:
        if os.path.lexists(to) and os.path.lexists(path):
            self.outcome.problems.append(f"{to} keeps that name, because there is a new {path}")
        elif os.path.lexists(to):
            os.rename(to, path)
            self.outcome.changed = True
            self.outcome.done.append(f"renamed {to} back to {path}")
        elif not os.path.lexists(path):
            self.outcome.problems.append(f"{to} is gone, so {path} cannot be brought back")

    def _review(self, change: PackageChange) -> None:
        """For an installer whose end was not recorded. The first undo stops here if anything differs."""
        plan = plan_restoration(change, self.environment)
        if plan.left:
            self.outcome.problems.append(
                "an installer was cut short and its work was not recorded, so envdoctor cannot tell it from yours, "
                "and leaves these differences alone"
            )
        self._report_left(change, plan)
        if plan.left and not change.reported:
            self.journal.amend(change, replace(change, reported=True))
            self.outcome.notes.append("put back what you want, then run --undo again to go on with the rest")
            raise _NeedsReview
        self.journal.amend(change, None)

    def _restore_packages(self, change: PackageChange) -> None:
        # Half a metadata folder makes an installer fail, so those go first.
        self._remove_leftovers(change, [each for each in change.leftovers if files.is_broken_metadata(each.path)])
        remaining: PackageChange | None = change
        plan = plan_restoration(change, self.environment)
        for _ in range(_ROUNDS):
            if remaining and plan.moves.packages:
                remaining = self._move(plan.moves, remaining)
                plan = plan_restoration(remaining or PackageChange((), (), ()), self.environment)
        if plan.moves.packages:
            names = ", ".join(package.name for package in plan.moves.packages)
            raise StepFailed(f"the installer reported success, but these are not as they were: {names}")
        with uninterrupted():
            self._report_left(change, plan)
            if remaining:
                self._remove_leftovers(remaining, list(remaining.leftovers))
                self.journal.amend(remaining, None)

    def _move(self, moves: Moves, change: PackageChange) -> PackageChange | None:
        for verb, packages in (("remove", moves.remove), ("install", moves.install), ("reinstall", moves.reinstall)):
            if packages:
                self.runner.say(f"will {verb}: {', '.join(map(str, packages))}")
        needs_pip = any(not package.conda_build for package in moves.packages)
        if needs_pip and self.runner.bootstrap and "pip" not in Inventory(self.environment).packages:
            change = run_recorded(self.runner.bootstrap, change, self.runner, self.journal, self.outcome) or change
        try:
            # Half a set of versions is worse than either, so nothing moves unless all can.
            for command in install_commands(moves, self.runner.installer):
                self.runner.rehearse(command)
        except StepFailed as error:
            raise StepFailed(f"no package was moved, because {error}") from error
        commands = commands_for(moves, self.runner.installer)
        return run_recorded(commands, change, self.runner, self.journal, self.outcome)

    def _remove_leftovers(self, change: PackageChange, leftovers: list[Leftover]) -> None:
        if not leftovers:
            return
        if not all(map(is_installable, change.before)):
            # They may be all that is left of a package that no index has.
            example = os.path.join(self.environment.prefix, change.leftovers[0].path)
            note = f"the installer's leftovers stay, such as {example}"
            if note not in self.outcome.notes:
                self.outcome.notes.append(note)
            return
        with uninterrupted():
            owned = Inventory(self.environment).recorded_files()
            if count := files.remove_leftovers(self.environment, leftovers, owned):
                self.outcome.changed = True
                self.outcome.done.append(f"deleted files that an installer left half done: {count}")

    def _report_left(self, change: PackageChange, plan: RestorationPlan) -> None:
        self.outcome.problems += [*plan.left, *change.left]
        commands = commands_for(plan.withheld, self.runner.installer)
        self.outcome.by_hand += map(self.runner.for_shell, commands)
