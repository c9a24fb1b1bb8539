"""The undo journal. Each change is written here before it is made, and taken out after it is undone."""

import base64
import contextlib
import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace

from envdoctor.atomic import write_atomically
from envdoctor.errors import UsageError
from envdoctor.model.codec import decode, encode
from envdoctor.repair.changes import Change, Entry, FileEdit, Installed, Leftover, PackageChange, Renamed, Restoration
from envdoctor.repair.files import is_plain_rename, sweep
from envdoctor.repair.inventory import Inventory
from envdoctor.repair.older_journals import is_older, migrated
from envdoctor.repair.packages import is_installable, same_installation
from envdoctor.repair.site import Site

FORMAT = 1
_SIZE_LIMIT = 256 * 1024 * 1024


class Journal:
    """To be changed only under the site's lock."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.path = os.path.join(site.state_folder, "journal.json")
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
            self.entries.append(Entry(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())))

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

    def _store_newest(self, newest: Entry) -> None:
        self._store([*self.entries[:-1], newest])

    def _store(self, entries: list[Entry]) -> None:
        if kept := [entry for entry in entries if entry.changes]:
            write_atomically(self.path, json.dumps({"format": FORMAT, "repairs": encode(kept)}, indent=1).encode())
        else:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path)
        self.entries = entries
        sweep(self.site.state_folder)

    def _read(self) -> list[Entry]:
        if not os.path.lexists(self.path):
            return []
        try:
            document = json.loads(self.site.host.read_bytes(self.path, _SIZE_LIMIT) or b"")
            if type(version := document["format"]) is int and version > FORMAT:
                raise UsageError(
                    f"{self.path} has format {version}, and this envdoctor reads format {FORMAT}: upgrade envdoctor"
                )
            if version != FORMAT:
                raise ValueError("its format is unknown")
            entries = [decode(Entry, entry) for entry in document["repairs"]]
            changes = [change for entry in entries for change in entry.changes]
            for change in changes:
                self._validate(change)
            if any(map(is_older, changes)):
                now, written = Inventory(self.site), os.stat(self.path).st_mtime_ns
                entries = [migrated(entry, now, written) for entry in entries]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UsageError(f"{self.path} is not a usable journal ({error}); move it away to do without it") from error
        return [entry for entry in entries if entry.changes]

    def _validate(self, change: Change) -> None:
        match change:
            case FileEdit():
                base64.b64decode(change.before, validate=True)
                paths = {change.path: r".+\.py", **{row.path: "RECORD" for row in change.records}}
                for path, name in paths.items():
                    full = os.path.join(self.site.prefix, path)
                    if "\0" in path or not re.fullmatch(name, os.path.basename(path)) or not self.site.owns(full):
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
