"""Why a library does not load."""

from envdoctor.frozen import frozen
from envdoctor.model.loading import FaultKind, Route


@frozen
class LoaderFault:
    kind: FaultKind
    # The library at fault, as it was asked for. Empty for symbols without a version, which do not say whose they are.
    name: str
    # None for the file that was asked for itself.
    needed_by: str | None
    # The copy that was found.
    path: str = ""
    # Symbols, or symbol versions.
    missing: tuple[str, ...] = ()
    # That of the missing symbols.
    version: str | None = None
    # For a file that is malformed or for another machine: completes "the file ...", and says what led to it.
    reason: str | None = None
    route: Route | None = None
    searched: tuple[str, ...] = ()

    def __str__(self) -> str:
        """glibc's own words, or near them."""
        match self.kind:
            case "not-found":
                return f"{self.name}: cannot open shared object file"
            case "executable-stack":
                return f"{self.name}: cannot enable executable stack as shared object requires"
            case "versions":
                return f"{self.path}: version `{self.missing[0]}' not found (required by {self.needed_by})"
            case "symbols":
                version = f", version {self.version}" if self.version else ""
                return f"{self.needed_by}: undefined symbol: {self.missing[0]}{version}"
        return f"{self.path} {self.reason}"
