"""Why a library does not load. `str` gives the loader's own words, or near them."""

from typing import TypeAlias

from envdoctor.frozen import frozen


@frozen
class LibraryNotFound:
    name: str
    # None for the file that was asked for itself.
    needed_by: str | None
    searched: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}: cannot open shared object file"


@frozen
class UnusableFile:
    """The file at which the search ended is malformed, or the only ones found are for another machine."""

    name: str
    needed_by: str | None
    path: str
    # Completes "the file ...".
    reason: str
    wrong_machine: bool = False

    def __str__(self) -> str:
        return f"{self.path} {self.reason}"


@frozen
class ExecutableStack:
    name: str
    needed_by: str | None
    path: str

    def __str__(self) -> str:
        return f"{self.name}: cannot enable executable stack as shared object requires"


@frozen
class MissingVersions:
    name: str
    needed_by: str
    path: str
    versions: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.path}: version `{self.versions[0]}' not found (required by {self.needed_by})"


@frozen
class UndefinedSymbols:
    needed_by: str
    symbols: tuple[str, ...]
    # Only versioned symbols say which library they are expected from.
    version: str | None = None
    name: str | None = None

    def __str__(self) -> str:
        version = f", version {self.version}" if self.version else ""
        return f"{self.needed_by}: undefined symbol: {self.symbols[0]}{version}"


LoaderFault: TypeAlias = LibraryNotFound | UnusableFile | ExecutableStack | MissingVersions | UndefinedSymbols
