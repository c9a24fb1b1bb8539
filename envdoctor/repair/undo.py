"""Takes back the newest repair in the journal, last change first."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from envdoctor.model.plan import Outcome
from envdoctor.repair import files
from envdoctor.repair.changes import FileEdit, Leftover, PackageChange, Renamed
from envdoctor.repair.environment import StepFailed
from envdoctor.repair.installing import Runner, uninterrupted
from envdoctor.repair.inventory import Inventory
from envdoctor.repair.journal import Journal
from envdoctor.repair.recording import Recording
from envdoctor.repair.restoration import Moves, WayBack, commands_for, install_commands, unrecorded_differences

# The second round takes back what the first one moved along the way, such as the pip that it had to bootstrap.
_ROUNDS = 2


def undo(runner: Runner, outcome: Outcome) -> None:
    """The outcome is filled as the work goes on, so that it is true after an interruption too."""
    environment = runner.environment
    if os.path.isdir(environment.state_folder):
        with environment.locked():
            files.sweep(environment.state_folder)
            journal = Journal(environment)
            if journal.entries:
                _Undoing(runner, journal, outcome).take_all_back()
                return
    outcome.notes.append(f"nothing to undo in {environment.prefix}")


class _Undoing:
    def __init__(self, runner: Runner, journal: Journal, outcome: Outcome) -> None:
        self.runner, self.journal, self.outcome, self.environment = runner, journal, outcome, runner.environment

    def take_all_back(self) -> None:
        outcome, repair, is_stuck = self.outcome, self.journal.entries[-1], False
        self.runner.say(f"undoing the repair of {repair.started}")
        for change in reversed(repair.changes):
            # Within the environment, an earlier change can be taken back only after the later ones.
            if is_stuck and not (isinstance(change, Renamed) and not self.environment.owns(change.path)):
                continue
            try:
                if isinstance(change, FileEdit):
                    self._restore_file(change)
                elif isinstance(change, Renamed):
                    self._rename_back(change)
                elif isinstance(change, PackageChange) and change.after is not None:
                    self._restore_packages(change)
                elif isinstance(change, PackageChange) and self._stops_for_review(change):
                    break
            except (StepFailed, OSError) as error:
                outcome.problems.append(f"{error}; this stays in {self.journal.path}, for another --undo")
                is_stuck = True
        if not (outcome.changed or outcome.problems or outcome.notes):
            outcome.notes.append("everything is as it was before that repair already")
        outcome.result = "failed" if outcome.problems else "undone"

    @uninterrupted()
    def _restore_file(self, edit: FileEdit) -> None:
        path, state = self.environment.absolute(edit.path), files.state_of(self.environment, edit)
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
        self.journal.drop(edit)

    @uninterrupted()
    def _rename_back(self, change: Renamed) -> None:
        path, to = change.path, change.to
        if os.path.lexists(to) and os.path.lexists(path):
            self.outcome.problems.append(f"{to} keeps that name, because there is a new {path}")
        elif os.path.lexists(to):
            os.rename(to, path)
            self.outcome.changed = True
            self.outcome.done.append(f"renamed {to} back to {path}")
        elif not os.path.lexists(path):
            self.outcome.problems.append(f"{to} is gone, so {path} cannot be brought back")
        self.journal.drop(change)

    def _stops_for_review(self, change: PackageChange) -> bool:
        """Nobody saw this installer end, so any difference may be the user's. Only the first undo stops at one."""
        differences, withheld = unrecorded_differences(change, Inventory(self.environment))
        if differences:
            self.outcome.problems.append(
                "an installer was cut short and its work was not recorded, so envdoctor cannot tell it from yours, "
                "and leaves these differences alone"
            )
        self._report_left(change, differences, withheld)
        if change.reported or not differences:
            self.journal.drop(change)
            return False
        change.reported = True
        self.journal.save()
        self.outcome.notes.append("put back what you want, then run --undo again to go on with the rest")
        return True

    def _restore_packages(self, change: PackageChange) -> None:
        # Half a metadata folder makes an installer fail, so those go first.
        self._remove_leftovers(change, [each for each in change.leftovers if _is_in_metadata(each.path)])
        way_back = WayBack(change, Inventory(self.environment))
        for _ in range(_ROUNDS):
            if way_back.moves.packages:
                self._move(way_back.moves, change)
                way_back = WayBack(change, Inventory(self.environment))
        if names := ", ".join(package.name for package in way_back.moves.packages):
            raise StepFailed(f"the installer reported success, but these are not as they were: {names}")
        with uninterrupted():
            self._report_left(change, way_back.left.values(), way_back.withheld)
            self._remove_leftovers(change, change.leftovers)
            self.journal.drop(change)

    def _move(self, moves: Moves, change: PackageChange) -> None:
        installer = self.runner.installer
        for verb, packages in (("remove", moves.remove), ("install", moves.install), ("reinstall", moves.reinstall)):
            if packages:
                self.runner.say(f"will {verb}: {', '.join(map(str, packages))}")
        needs_pip = installer.lacks_pip and any(not package.conda_build for package in moves.packages)
        if needs_pip and "pip" not in Inventory(self.environment).packages:
            installer.require_pip_at_hand()
            Recording(change, self.journal, self.outcome).run(self.runner, installer.bootstrap)
        try:
            # Half a set of versions is worse than either, so nothing moves unless all can.
            for command in install_commands(moves, installer):
                self.runner.rehearse(command)
        except StepFailed as error:
            raise StepFailed(f"no package was moved, because {error}") from error
        Recording(change, self.journal, self.outcome).run(self.runner, commands_for(moves, installer))

    @uninterrupted()
    def _remove_leftovers(self, change: PackageChange, leftovers: Sequence[Leftover]) -> None:
        if not leftovers:
            return
        if not all(package.is_installable for package in change.before):
            # They may be all that is left of a package that no index has.
            note = f"the installer's leftovers stay, such as {self.environment.absolute(change.leftovers[0].path)}"
            if note not in self.outcome.notes:
                self.outcome.notes.append(note)
        elif count := files.remove_leftovers(self.environment, leftovers, Inventory(self.environment).recorded_files()):
            self.outcome.changed = True
            self.outcome.done.append(f"deleted files that an installer left half done: {count}")

    def _report_left(self, change: PackageChange, left: Iterable[str], withheld: Moves) -> None:
        self.outcome.problems += [*left, *change.left]
        self.outcome.by_hand += map(self.runner.for_shell, commands_for(withheld, self.runner.installer))


def _is_in_metadata(path: str) -> bool:
    """In a folder that an installer would try to read."""
    return any(part.endswith(".dist-info") and not part.startswith("~") for part in Path(path).parts)
