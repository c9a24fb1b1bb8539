"""Brings package changes that an older envdoctor journalled up to date. They lack times, and may rest on guesses."""

from dataclasses import replace
from datetime import datetime

from envdoctor.repair.changes import Change, Entry, PackageChange, Restoration
from envdoctor.repair.inventory import Inventory
from envdoctor.repair.packages import by_key, pick


def is_older(change: Change) -> bool:
    if isinstance(change, PackageChange):
        return change.after is not None and change.dependents is None
    return isinstance(change, Restoration)


def migrated(entry: Entry, now: Inventory, written: int) -> Entry:
    """`written` is the journal's modification time, in nanoseconds."""
    started = datetime.strptime(entry.started, "%Y-%m-%dT%H:%M:%S%z").timestamp() * 1e9
    already_there = tuple(str(package) for package in now.packages.values() if (package.mtime or 0) < started)
    changes = []
    for change in entry.changes:
        if isinstance(change, Restoration):
            change = _from_restoration(change, entry.finished, now, written)
        if isinstance(change, PackageChange) and is_older(change):
            change = replace(change, dependents=already_there)
        changes.append(change)
    return replace(entry, changes=tuple(changes))


def _from_restoration(restoration: Restoration, finished: bool, now: Inventory, written: int) -> PackageChange:
    remove, install = by_key(restoration.remove), by_key(restoration.install)
    named = tuple(package.name for package in (*restoration.remove, *restoration.install))
    # One that was planned for an interrupted repair lists the user's packages too, above all conda's. A later
    # repair may have marked that one as finished.
    if not finished or any(package.conda_build for package in restoration.remove):
        before = {key: package for key, package in now.packages.items() if key not in remove} | install
        return PackageChange(named, tuple(before.values()), left=restoration.left)
    # It does not say which releases the repair left. Whatever is newer than the journal is not one of them.
    unmoved = [package for package in pick(now.packages, install) if (package.mtime or 0) <= written]
    return PackageChange(
        named,
        restoration.install,
        (*restoration.remove, *unmoved),
        damaged=tuple(filter(now.lacks_files, install)),
        left=restoration.left,
    )
