"""Whether the libraries of a scope give a file the symbol versions and the symbols that it needs."""

from collections.abc import Iterator, Mapping, Sequence

from envdoctor.binaries.dynamic import VersionNeed
from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.faults import MissingVersions, UndefinedSymbols
from envdoctor.binaries.reading import BinaryError
from envdoctor.binaries.search import FoundLibrary
from envdoctor.binaries.symbols import Reference, gnu_hash


def missing_versions(library: FoundLibrary, by_name: Mapping[str, FoundLibrary]) -> Iterator[MissingVersions]:
    missing: dict[str, list[str]] = {}
    for need in library.file.versions_needed.values():
        provider = by_name.get(need.library)
        defined = provider.file.versions_defined if provider else None
        # A library without any versions draws only a warning.
        if defined and not need.weak and need.version not in defined.values():
            missing.setdefault(need.library, []).append(need.version)
    for name, versions in missing.items():
        yield MissingVersions(name, library.path, by_name[name].path, tuple(versions))


class Binder:
    """Binds the libraries of one dlopen. They share a scope, so a symbol that one has found is settled for all."""

    def __init__(self, scope: Sequence[FoundLibrary], by_name: Mapping[str, FoundLibrary], *, lazy: bool) -> None:
        self._scope, self._by_name, self._lazy = [library.file for library in scope], by_name, lazy
        self._settled: set[tuple[bytes, VersionNeed | None]] = set()

    def undefined(self, library: FoundLibrary, assumed: tuple[bytes, ...]) -> Iterator[UndefinedSymbols]:
        """Raises `BinaryError` if the library's own tables are malformed."""
        wanted: dict[VersionNeed | None, dict[bytes, Reference]] = {}
        for reference in library.file.symbols.undefined_except(assumed):
            if not reference.weak and reference[:2] not in self._settled:
                wanted.setdefault(reference.need, {})[reference.name] = reference
        bound = None
        for need, references in wanted.items():
            if lacking := self._lacking(library, need, list(references)):
                # A symbol that no relocation uses is never looked up.
                bound = bound or library.file.bound_at_load(lazy=self._lazy)
                names = tuple(name.decode("utf-8", "replace") for name in lacking if references[name].position in bound)
                if names:
                    yield UndefinedSymbols(library.path, names, *((need.version, need.library) if need else ()))

    def _lacking(self, library: FoundLibrary, need: VersionNeed | None, names: list[bytes]) -> list[bytes]:
        version = need.version if need else None
        pending = [(gnu_hash(name), name, version) for name in names]
        for file in self._likeliest_first(library, need):
            try:
                pending = file.symbols.lacking(pending)
            except BinaryError:
                # That file has a fault of its own, and may well have been meant to define these.
                return []
            if not pending:
                break
        lacking = [name for _, name, _ in pending]
        self._settled.update((name, need) for name in set(names).difference(lacking))
        return lacking

    def _likeliest_first(self, library: FoundLibrary, need: VersionNeed | None) -> Iterator[ElfFile]:
        """Only whether a symbol exists matters, not which definition wins, so the order is ours to choose."""
        names = [need.library] if need else library.file.needed
        likely = [self._by_name[name].file for name in names if name in self._by_name]
        likely.sort(key=lambda file: -file.strings_size)
        yield from likely
        yield from (file for file in self._scope if file not in likely)
