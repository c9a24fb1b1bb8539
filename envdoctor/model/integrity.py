"""How the stack's installed files differ from what their distributions recorded, and what hides them."""

from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.capability import Capability
from envdoctor.model.fact import FilePath, PackageName

# `shortened`: much of it is gone, but what is left can be loaded.
Harm = Literal["missing", "empty", "truncated", "corrupt", "unreadable", "shortened"]
ShadowRoute = Literal["working-folder", "pythonpath", "user-site", "pth", "environment"]


@frozen
class Claimant:
    """One side of an overlap."""

    name: PackageName
    version: str
    # How many of its files now hold another claimant's content, and the largest of them.
    lost: int = 0
    examples: tuple[FilePath, ...] = ()
    lost_python: bool = False
    lost_binary: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@frozen
class Overlap:
    """Distributions in one folder that claim the same files with different content, or the same name."""

    claimants: tuple[Claimant, ...]
    folder: FilePath
    # The top-level modules that they share.
    modules: tuple[PackageName, ...] = ()
    # No file is shared: the second claimant's package hides the first one's module.
    hides_module: bool = False


@frozen
class DamagedFile:
    path: FilePath
    harm: Harm
    size: int | None = None
    recorded_size: int | None = None
    # What is known to load it. For the libraries that torch links to, `Snapshot.loading` says.
    needed_for: Capability | None = None


@frozen
class Damage:
    name: PackageName
    version: str
    # The worst first, and only the first few of `count`.
    files: tuple[DamagedFile, ...]
    count: int
    modules: tuple[PackageName, ...] = ()
    installer: str | None = None


@frozen
class BadMetadata:
    # `leftover` is what an interrupted pip had set aside; `absent` is a package with no metadata at all.
    problem: Literal["no-metadata", "no-record", "absent", "leftover"]
    name: PackageName
    version: str | None
    paths: tuple[FilePath, ...]


@frozen
class Copy:
    """A module's file or folder. A stray one, which no distribution installed, has no name or version."""

    path: FilePath
    folder: FilePath
    name: PackageName | None = None
    version: str | None = None
    # The Pythons that its compiled modules are built for, if it says: `3.12`.
    pythons: tuple[str, ...] = ()


@frozen
class Shadow:
    module: str
    first: Copy
    hidden: Copy
    route: ShadowRoute
    # PYTHONPATH's other entries, or the .pth file that names the folder.
    other_entries: tuple[FilePath, ...] = ()
    pth_file: FilePath | None = None
    # The working folder is itself a package, from which scripts are seldom run.
    inside_package: bool = False
    # It hides a module that torch needs, but may have all that is asked of it.
    may_suffice: bool = False


@frozen
class Integrity:
    overlaps: tuple[Overlap, ...] = ()
    damage: tuple[Damage, ...] = ()
    metadata: tuple[BadMetadata, ...] = ()
    shadows: tuple[Shadow, ...] = ()
