"""Where glibc looks for a library, in the order of ld.so(8), and what it comes back with."""

import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.reading import BinaryError, ForeignBinary, Malformed, open_file
from envdoctor.frozen import frozen
from envdoctor.model.loading import FaultKind, Route

_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER_SIZE = 48
_ENTRY = struct.Struct("<4xII4xQ")
_LARGEST = 16 * 1024 * 1024

_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})")


class LdCache:
    """An absent or damaged cache is empty, as it is to the loader."""

    def __init__(self, path: str) -> None:
        try:
            with open_file(path) as file:
                data = file.read_up_to(0, _LARGEST)
        except BinaryError:
            data = b""
        # Before glibc 2.32, a table in an older format comes first.
        self._data = data[data.find(_MAGIC) :] if _MAGIC in data else b""
        end = _HEADER_SIZE + int.from_bytes(self._data[20:24], "little") * _ENTRY.size
        entries = _ENTRY.iter_unpack(self._data[_HEADER_SIZE:end]) if end <= len(self._data) else iter(())
        self._paths: dict[bytes, list[int]] = {}
        # Builds for particular processors go last: they have the same symbols, and this one may not suit them.
        for name, found_at, _ in sorted(entries, key=lambda entry: entry[2] != 0):
            self._paths.setdefault(self._string(name), []).append(found_at)

    def paths(self, name: str) -> list[str]:
        """Best first, for every architecture."""
        positions = self._paths.get(name.encode("utf-8", "surrogateescape"), ())
        return [self._string(position).decode("utf-8", "surrogateescape") for position in positions]

    def _string(self, position: int) -> bytes:
        return self._data[position : max(position, self._data.find(0, position, position + 4096))]


@dataclass(frozen=True, eq=False)
class FoundLibrary:
    """A file in a process, and how it came there."""

    # What was asked for: a DT_NEEDED entry, or dlopen's argument.
    name: str
    # As the loader writes it: links and `..` are not resolved.
    path: str
    file: ElfFile
    route: Route = "path"
    # Whose DT_NEEDED brought it in.
    parent: "FoundLibrary | None" = None
    # The path of the file whose RPATH or RUNPATH found it.
    found_through: str | None = None

    @property
    def needed_by(self) -> str | None:
        return self.parent.path if self.parent else None


@frozen
class LoaderFault:
    """Why a library does not load."""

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


class Files:
    """Reads each file once. Threads may share it: at worst, two of them read the same file."""

    def __init__(self) -> None:
        self._by_path: dict[str, ElfFile | BinaryError] = {}
        self._by_identity: dict[tuple[int, int], ElfFile] = {}

    def read(self, path: str) -> ElfFile | BinaryError:
        if path not in self._by_path:
            try:
                file = ElfFile(path)
                self._by_path[path] = self._by_identity.setdefault(file.identity, file)
            except BinaryError as error:
                self._by_path[path] = error.with_traceback(None)
        return self._by_path[path]


@frozen
class LibrarySearch:
    files: Files
    program: FoundLibrary
    cache: LdCache
    library_path: str = ""
    # What `$LIB` stands for.
    lib: str = "lib64"
    default_folders: tuple[str, ...] = ()
    _expanded: dict[tuple[str, str], list[str]] = field(default_factory=dict, init=False)

    def find(self, name: str, asker: FoundLibrary, parent: FoundLibrary | None) -> FoundLibrary | LoaderFault:
        needed_by = parent.path if parent else None
        searched, foreign = [], None
        for path, route, through in self.candidates(name, asker):
            file = self.files.read(path)
            if isinstance(file, ElfFile):
                if file.machine == self.program.file.machine:
                    return FoundLibrary(name, path, file, route, parent, through)
                file = ForeignBinary(f"is built for {file.machine}, not {self.program.file.machine}")
            if isinstance(file, Malformed):
                return LoaderFault("malformed", name, needed_by, path, reason=str(file), route=route)
            if isinstance(file, ForeignBinary) and not foreign:
                foreign = LoaderFault("wrong-machine", name, needed_by, path, reason=str(file), route=route)
            searched.append(os.path.normpath(os.path.dirname(path)))
        return foreign or LoaderFault("not-found", name, needed_by, searched=tuple(dict.fromkeys(searched)))

    def candidates(self, name: str, asker: FoundLibrary) -> Iterator[tuple[str, Route, str | None]]:
        """Every path that would be tried, with its route and the file whose tag names it."""
        if "/" in name:
            yield self._substitute(name, asker), "path", None
            return
        # An RPATH is inherited from every library up the chain and from the program, but a RUNPATH turns that off.
        holder = asker if asker.file.runpath is None else None
        while holder:
            for folder in self.folders(holder.file.rpath, holder):
                yield f"{folder}/{name}", "RPATH", holder.path
            holder = None if holder is self.program else holder.parent or self.program
        for folder in self.folders(self.library_path.replace(";", ":"), self.program):
            yield f"{folder}/{name}", "LD_LIBRARY_PATH", None
        for folder in self.folders(asker.file.runpath, asker):
            yield f"{folder}/{name}", "RUNPATH", asker.path
        for path in self.cache.paths(name):
            if not (asker.file.skips_default_folders and os.path.dirname(path) in self.default_folders):
                yield path, "ld.so.cache", None
        for folder in () if asker.file.skips_default_folders else self.default_folders:
            yield f"{folder}/{name}", "default", None

    def folders(self, entries: str | None, holder: FoundLibrary) -> list[str]:
        """A search path's folders. An empty entry is the working folder."""
        if not entries:
            return []
        key = (entries, holder.path)
        if key not in self._expanded:
            self._expanded[key] = [self._substitute(entry, holder) or "." for entry in entries.split(":")]
        return self._expanded[key]

    def _substitute(self, text: str, holder: FoundLibrary) -> str:
        values = {"ORIGIN": os.path.dirname(holder.path), "LIB": self.lib, "PLATFORM": self.program.file.machine}
        return _TOKEN.sub(lambda token: values[token[1] or token[2]], text)
