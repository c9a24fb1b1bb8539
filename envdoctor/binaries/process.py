"""A process as glibc's loader builds it. It is immutable: loading gives a new one, so branching costs nothing."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from itertools import chain

from envdoctor.binaries.elf import ElfFile, Reference, VersionNeed, gnu_hash
from envdoctor.binaries.reading import BinaryError
from envdoctor.binaries.search import Files, FoundLibrary, LdCache, LibrarySearch, LoaderFault
from envdoctor.frozen import frozen

_STRICT_STACK_SINCE = (2, 41)


@frozen
class LoadOutcome:
    """What one dlopen comes to."""

    # After a failure, the process as it was: the loader takes everything back.
    process: "Process"
    # All of the first kind that the loader meets (files, then versions, then symbols); it would name only one.
    faults: tuple[LoaderFault, ...] = ()
    # The library and all that it needs, breadth first, as far as they were found. Also after a failure.
    scope: tuple[FoundLibrary, ...] = ()

    @property
    def libraries(self) -> tuple[FoundLibrary, ...]:
        """Those loaded, and those that a failing dlopen had found."""
        return tuple(dict.fromkeys((*self.process.libraries, *self.scope)))


@frozen
class Process:
    search: LibrarySearch
    # In load order.
    by_file: dict[ElfFile, FoundLibrary] = field(default_factory=dict)
    # By every name that a later request would match: sonames, and what was asked for.
    by_name: dict[str, FoundLibrary] = field(default_factory=dict)
    global_scope: tuple[FoundLibrary, ...] = ()
    refuses_executable_stack: bool = False

    @property
    def libraries(self) -> tuple[FoundLibrary, ...]:
        return tuple(self.by_file.values())

    def read(self, path: str) -> ElfFile | BinaryError:
        """Any file, loaded or not."""
        return self.search.files.read(path)

    def load(
        self,
        name: str,
        *,
        make_global: bool = False,
        lazy: bool = False,
        caller: FoundLibrary | None = None,
        check_symbols: bool = True,
        assumed: tuple[bytes, ...] = (),
    ) -> LoadOutcome:
        """dlopen a path, or a name that is searched for on behalf of `caller`. The defaults are those of `import`.

        Symbols that start with one of `assumed` are taken to exist.
        """
        after = replace(self, by_file=dict(self.by_file), by_name=dict(self.by_name))
        scope, faults = after._map([name], caller or self.search.program)
        added = after.libraries[len(self.by_file) :]
        faults = faults or [fault for library in added for fault in _missing_versions(library, after.by_name)]
        if check_symbols and not faults:
            faults = Binder((*self.global_scope, *scope), after.by_name, lazy=lazy).bind(added, assumed)
        if faults:
            return LoadOutcome(self, tuple(faults), scope)
        if make_global:
            after = replace(after, global_scope=tuple(dict.fromkeys((*self.global_scope, *scope))))
        return LoadOutcome(after, (), scope)

    def _map(self, names: Sequence[str], caller: FoundLibrary) -> tuple[tuple[FoundLibrary, ...], list[LoaderFault]]:
        """Brings these and all that they need into this process, which must not have been handed out yet."""
        scope: dict[ElfFile, FoundLibrary] = {}
        faults = []
        requests: list[tuple[str, FoundLibrary | None]] = [(name, None) for name in names]
        for name, parent in requests:
            found = self.by_name.get(name) or self.search.find(name, parent or caller, parent)
            if isinstance(found, LoaderFault):
                faults.append(found)
                continue
            if self.refuses_executable_stack and found.file.executable_stack and found.file not in self.by_file:
                faults.append(LoaderFault("executable-stack", name, found.needed_by, found.path))
            library = self._adopt(found)
            if library.file not in scope:
                scope[library.file] = library
                requests += [(needed, library) for needed in library.file.needed]
        return tuple(scope.values()), faults

    def _adopt(self, found: FoundLibrary) -> FoundLibrary:
        """A file that is there already, under whatever name, is not loaded again."""
        library = self.by_name[found.name] = self.by_file.setdefault(found.file, found)
        self.by_name.setdefault(library.file.soname or library.path, library)
        return library


def start(
    program: ElfFile,
    environ: Mapping[str, str],
    *,
    glibc: tuple[int, ...],
    files: Files,
    cache: LdCache,
    preloads: str = "",
    last_resort: Sequence[str] = (),
) -> Process:
    """`preloads` is the text of /etc/ld.so.preload. Symbols are not bound: the program is known to run."""
    main = FoundLibrary(program.path, os.path.realpath(program.path), program)
    loader_folder = os.path.dirname(os.path.realpath(program.interpreter or "/lib64/ld.so"))
    lib = loader_folder.removeprefix("/usr").lstrip("/")
    folders = (*_default_folders(loader_folder, lib), *last_resort)
    search = LibrarySearch(files, main, cache, environ.get("LD_LIBRARY_PATH", ""), lib, folders)
    process = Process(search)
    roots = [process._adopt(main)]
    for name in preload_entries(f"{environ.get('LD_PRELOAD', '')} {preloads}"):
        # One that cannot be loaded draws only a warning.
        if isinstance(found := search.find(name, main, None), FoundLibrary):
            roots.append(process._adopt(replace(found, route="LD_PRELOAD", found_through=None)))
    if program.interpreter and isinstance(loader := files.read(program.interpreter), ElfFile):
        process._adopt(FoundLibrary(program.interpreter, program.interpreter, loader))
    scope, _ = process._map([root.name for root in roots], main)
    tuned = re.findall(r"(?:^|:)glibc\.rtld\.execstack=([^:]*)", environ.get("GLIBC_TUNABLES", ""))
    executable = tuned[-1:] == ["2"] or any(library.file.executable_stack for library in scope)
    refuses = glibc >= _STRICT_STACK_SINCE and not executable
    return replace(process, global_scope=scope, refuses_executable_stack=refuses)


def preload_entries(value: str) -> list[str]:
    return value.replace(":", " ").split()


def _default_folders(loader_folder: str, lib: str) -> tuple[str, ...]:
    """They are compiled into the loader. Its own place tells the layout: Debian's, Red Hat's, or a store's."""
    if not lib.startswith("lib"):
        return (loader_folder,)
    return (f"/{lib}", f"/usr/{lib}", *(("/lib", "/usr/lib") if "/" in lib else ()))


def _missing_versions(library: FoundLibrary, by_name: Mapping[str, FoundLibrary]) -> Iterator[LoaderFault]:
    missing: dict[str, list[str]] = {}
    for need in library.file.versions_needed.values():
        provider = by_name.get(need.library)
        defined = provider.file.versions_defined if provider else None
        # A library without any versions draws only a warning.
        if defined and not need.weak and need.version not in defined.values():
            missing.setdefault(need.library, []).append(need.version)
    for name, versions in missing.items():
        yield LoaderFault("versions", name, library.path, by_name[name].path, tuple(versions))


class Binder:
    """Binds the libraries of one dlopen. They share a scope, so a symbol that one has found is settled for all."""

    def __init__(self, scope: Sequence[FoundLibrary], by_name: Mapping[str, FoundLibrary], *, lazy: bool) -> None:
        self._scope, self._by_name, self._lazy = [library.file for library in scope], by_name, lazy
        self._settled: set[tuple[bytes, VersionNeed | None]] = set()

    def bind(self, libraries: Sequence[FoundLibrary], assumed: tuple[bytes, ...]) -> list[LoaderFault]:
        faults: list[LoaderFault] = []
        for library in reversed(libraries):
            try:
                faults += self._undefined(library, assumed)
            except BinaryError as error:
                return [LoaderFault("malformed", library.name, library.needed_by, library.path, reason=str(error))]
        return faults

    def _undefined(self, library: FoundLibrary, assumed: tuple[bytes, ...]) -> Iterator[LoaderFault]:
        """Raises `BinaryError` if the library's own tables are malformed."""
        wanted: dict[VersionNeed | None, dict[bytes, Reference]] = {}
        for reference in library.file.symbols.undefined(assumed):
            if not reference.weak and reference[:2] not in self._settled:
                wanted.setdefault(reference.need, {})[reference.name] = reference
        bound = None
        for need, references in wanted.items():
            if lacking := self._lacking(library, need, list(references)):
                # A symbol that no relocation uses is never looked up.
                bound = bound or library.file.bound_at_load(lazy=self._lazy)
                names = tuple(name.decode("utf-8", "replace") for name in lacking if references[name].position in bound)
                if names:
                    provider, version = (need.library, need.version) if need else ("", None)
                    yield LoaderFault("symbols", provider, library.path, missing=names, version=version)

    def _lacking(self, library: FoundLibrary, need: VersionNeed | None, names: list[bytes]) -> list[bytes]:
        version = need.version if need else None
        pending = [(gnu_hash(name), name, version) for name in names]
        # Only whether a symbol exists matters, not which definition wins, so the likeliest files go first.
        providers = [need.library] if need else library.file.needed
        likely = [self._by_name[name].file for name in providers if name in self._by_name]
        likely.sort(key=lambda file: -file.strings_size)
        for file in chain(likely, (file for file in self._scope if file not in likely)):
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
