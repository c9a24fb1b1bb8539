"""Records what installers really did, by comparing the environment before they start with the one that they leave.

The comparison is made as soon as they end, however they end. Later it could not tell their work from the user's.
"""

import os
from collections.abc import Sequence
from dataclasses import replace

from envdoctor.fixes.installers import Command
from envdoctor.model.plan import Outcome
from envdoctor.repair.changes import (
    Installed,
    Leftover,
    PackageChange,
    by_key,
    meets,
    pick,
    same_installation,
    same_release,
)
from envdoctor.repair.installing import Runner
from envdoctor.repair.interruptions import if_killed, uninterrupted
from envdoctor.repair.inventory import Inventory
from envdoctor.repair.journal import Journal


def run_recorded(
    commands: Sequence[Command], change: PackageChange, runner: Runner, journal: Journal, outcome: Outcome
) -> PackageChange | None:
    """Run installers, and add what they did to `change`: a new one for a repair, the journal's own for an undo.

    Returns the change as it then stands in the journal; None if every package is as it was before the repair.
    """
    recording = _Recording(change, journal)
    succeeded = False
    with if_killed(lambda: recording.finish(False, Outcome())) as descriptors:
        try:
            recording.begin()
            for command in commands:
                runner.run(command, descriptors)
            succeeded = True
        finally:
            with uninterrupted():
                result = recording.finish(succeeded, outcome)
    return result


class _Recording:
    def __init__(self, change: PackageChange, journal: Journal) -> None:
        self._change, self._journal, self._environment = change, journal, journal.environment
        self._start = Inventory(self._environment)
        self._present = set(filter(os.path.lexists, self._start.recorded_files()))
        self._unowned = self._start.unowned_files()
        self._is_undo = change.dependents is not None
        # Should this entry be left open, the user is told how to take back the named packages. An undo has none.
        self._open = PackageChange(() if self._is_undo else change.named, tuple(self._start.packages.values()))

    def begin(self) -> None:
        self._journal.add(self._open)

    def finish(self, succeeded: bool, outcome: Outcome) -> PackageChange | None:
        end = Inventory(self._environment)
        old, new = self._start.packages, end.packages
        moved = {key for key in old.keys() | new.keys() if not same_installation(old.get(key), new.get(key))}
        damaged = self._damaged(end, moved, succeeded)
        leftovers = () if succeeded else self._leftovers(end)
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

        merged, back = self._merged(end, moved, damaged, leftovers)
        result = merged if merged.before or merged.after or merged.leftovers else None
        self._journal.settle((self._open, self._change), result, back)
        return result

    def _describe_move(self, old: Installed | None, new: Installed | None) -> str:
        if new is None:
            return f"removed {old}"
        if same_release(old, new):
            return f"installed {new} again"
        if self._is_undo:
            return f"restored {new}"
        return f"replaced {old} with {str(new).removeprefix(f'{new.name} ')}" if old else f"installed {new}"

    def _damaged(self, end: Inventory, moved: set[str], succeeded: bool) -> set[str]:
        """Packages that lost files, to an uninstall of another that shares them or to an installer that was stopped."""
        damaged = set()
        for key, package in end.packages.items():
            if key not in moved:
                is_damaged = not all(map(os.path.lexists, end.contents(key) & self._present))
            else:
                is_damaged = not succeeded and (package.mtime == 0 or end.lacks_files(key))
            if is_damaged:
                damaged.add(key)
        return damaged

    def _leftovers(self, end: Inventory) -> tuple[Leftover, ...]:
        paths = sorted(end.unowned_files() - self._unowned)
        return tuple(
            Leftover(os.path.relpath(path, self._environment.prefix), os.lstat(path).st_mtime_ns) for path in paths
        )

    def _merged(
        self, end: Inventory, moved: set[str], damaged: set[str], leftovers: tuple[Leftover, ...]
    ) -> tuple[PackageChange, list[tuple[Installed, Installed]]]:
        """The change with this run added, and the packages that are back at their release: as they were, and are."""
        change, start = self._change, self._start.packages
        before, after = by_key(change.before), by_key(change.after or ())
        back = []
        for key in moved | damaged:
            # For a package that is new to the change, or that the user has moved since, the way back ends here.
            is_ours = (key in before or key in after) and same_installation(after.get(key), start.get(key))
            earlier = before.get(key) if is_ours else self._with_needs(key)
            now = end.packages.get(key)
            if earlier and not now:
                earlier = replace(earlier, files=self._files_of(key))
            before.pop(key, None)
            after.pop(key, None)
            if key in damaged or not same_release(earlier, now):
                before.update(by_key(filter(None, [earlier])))
                after.update(by_key(filter(None, [now])))
            elif earlier and now:
                back.append((earlier, now))
        keys = before.keys() | after.keys()
        merged = replace(
            change,
            before=pick(before, keys),
            after=pick(after, keys),
            damaged=tuple(sorted((set(change.damaged) - moved) | damaged)),
            adopted=(*change.adopted, *self._adopted(end, after.keys() - before.keys() - start.keys())),
            leftovers=(*change.leftovers, *leftovers),
            dependents=self._dependents(keys) if change.dependents is None else change.dependents,
        )
        return merged, back

    def _with_needs(self, key: str) -> Installed | None:
        packages = self._start.packages
        if key not in packages:
            return None
        met = (need for need in self._start.needs[key] if meets(packages.get(need.key), need) is not False)
        return replace(packages[key], needs=tuple(met))

    def _files_of(self, key: str) -> tuple[str, ...]:
        return tuple(sorted(path.removeprefix(self._environment.prefix + os.sep) for path in self._start.contents(key)))

    def _adopted(self, end: Inventory, added: set[str]) -> list[str]:
        ours = {
            os.path.normpath(os.path.join(self._environment.prefix, each.path)) for each in self._journal.leftovers()
        }
        theirs = self._unowned - ours
        return sorted(key for key in added if not theirs.isdisjoint(end.contents(key)))

    def _dependents(self, keys: set[str]) -> tuple[str, ...]:
        holders = {holder for holder, needs in self._start.needs.items() if any(need.key in keys for need in needs)}
        holders.update(*map(self._start.sharing_files_with, keys))
        return tuple(map(str, pick(self._start.packages, holders)))
