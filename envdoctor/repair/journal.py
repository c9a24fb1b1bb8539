"""The undo journal. Each change is written here before it is made, and taken out after it is undone."""

import base64
import json
import os
import time
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import ClassVar, TypeAlias

from envdoctor.atomic import write_atomically
from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.model.codec import decode, encode
from envdoctor.repair.changes import FileEdit, Installed, PackageChange, Renamed, by_key, pick, same_installation
from envdoctor.repair.environment import Environment
from envdoctor.repair.files import is_plain_rename, sweep
from envdoctor.repair.inventory import Inventory

FORMAT = 1
_SIZE_LIMIT = 256 * 1024 * 1024


@frozen
class Restoration:
    """Only in older journals, where it stands for a PackageChange whose undo did not finish."""

    KIND: ClassVar[str] = "restoration"
    remove: tuple[Installed, ...] = ()
    install: tuple[Installed, ...] = ()
    # What will not be as it was, in words.
    left: tuple[str, ...] = ()


Change: TypeAlias = FileEdit | Renamed | PackageChange | Restoration


@dataclass
class JournalEntry:
    """One `fix --apply`."""

    started: str
    changes: tuple[Change, ...] = ()
    finished: bool = False


class Journal:
    """To be changed only under the environment's lock."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.path = os.path.join(environment.state_folder, "journal.json")
        self.entries = self._read()

    def package_changes(self) -> list[PackageChange]:
        return [change for entry in self.entries for change in entry.changes if isinstance(change, PackageChange)]

    def begin(self) -> None:
        """A repair that was cut short is continued, so that one undo takes back both attempts."""
        if not self.entries or self.entries[-1].finished:
            self.entries.append(JournalEntry(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())))

    def add(self, change: Change) -> None:
        self.entries[-1].changes += (change,)
        self.save()

    def drop(self, change: Change) -> None:
        self.entries[-1].changes = tuple(each for each in self.entries[-1].changes if each is not change)
        self.save()

    def finish(self) -> None:
        self.entries[-1].finished = True
        self.save()

    def retime(self, old: Installed, mtime: int | None) -> None:
        """envdoctor has installed it again, which the undo of an earlier change must not take for the user's doing."""

        def retimed(packages: tuple[Installed, ...]) -> tuple[Installed, ...]:
            return tuple(replace(each, mtime=mtime) if same_installation(each, old) else each for each in packages)

        for change in self.package_changes():
            if change.after is not None:
                change.before, change.after = retimed(change.before), retimed(change.after)

    def save(self) -> None:
        """Whatever leaves nothing to undo is left out."""
        entries = (replace(entry, changes=tuple(filter(_matters, entry.changes))) for entry in self.entries)
        if kept := [entry for entry in entries if entry.changes]:
            write_atomically(self.path, json.dumps({"format": FORMAT, "repairs": encode(kept)}, indent=1).encode())
        else:
            Path(self.path).unlink(missing_ok=True)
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
            for entry in entries:
                for change in entry.changes:
                    self._validate(change)
                entry.changes = tuple(self._migrated(change, entry) for change in entry.changes)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UsageError(f"{self.path} is not a usable journal ({error}); move it away to do without it") from error
        return [entry for entry in entries if entry.changes]

    def _validate(self, change: Change) -> None:
        match change:
            case FileEdit():
                base64.b64decode(change.before, validate=True)
                for path, ending in {change.path: ".py", **{row.path: "RECORD" for row in change.records}}.items():
                    is_well_named = "\0" not in path and path.endswith(ending)
                    if not (is_well_named and self.environment.owns(self.environment.absolute(path))):
                        raise ValueError(f"{path!r} is not a file of this environment's packages")
            case Renamed(path, to) if not is_plain_rename(path, to):
                raise ValueError(f"{path!r} to {to!r} is not a rename within one folder")
            case Restoration(remove, install):
                for package in (*remove, *install):
                    if not (package.is_removable if package in remove else package.is_installable):
                        raise ValueError(f"{str(package)!r} is not a package that an installer can be given")

    def _migrated(self, change: Change, entry: JournalEntry) -> Change:
        """An older envdoctor's changes lack times, and may rest on guesses."""
        if isinstance(change, Restoration):
            written = os.stat(self.path).st_mtime_ns
            change = _from_restoration(change, entry.finished, Inventory(self.environment), written)
        if isinstance(change, PackageChange) and change.after is not None and change.dependents is None:
            started = datetime.strptime(entry.started, "%Y-%m-%dT%H:%M:%S%z").timestamp() * 1e9
            installed = Inventory(self.environment).packages.values()
            change.dependents = tuple(str(package) for package in installed if (package.mtime or 0) < started)
        return change


def _matters(change: Change) -> bool:
    if not isinstance(change, PackageChange) or change.after is None:
        return True
    return bool(change.before or change.after or change.leftovers or change.left)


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
    damaged = tuple(filter(now.lacks_files, install))
    return PackageChange(named, restoration.install, (*restoration.remove, *unmoved), damaged, left=restoration.left)
