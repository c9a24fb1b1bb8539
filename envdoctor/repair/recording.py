"""Records what installers really did, by comparing the environment before they start with the one that they leave.

The comparison is made as soon as they end, however they end. Later it could not tell their work from the user's.
"""

import os
from collections.abc import Sequence
from dataclasses import replace

from envdoctor.fixes.installers import Command
from envdoctor.model.plan import Outcome
from envdoctor.repair.changes import Installed, Leftover, PackageChange, by_key, pick, same_installation, same_release
from envdoctor.repair.installing import Runner, if_killed, uninterrupted
from envdoctor.repair.inventory import Inventory
from envdoctor.repair.journal import Journal


class Recording:
    """One run of installers, whose work is added to a change of the journal: a repair's new one, or an undo's."""

    def __init__(self, change: PackageChange, journal: Journal, outcome: Outcome) -> None:
        self._change, self._journal, self._outcome, self._environment = change, journal, outcome, journal.environment
        self._start = Inventory(self._environment)
        self._present = set(filter(os.path.lexists, self._start.recorded_files()))
        self._unowned = self._start.unowned_files()
        self._is_undo = change.dependents is not None
        # Should this entry be left open, the user is told how to take back the named packages. An undo has none.
        self._open = PackageChange(() if self._is_undo else change.named, tuple(self._start.packages.values()))

    def run(self, runner: Runner, commands: Sequence[Command]) -> None:
        succeeded = False
        with if_killed(lambda: self._finish(succeeded=False)) as descriptors:
            try:
                self._journal.add(self._open)
                for command in commands:
                    runner.run(command, descriptors)
                succeeded = True
            finally:
                with uninterrupted():
                    self._finish(succeeded)

    def _finish(self, succeeded: bool) -> None:
        end, outcome = Inventory(self._environment), self._outcome
        old, new = self._start.packages, end.packages
        moved = {key for key in old.keys() | new.keys() if not same_installation(old.get(key), new.get(key))}
        # Packages lose files to the uninstall of another that shares them, or to an installer that was stopped.
        damaged = {
            key for key in new.keys() - moved if not all(map(os.path.lexists, end.contents(key) & self._present))
        }
        leftovers: set[str] = set()
        if not succeeded:
            damaged |= {key for key in new.keys() & moved if new[key].mtime == 0 or end.lacks_files(key)}
            leftovers = end.unowned_files() - self._unowned
        # Such as those of a half-installed package, which an installer may still be able to remove.
        deleted = sum(not os.path.lexists(path) for path in self._unowned)

        outcome.changed |= bool(moved or damaged or leftovers or deleted)
        for key in sorted(moved - damaged, key=lambda key: (key not in new, key)):
            outcome.done.append(self._describe_move(old.get(key), new.get(key)))
        if deleted:
            outcome.done.append(f"deleted files that were in no complete package, which no undo brings back: {deleted}")
        outcome.notes += [f"{package} was left with files missing" for package in pick(new, damaged)]
        if leftovers:
            outcome.notes.append(f"files that the installer left in no package: {len(leftovers)}")

        stamped = (Leftover(self._relative(path), os.lstat(path).st_mtime_ns) for path in sorted(leftovers))
        self._change.leftovers += tuple(stamped)
        self._note_packages(end, moved, damaged)
        self._journal.drop(self._open)

    def _describe_move(self, old: Installed | None, new: Installed | None) -> str:
        if new is None:
            return f"removed {old}"
        if same_release(old, new):
            return f"installed {new} again"
        if self._is_undo:
            return f"restored {new}"
        return f"replaced {old} with {str(new).removeprefix(f'{new.name} ')}" if old else f"installed {new}"

    def _note_packages(self, end: Inventory, moved: set[str], damaged: set[str]) -> None:
        change, start = self._change, self._start.packages
        before, after = by_key(change.before), by_key(change.after or ())
        for key in moved | damaged:
            earlier, as_we_left_it, now = before.pop(key, None), after.pop(key, None), end.packages.get(key)
            # For a package that is new to the change, or that the user has moved since, the way back ends here.
            if not ((earlier or as_we_left_it) and same_installation(as_we_left_it, start.get(key))):
                earlier = self._with_needs(key)
            if earlier and not now:
                earlier = replace(earlier, files=tuple(sorted(map(self._relative, self._start.contents(key)))))
            if key in damaged or not same_release(earlier, now):
                before.update(by_key(filter(None, [earlier])))
                after.update(by_key(filter(None, [now])))
            elif earlier and now:
                self._journal.retime(earlier, now.mtime)
        keys = before.keys() | after.keys()
        change.before, change.after = pick(before, keys), pick(after, keys)
        change.damaged = tuple(sorted((set(change.damaged) - moved) | damaged))
        change.adopted += self._adopted(end, after.keys() - before.keys() - start.keys())
        if change.dependents is None:
            change.dependents = self._dependents(keys)

    def _with_needs(self, key: str) -> Installed | None:
        packages = self._start.packages
        if key not in packages:
            return None
        met = (need for need in self._start.needs[key] if need.is_met_by(packages.get(need.key)) is not False)
        return replace(packages[key], needs=tuple(met))

    def _relative(self, path: str) -> str:
        return path.removeprefix(self._environment.prefix + os.sep)

    def _adopted(self, end: Inventory, added: set[str]) -> tuple[str, ...]:
        ours = (leftover for change in self._journal.package_changes() for leftover in change.leftovers)
        theirs = self._unowned - {self._environment.absolute(leftover.path) for leftover in ours}
        return tuple(sorted(key for key in added if not theirs.isdisjoint(end.contents(key))))

    def _dependents(self, keys: set[str]) -> tuple[str, ...]:
        holders = {holder for holder, needs in self._start.needs.items() if any(need.key in keys for need in needs)}
        holders.update(*map(self._start.sharing_files_with, keys))
        return tuple(map(str, pick(self._start.packages, holders)))
