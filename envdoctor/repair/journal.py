"""The undo journal. Each change is written here before it is made, and taken out after it is undone."""

import base64
import contextlib
import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from envdoctor.atomic import write_atomically
from envdoctor.errors import UsageError
from envdoctor.model.codec import decode, encode
from envdoctor.repair.changes import (
    Change,
    FileEdit,
    Installed,
    JournalEntry,
    Leftover,
    PackageChange,
    Renamed,
    Restoration,
    by_key,
    is_installable,
    pick,
    same_installation,
)
from envdoctor.repair.environment import Environment
from envdoctor.repair.files import is_plain_rename, sweep
from envdoctor.repair.inventory import Inventory

FORMAT = 1
_SIZE_LIMIT = 256 * 1024 * 1024


class Journal:
    """To be changed only under the environment's lock."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.path = os.path.join(environment.state_folder, "journal.json")
        self.entries = self._read()

    @property
    def changes(self) -> tuple[Change, ...]:
        """Those of the newest repair."""
        return self.entries[-1].changes if self.entries else ()

    def leftovers(self) -> list[Leftover]:
        changes = (change for entry in self.entries for change in entry.changes)
        return [each for change in changes if isinstance(change, PackageChange) for each in change.leftovers]

    def begin(self) -> None:
        """A repair that was cut short is continued, so that one undo takes back both attempts."""
        if not self.entries or self.entries[-1].finished:
            self.entries.append(JournalEntry(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())))

    def add(self, change: Change) -> None:
        self._store_newest(replace(self.entries[-1], changes=(*self.changes, change)))

    def amend(self, change: Change, successor: Change | None) -> None:
        """Replace one of the newest repair's changes, or drop it."""
        changes = (successor if each is change else each for each in self.changes)
        self._store_newest(replace(self.entries[-1], changes=tuple(filter(None, changes))))

    def settle(
        self, superseded: Sequence[Change], result: Change | None, reinstalled: Sequence[tuple[Installed, Installed]]
    ) -> None:
        """Put an installer's result in the place of the newest changes, in one write.

        `reinstalled` has packages as they were and as envdoctor has now installed them again. Earlier changes learn the
        new time, or their undo would take that installation for the user's.
        """
        kept = [change for change in self.changes if not any(change is each for each in superseded)]
        entries = [*self.entries[:-1], replace(self.entries[-1], changes=tuple(kept))]
        *older, newest = (
            replace(entry, changes=tuple(_retimed(change, reinstalled) for change in entry.changes))
            for entry in entries
        )
        if result is not None:
            newest = replace(newest, changes=(*newest.changes, result))
        self._store([*older, newest])

    def finish(self) -> None:
        self._store_newest(replace(self.entries[-1], finished=True))

    def _store_newest(self, newest: JournalEntry) -> None:
        self._store([*self.entries[:-1], newest])

    def _store(self, entries: list[JournalEntry]) -> None:
        if kept := [entry for entry in entries if entry.changes]:
            write_atomically(self.path, json.dumps({"format": FORMAT, "repairs": encode(kept)}, indent=1).encode())
        else:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path)
        self.entries = entries
        sweep(self.environment.state_folder)

    def _read(self) -> list[JournalEntry]:
        if not os.path.lexists(self.path):
            return []
        try:
            document = json.loads(self.environment.host.read_bytes(self.path, _SIZE_LIMIT) or b"")
            if type(version := document["format"]) is int and version > FORMAT:
                raise UsageError(
                    f"{self.path} has format {version}, and this envdoctor reads format {FORMAT}: upgrade envdoctor"
                )
            if version != FORMAT:
                raise ValueError("its format is unknown")
            entries = [decode(JournalEntry, entry) for entry in document["repairs"]]
            changes = [change for entry in entries for change in entry.changes]
            for change in changes:
                self._validate(change)
            if any(map(_is_older, changes)):
                now, written = Inventory(self.environment), os.stat(self.path).st_mtime_ns
                entries = [_migrated(entry, now, written) for entry in entries]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UsageError(f"{self.path} is not a usable journal ({error}); move it away to do without it") from error
        return [entry for entry in entries if entry.changes]

    def _validate(self, change: Change) -> None:
        match change:
            case FileEdit():
                base64.b64decode(change.before, validate=True)
                paths = {change.path: r".+\.py", **{row.path: "RECORD" for row in change.records}}
                for path, name in paths.items():
                    full = os.path.join(self.environment.prefix, path)
                    is_well_named = "\0" not in path and re.fullmatch(name, os.path.basename(path))
                    if not (is_well_named and self.environment.owns(full)):
                        raise ValueError(f"{path!r} is not a file of this environment's packages")
                if not 0 <= change.mode <= 0o777:
                    raise ValueError(f"{change.mode} is not a file's mode")
            case Renamed(path, to) if not is_plain_rename(path, to):
                raise ValueError(f"{path!r} to {to!r} is not a rename within one folder")
            case Restoration(remove, install):
                for package in (*remove, *install):
                    if not is_installable(package, removing=package in remove):
                        raise ValueError(f"{str(package)!r} is not a package that an installer can be given")


def _retimed(change: Change, reinstalled: Sequence[tuple[Installed, Installed]]) -> Change:
    if not isinstance(change, PackageChange) or change.after is None:
        return change

    def retimed(package: Installed) -> Installed:
        for old, new in reinstalled:
            if same_installation(package, old):
                return replace(package, mtime=new.mtime)
        return package

    return replace(change, before=tuple(map(retimed, change.before)), after=tuple(map(retimed, change.after)))


def _is_older(change: Change) -> bool:
    if isinstance(change, PackageChange):
        return change.after is not None and change.dependents is None
    return isinstance(change, Restoration)


def _migrated(entry: JournalEntry, now: Inventory, written: int) -> JournalEntry:
    """An older envdoctor's changes lack times, and may rest on guesses. `written` is the journal's mtime in ns."""
    started = datetime.strptime(entry.started, "%Y-%m-%dT%H:%M:%S%z").timestamp() * 1e9
    already_there = tuple(str(package) for package in now.packages.values() if (package.mtime or 0) < started)
    changes = []
    for change in entry.changes:
        if isinstance(change, Restoration):
            change = _from_restoration(change, entry.finished, now, written)
        if isinstance(change, PackageChange) and _is_older(change):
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
