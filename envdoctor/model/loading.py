"""What the dynamic loader will do with torch: which copies it takes, and where it fails."""

from dataclasses import field
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import INCIDENTAL, FilePath, PackageName

# Why a copy wins. `path` is a file that was named outright, as torch does when it preloads.
Route = Literal["path", "LD_PRELOAD", "RPATH", "LD_LIBRARY_PATH", "RUNPATH", "ld.so.cache", "default"]
# `mixed`: a part of torch or cuDNN loads, but from another release than the rest.
FaultKind = Literal["not-found", "symbols", "versions", "executable-stack", "malformed", "wrong-machine", "mixed"]
# When the library or module is loaded: on import, or at the first use of that feature.
Stage = Literal["import", "cudnn", "nvrtc", "linalg", "dynamo"]


@frozen
class LibraryCopy:
    # Its soname: `libnccl.so.2`.
    name: str
    path: FilePath
    # Its distribution's, or else what its file name says.
    version: str | None = None
    # The distributions that record the file.
    owners: tuple[PackageName, ...] = ()
    # None for a copy that is not loaded.
    route: Route | None = None
    # The name of the file whose RPATH or RUNPATH leads to it.
    through: str | None = field(default=None, metadata=INCIDENTAL)


@frozen
class VariableChange:
    """A value under which, in emulation, the fault is gone and no other appears. None unsets the variable."""

    name: str
    value: FilePath | None = None


@frozen
class LoadFault:
    kind: FaultKind
    # The distribution that fails to load.
    package: PackageName
    # The library that is missing or at fault, as it was asked for. Unversioned symbols may leave it unknown.
    library: str | None = None
    # None if `library` is the file that Python itself asked for.
    needed_by: LibraryCopy | None = None
    # The first few of the symbols, or the symbol versions, that are missing; and how many there are.
    missing: tuple[str, ...] = ()
    missing_count: int = 0
    # For missing versions: the newest of that family that the winner has.
    newest_version: str | None = None
    # For an unusable file: completes "the file ...".
    reason: str | None = None
    searched: tuple[FilePath, ...] = ()
    # The copy of `library` that the loader takes.
    winner: LibraryCopy | None = None
    # A copy with which the load succeeds.
    good_copy: LibraryCopy | None = None
    changes: tuple[VariableChange, ...] = ()
    # For a library that is not found: the distributions that record a file of that name, which is gone.
    recorded_by: tuple[PackageName, ...] = ()
    stage: Stage = "import"

    @property
    def owners(self) -> tuple[str, ...]:
        """The distributions that installed the library or module at fault, or should have."""
        return self.winner.owners if self.winner else self.recorded_by

    @property
    def is_of_python(self) -> bool:
        """Whether it is about a Python module. A library's name has an ending, or else nobody records it."""
        return (self.library or "").isidentifier() and bool(self.owners)


@frozen
class Loading:
    # The accelerator's libraries and the runtimes, in load order.
    libraries: tuple[LibraryCopy, ...] = ()
    faults: tuple[LoadFault, ...] = field(default=(), metadata=INCIDENTAL)
