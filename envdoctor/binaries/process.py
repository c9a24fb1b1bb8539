"""A process as glibc's loader builds it. It is immutable: loading gives a new one, so branching costs nothing."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import field, replace

from envdoctor.binaries.binding import Binder, missing_versions
from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.faults import ExecutableStack, LoaderFault, UnusableFile
from envdoctor.binaries.reading import BinaryError
from envdoctor.binaries.search import Files, FoundLibrary, LdCache, LibrarySearch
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


@frozen
class Process:
    search: LibrarySearch
    # In load order.
    libraries: tuple[FoundLibrary, ...] = ()
    # By every name that a later request would match: sonames, and what was asked for.
    by_name: Mapping[str, FoundLibrary] = field(default_factory=dict)
    global_scope: tuple[FoundLibrary, ...] = ()
    refuses_executable_stack: bool = False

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
        mapper = Mapper(self)
        root = mapper.add(name, caller or self.search.program, None)
        scope = mapper.closure([root] if root else [])
        faults: list[LoaderFault] = mapper.faults or [
            fault for library in mapper.added for fault in missing_versions(library, mapper.by_name)
        ]
        if check_symbols and not faults:
            faults = self._bind(mapper, scope, lazy, assumed)
        if faults:
            return LoadOutcome(self, tuple(faults), scope)
        return LoadOutcome(mapper.process(scope if make_global else ()), (), scope)

    def _bind(
        self, mapper: "Mapper", scope: Sequence[FoundLibrary], lazy: bool, assumed: tuple[bytes, ...]
    ) -> list[LoaderFault]:
        binder = Binder([*self.global_scope, *scope], mapper.by_name, lazy=lazy)
        faults: list[LoaderFault] = []
        for library in reversed(mapper.added):
            try:
                faults += binder.undefined(library, assumed)
            except BinaryError as error:
                return [UnusableFile(library.name, library.needed_by, library.path, str(error))]
        return faults


class Mapper:
    """Brings files into a copy of a process."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._by_file = {library.file: library for library in process.libraries}
        self.by_name = dict(process.by_name)
        self.added: list[FoundLibrary] = []
        self.faults: list[LoaderFault] = []

    def add(self, name: str, asker: FoundLibrary, parent: FoundLibrary | None) -> FoundLibrary | None:
        if name in self.by_name:
            return self.by_name[name]
        found = self._process.search.find(name, asker, parent)
        if not isinstance(found, FoundLibrary):
            self.faults.append(found)
            return None
        return self.adopt(found)

    def adopt(self, found: FoundLibrary) -> FoundLibrary:
        """A file that is there already, under whatever name, is not loaded again."""
        library = self.by_name[found.name] = self._by_file.setdefault(found.file, found)
        if library is found:
            self.added.append(library)
            self.by_name.setdefault(library.file.soname or library.path, library)
            if library.file.executable_stack and self._process.refuses_executable_stack:
                self.faults.append(ExecutableStack(found.name, found.needed_by, found.path))
        return library

    def closure(self, roots: Sequence[FoundLibrary]) -> tuple[FoundLibrary, ...]:
        scope, seen = list(roots), set(roots)
        for library in scope:
            for name in library.file.needed:
                needed = self.add(name, library, library)
                if needed and needed not in seen:
                    seen.add(needed)
                    scope.append(needed)
        return tuple(scope)

    def process(self, made_global: Sequence[FoundLibrary]) -> Process:
        return replace(
            self._process,
            libraries=(*self._process.libraries, *self.added),
            by_name=self.by_name,
            global_scope=tuple(dict.fromkeys((*self._process.global_scope, *made_global))),
        )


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
    mapper = Mapper(Process(search))
    roots = [mapper.adopt(main)]
    for name in preload_entries(f"{environ.get('LD_PRELOAD', '')} {preloads}"):
        # One that cannot be loaded draws only a warning.
        if isinstance(found := search.find(name, main, None), FoundLibrary):
            roots.append(mapper.adopt(replace(found, route="LD_PRELOAD", found_through=None)))
    if program.interpreter and isinstance(loader := files.read(program.interpreter), ElfFile):
        mapper.adopt(FoundLibrary(program.interpreter, program.interpreter, loader))
    scope = mapper.closure(roots)
    executable = _forces_executable_stack(environ) or any(library.file.executable_stack for library in scope)
    return replace(mapper.process(scope), refuses_executable_stack=glibc >= _STRICT_STACK_SINCE and not executable)


def preload_entries(value: str) -> list[str]:
    return value.replace(":", " ").split()


def _default_folders(loader_folder: str, lib: str) -> tuple[str, ...]:
    """They are compiled into the loader. Its own place tells the layout: Debian's, Red Hat's, or a store's."""
    if not lib.startswith("lib"):
        return (loader_folder,)
    return (f"/{lib}", f"/usr/{lib}", *(("/lib", "/usr/lib") if "/" in lib else ()))


def _forces_executable_stack(environ: Mapping[str, str]) -> bool:
    return re.findall(r"(?:^|:)glibc\.rtld\.execstack=([^:]*)", environ.get("GLIBC_TUNABLES", ""))[-1:] == ["2"]
