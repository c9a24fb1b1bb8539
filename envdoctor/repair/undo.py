"""Takes back the newest repair in the journal, last change first."""

import os
from collections.abc import Sequence
from dataclasses import replace

from envdoctor.fixes.conda import Conda
from envdoctor.fixes.installers import Command
from envdoctor.frozen import frozen
from envdoctor.model.fix import Install, Uninstall
from envdoctor.model.outcome import Outcome
from envdoctor.repair import files
from envdoctor.repair.changes import Change, FileEdit, Installed, PackageChange, Renamed, Restoration
from envdoctor.repair.installing import Runner
from envdoctor.repair.inventory import Inventory
from envdoctor.repair.journal import Journal
from envdoctor.repair.restoration import plan_restoration
from envdoctor.repair.site import Site, StepFailed


def undo(site: Site, runner: Runner) -> Outcome:
    nothing = Outcome(notes=[f"nothing to undo in {site.prefix}"])
    if not os.path.isdir(site.state_folder):
        return nothing
    with site.locked():
        files.sweep(site.state_folder)
        journal = Journal(site)
        if not journal.entries:
            return nothing
        runner.say(f"undoing the repair of {journal.entries[-1].started}")
        outcome = Outcome()
        for change in reversed(journal.changes):
            try:
                _Undoing(site, runner, journal, outcome).take_back(change)
            except (StepFailed, OSError) as error:
                outcome.problems.append(f"{error}; this stays in {journal.path}, for another --undo")
    outcome.result = "failed" if outcome.problems else "undone"
    return outcome


@frozen
class _Undoing:
    site: Site
    runner: Runner
    journal: Journal
    outcome: Outcome

    def take_back(self, change: Change) -> None:
        if isinstance(change, PackageChange):
            restoration = plan_restoration(change, Inventory(self.site))
            self.journal.amend(change, restoration)
            change = restoration
        match change:
            case FileEdit():
                self._restore_file(change)
            case Renamed(path, to):
                self._rename_back(path, to)
            case Restoration():
                self._restore_packages(change)
        self.journal.amend(change, None)

    def _restore_file(self, edit: FileEdit) -> None:
        path = os.path.normpath(os.path.join(self.site.prefix, edit.path))
        self.runner.say(f"restoring {path}")
        if files.revert_edit(self.site, edit):
            self.outcome.done.append(f"restored {path}")
        else:
            self.outcome.problems.append(
                f"{path} has changed since it was patched, so it is left alone; reinstall its package for the original"
            )

    def _rename_back(self, path: str, to: str) -> None:
        if os.path.lexists(to) and os.path.lexists(path):
            self.outcome.problems.append(f"{to} keeps that name, because there is a new {path}")
        elif os.path.lexists(to):
            self.runner.say(f"renaming {to} to {path}")
            os.rename(to, path)
            self.outcome.done.append(f"renamed {to} back to {path}")
        elif not os.path.lexists(path):
            self.outcome.problems.append(f"{to} is gone, so {path} cannot be brought back")

    def _restore_packages(self, restoration: Restoration) -> None:
        self.outcome.problems += restoration.left
        present = Inventory(self.site)
        self.outcome.notes += [f"an interrupted pip left {path}" for path in present.debris if not restoration.left]
        remove = [package for package in restoration.remove if package.key in present.packages]
        for verb, packages in (("remove", remove), ("install", restoration.install)):
            if packages:
                self.runner.say(f"will {verb}: {', '.join(map(str, packages))}")
        for command in self.runner.bootstrap if restoration.install else ():
            self.runner.run(command)
        self._require_available(restoration.install)
        # Removals first, since they delete shared files. A pip that the repair brought is needed to the end.
        pip = [package for package in remove if package.key == "pip"]
        early = [package for package in remove if package not in pip]
        for command in (*self._removals(early), *self._installs(restoration.install), *self._removals(pip)):
            self.runner.run(command)
        self.outcome.done += [f"removed {package}" for package in remove]
        self.outcome.done += [f"restored {package}" for package in restoration.install]

    def _require_available(self, packages: Sequence[Installed]) -> None:
        """Half a set of versions is worse than either, so nothing moves unless all can."""
        try:
            for command in self._installs(packages):
                self.runner.rehearse(command)
        except StepFailed as error:
            raise StepFailed(f"no package was moved, because {error}") from error

    def _removals(self, packages: Sequence[Installed]) -> list[Command]:
        condas = frozenset(package.name for package in packages if package.conda_build)
        return replace(self.runner.installer, conda=Conda(condas)).commands(Uninstall(tuple(p.name for p in packages)))

    def _installs(self, packages: Sequence[Installed]) -> list[Command]:
        commands = []
        if condas := [package for package in packages if package.conda_build]:
            conda = replace(self.runner.installer, conda=Conda(frozenset(package.name for package in condas)))
            (command,) = conda.commands(Install(tuple(f"{each.name}=={each.version}" for each in condas)))
            # A plan's pins leave the build open, but the earlier one is known.
            exact = [f"{each.name}={each.version}={each.conda_build}" for each in condas]
            commands.append([*command[: -len(exact)], "--no-deps", *exact])
        wheels, pip = (
            [each for each in packages if not each.conda_build],
            replace(self.runner.installer, conda=Conda()),
        )
        for variant in dict.fromkeys(package.variant for package in wheels):
            pins = tuple(f"{each.name}=={each.version}" for each in wheels if each.variant == variant)
            commands += pip.commands(Install(pins, variant, reinstall=True))
        return commands
