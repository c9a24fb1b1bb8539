"""Decides which of a repair's packages an undo may move back, and says why the others stay."""

import os
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.frozen import frozen
from envdoctor.repair.changes import Installed, PackageChange
from envdoctor.repair.environment import Environment
from envdoctor.repair.inventory import Inventory
from envdoctor.repair.packages import (
    InstalledByName,
    by_key,
    is_installable,
    meets,
    pick,
    same_installation,
    same_release,
)


@frozen
class Moves:
    remove: tuple[Installed, ...] = ()
    install: tuple[Installed, ...] = ()
    # Those that are at the right release, but lack files or are about to.
    reinstall: tuple[Installed, ...] = ()

    @property
    def packages(self) -> tuple[Installed, ...]:
        return (*self.remove, *self.install, *self.reinstall)


@frozen
class RestorationPlan:
    moves: Moves
    # A sentence for each package that will not be as it was.
    left: tuple[str, ...]
    # What would put those back too, for a user who wants that.
    withheld: Moves


def plan_restoration(change: PackageChange, environment: Environment) -> RestorationPlan:
    if change.after is None:
        return _without_a_record(change, Inventory(environment))
    return _Restorer(change, Inventory(environment), environment.prefix).plan()


def _without_a_record(change: PackageChange, now: Inventory) -> RestorationPlan:
    """Nobody saw the installer end, so any difference may be the user's, and nothing is moved."""
    before = by_key(change.before)
    keys = sorted(before.keys() | now.packages.keys())
    differing = [key for key in keys if not same_release(before.get(key), now.packages.get(key))]
    left = [_difference(before.get(key), now.packages.get(key)) for key in differing]
    for key in sorted(before.keys() & now.packages.keys() - set(differing)):
        if before[key].name in change.named and now.lacks_files(key):
            differing.append(key)
            left.append(f"{before[key]} has files missing")
    likely = _with_requirements(change.named, now)
    withheld = _moves({key for key in differing if key in likely}, before, now.packages)
    return RestorationPlan(Moves(), tuple(left), withheld)


def _difference(old: Installed | None, new: Installed | None) -> str:
    if old and new:
        return f"{old} has become {new}"
    return f"{new} is new" if new else f"{old} is gone"


def _with_requirements(names: tuple[str, ...], now: Inventory) -> set[str]:
    found: set[str] = set()
    waiting = [key for name in names for key in (name, f"conda:{name}", now.key_of(name))]
    while waiting:
        key = waiting.pop()
        if key not in found:
            found.add(key)
            waiting += [need.key for need in now.needs.get(key, ())]
    return found


def _moves(keys: set[str], before: InstalledByName, now: InstalledByName) -> Moves:
    remove = (package for package in pick(now, keys - before.keys()) if is_installable(package, removing=True))
    wanted = list(filter(is_installable, pick(before, keys)))
    reinstall = [package for package in wanted if same_release(package, now.get(package.key))]
    install = [package for package in wanted if package not in reinstall]
    return Moves(tuple(remove), tuple(install), tuple(reinstall))


class _Restorer:
    def __init__(self, change: PackageChange, now: Inventory, prefix: str) -> None:
        self._change, self._inventory, self._prefix = change, now, prefix
        self._before, self._after, self._now = by_key(change.before), by_key(change.after or ()), now.packages
        self._moving = set(filter(self._is_not_back, self._before.keys() | self._after.keys()))
        self._sharers = {key: now.sharing_files_with(key) for key in self._moving}
        self._left: dict[str, str] = {}

    def plan(self) -> RestorationPlan:
        for key in sorted(self._moving):
            self._leave(key, self._own_reason(key))
        # A package that stays can keep others from moving, and those others still more.
        settled = False
        while not settled:
            staying = len(self._left)
            for key in sorted(self._moving):
                self._leave(key, next(self._conflicts(key), None))
            settled = len(self._left) == staying
        moves = _moves(self._moving, self._before, self._now)
        # An uninstall deletes the files that a package shares with others, so those are installed again.
        sharing = {other for key in self._moving for other in self._sharers[key]} - self._moving
        moves = replace(moves, reinstall=(*moves.reinstall, *pick(self._now, sharing)))
        return RestorationPlan(moves, tuple(self._left.values()), _moves(set(self._left), self._before, self._now))

    def _is_not_back(self, key: str) -> bool:
        earlier, now = self._before.get(key), self._now.get(key)
        if not (earlier and now and same_release(earlier, now)):
            return earlier != now
        is_half_installed = bool(earlier.mtime) and now.mtime == 0
        return is_half_installed or (key in self._change.damaged and self._is_as_we_left_it(key))

    def _is_as_we_left_it(self, key: str) -> bool:
        return same_installation(self._after.get(key), self._now.get(key))

    def _leave(self, key: str, reason: str | None) -> None:
        if reason is not None:
            subject = f"{self._now[key]} stays" if key in self._now else f"{self._before[key]} stays removed"
            self._left[key] = f"{subject}: {reason}"
            self._moving.remove(key)

    def _own_reason(self, key: str) -> str | None:
        earlier, now = self._before.get(key), self._now.get(key)
        if not self._is_as_we_left_it(key):
            return f"it was {'installed' if now else 'uninstalled'} after the repair"
        if earlier and not is_installable(earlier):
            return f"{earlier} cannot be had from an index; install it again yourself"
        if now and not earlier and not is_installable(now, removing=True):
            return "its name cannot be given to an installer"
        if key in self._change.adopted:
            return "removing it would delete files that were there before the repair"
        edited = self._inventory.edited_file(key) if now else None
        return f"{edited} has been edited since it was installed" if edited else None

    def _conflicts(self, key: str) -> Iterator[str]:
        """Why moving this package back would break one that stays, or itself."""
        earlier, now = self._before.get(key), self._now.get(key)
        returning = {os.path.join(self._prefix, path) for path in earlier.files} if earlier else set()
        for holder in pick(self._now, self._now.keys() - self._moving):
            if same_release(earlier, now) or str(holder) in (self._change.dependents or ()):
                continue
            for need in self._inventory.needs[holder.key]:
                if need.key == key and meets(now, need) is not False and not meets(earlier, need):
                    yield f"{holder} requires it"
            if returning and not returning.isdisjoint(self._inventory.contents(holder.key)):
                yield f"it would overwrite files of {holder}"
        for need in earlier.needs if earlier else ():
            staying = self._now.get(need.key)
            if need.key not in self._moving and meets(staying, need) is False:
                found = f"{staying} stays" if staying else "that is not installed"
                yield f"{earlier} requires {need.key.removeprefix('conda:')}{need.versions}, and {found}"
        for other in pick(self._now, self._sharers[key] - self._moving):
            if other.key in self._left or not is_installable(other) or self._inventory.edited_file(other.key):
                yield f"it shares files with {other}, which would be damaged"
