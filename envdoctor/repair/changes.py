"""What the journal holds, and how its packages compare.

These fields are its format: a new one needs a default, and none may be renamed. A rename's paths are absolute, and
all others are relative to the environment's prefix.
"""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from envdoctor.catalogue import own_index
from envdoctor.fixes.steps import is_valid
from envdoctor.frozen import frozen
from envdoctor.model.fix import Install, Uninstall
from envdoctor.model.versions import satisfies

_SECOND = 10**9


@frozen
class RecordRow:
    path: str
    before: str
    after: str


@frozen
class FileEdit:
    KIND: ClassVar[str] = "file"
    path: str
    # The earlier content in base64, and its permission bits.
    before: str
    mode: int
    after_sha256: str
    records: tuple[RecordRow, ...] = ()
    had_bytecode: bool = False


@frozen
class Renamed:
    KIND: ClassVar[str] = "rename"
    path: str
    to: str


@frozen
class Need:
    """What a package requires of another, which is named by its key."""

    key: str
    # PEP 440 specifiers. Alternatives, which only conda has, are joined by `|`.
    versions: str = ""
    # A pattern for conda's build string.
    build: str = "*"

    def is_met_by(self, package: "Installed | None") -> bool | None:
        """None if the versions cannot be compared."""
        if package is None or not fnmatch.fnmatchcase(package.conda_build or "", self.build):
            return False
        answers = [satisfies(package.version, option) for option in self.versions.split("|")]
        if True in answers:
            return True
        return None if None in answers else False


@frozen
class Installed:
    name: str
    version: str
    # Where it came from, if not from an index. Shown to the user, and never given to an installer.
    origin: str | None = None
    # The PyTorch index that has it.
    variant: str | None = None
    # Set for a conda package, whose name and version are then conda's.
    conda_build: str | None = None
    conda_channel: str | None = None
    # When its installer finished with it, in nanoseconds; 0 if it never did. None in older journals.
    mtime: int | None = None
    # Kept only for a package that was replaced or removed: those of its requirements that were met.
    needs: tuple[Need, ...] = ()
    # Kept only for a package that was removed: the files that its return would write.
    files: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return f"conda:{self.name}" if self.conda_build else self.name

    @property
    def is_installable(self) -> bool:
        """Whether an installer can be asked for exactly this, by name."""
        if self.conda_build:
            words = (self.name, self.version, self.conda_build, self.conda_channel or "defaults")
            return all(re.fullmatch(r"\w[\w.+!-]{0,99}", word, re.ASCII) for word in words)
        is_indexed = self.variant or own_index(self.name)
        is_own_build = "+" in self.version and (not is_indexed or ".dev" in self.version)
        step = Install((f"{self.name}=={self.version}",), self.variant)
        return not self.origin and not is_own_build and is_valid(step)

    @property
    def is_removable(self) -> bool:
        return self.is_installable if self.conda_build else is_valid(Uninstall((self.name,)))

    def __str__(self) -> str:
        return " ".join(filter(None, (self.name, self.version, self.conda_build, self.origin and f"({self.origin})")))


@frozen
class Leftover:
    """A file that an installer which failed or was stopped left in no package."""

    path: str
    mtime: int


@dataclass
class PackageChange:
    """The packages that envdoctor's installers moved: as they were, and as envdoctor last left them.

    While an installer runs, `after` is None and `before` has every package.
    """

    KIND: ClassVar[str] = "packages"
    named: tuple[str, ...]
    before: tuple[Installed, ...]
    after: tuple[Installed, ...] | None = None
    # Keys of packages that lost files.
    damaged: tuple[str, ...] = ()
    # Keys of added packages that took over files which were there already, in no package.
    adopted: tuple[str, ...] = ()
    leftovers: tuple[Leftover, ...] = ()
    # Packages that required a moved one or shared its files even before the repair, and so do not hold it where it is.
    # None if unrecorded.
    dependents: tuple[str, ...] | None = None
    # An undo has stopped here, because `after` was never recorded, and has said what differs.
    reported: bool = False
    # From an older journal's Restoration.
    left: tuple[str, ...] = ()


def by_key(packages: Iterable[Installed]) -> dict[str, Installed]:
    return {package.key: package for package in packages}


def pick(packages: Mapping[str, Installed], keys: Iterable[str]) -> tuple[Installed, ...]:
    return tuple(packages[key] for key in sorted(keys) if key in packages)


def same_release(one: Installed | None, other: Installed | None) -> bool:
    """None stands for a package that is not installed."""
    return str(one) == str(other)


def same_installation(recorded: Installed | None, now: Installed | None) -> bool:
    """The same release, which nobody has installed again."""
    if recorded and now and recorded.mtime is not None and now.mtime is not None:
        return same_release(recorded, now) and same_time(recorded.mtime, now.mtime)
    return same_release(recorded, now)


def same_time(recorded: int, now: int) -> bool:
    # An archive, such as a layer of an image, keeps whole seconds only.
    return now == recorded or (now % _SECOND == 0 and abs(now - recorded) < _SECOND)
