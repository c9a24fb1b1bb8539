"""A Windows DLL: what it imports at load, and what it exports.

https://learn.microsoft.com/en-us/windows/win32/debug/pe-format
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from envdoctor.binaries.reading import ForeignBinary, Malformed, OpenFile, open_file

_MACHINES = {0x8664: "x86_64", 0xAA64: "arm64"}
_FILE_HEADER = struct.Struct("<4sHH12xH2x")
_OPTIONAL_HEADER = struct.Struct("<HBB104xI")
_SECTION = struct.Struct("<8sIIII16x")
_IMPORT = struct.Struct("<I8xII")
_EXPORTS = struct.Struct("<16xIIIII4x")
_VERSION = struct.Struct("<8xHHHH")
_PE32, _PE32_PLUS = 0x10B, 0x20B
_VERSION_SIGNATURE = struct.pack("<I", 0xFEEF04BD)
_BY_ORDINAL = 1 << 63
_MOST_SECTIONS, _MOST_DLLS, _MOST_SYMBOLS = 96, 1024, 1 << 17
# torch's longest names have over 3,000 letters, and all of torch_cpu.dll's together 10 MB.
_LONGEST_NAME, _MOST_NAME_BYTES = 8192, 64 * 1024 * 1024


class Section(NamedTuple):
    # Cut to eight letters.
    name: str
    address: int
    # Where its bytes are in the file, without the padding.
    offset: int
    size: int


class _Directory(NamedTuple):
    address: int = 0
    size: int = 0


class PeFile:
    """A 64-bit one. It raises as `ElfFile` does, also from its properties, which read the file again.

    A symbol that goes by its ordinal is written `#12`. Delay imports are not read: they do not stop a load.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        with open_file(path) as file:
            self._read_headers(file)
            self._lookup_tables = list(_AddressSpace(file, self.sections).lookup_tables(self._import_directory.address))
        self.needed = tuple(dict.fromkeys(name for name, _ in self._lookup_tables))

    @cached_property
    def imports(self) -> dict[str, list[str]]:
        """The symbols that it takes from each of `needed`."""
        imports: dict[str, list[str]] = {}
        with open_file(self.path) as file:
            memory = _AddressSpace(file, self.sections)
            for name, table in self._lookup_tables:
                imports.setdefault(name, []).extend(memory.imported(table))
        return imports

    def undefined_names(self) -> list[str]:
        return [symbol for symbols in self.imports.values() for symbol in symbols]

    @cached_property
    def exports(self) -> frozenset[str]:
        if not self._export_directory.address:
            return frozenset()
        with open_file(self.path) as file:
            return frozenset(_AddressSpace(file, self.sections).exported(self._export_directory))

    @cached_property
    def version(self) -> str | None:
        """The file version that Explorer shows."""
        if not self._resource_directory.address:
            return None
        with open_file(self.path) as file:
            resources = _AddressSpace(file, self.sections).read_up_to(*self._resource_directory)
        at = resources.find(_VERSION_SIGNATURE)
        if not 0 <= at <= len(resources) - _VERSION.size:
            return None
        minor, major, revision, build = _VERSION.unpack_from(resources, at)
        return f"{major}.{minor}.{build}.{revision}"

    def _read_headers(self, file: OpenFile) -> None:
        if file.size < 64:
            raise Malformed("is too short" if file.size else "is empty")
        magic, start = struct.unpack("<2s58xI", file.read(0, 64))
        if magic != b"MZ":
            raise Malformed("is not a DLL")
        signature, machine, count, optional_size = _FILE_HEADER.unpack(file.read(start, _FILE_HEADER.size))
        if signature != b"PE\0\0":
            raise Malformed("is not a DLL")
        optional = file.read(start + _FILE_HEADER.size, optional_size)
        kind, major, minor, listed = _OPTIONAL_HEADER.unpack_from(optional.ljust(_OPTIONAL_HEADER.size, b"\0"))
        if kind == _PE32:
            raise ForeignBinary("is built for a 32-bit machine")
        if kind != _PE32_PLUS or count > _MOST_SECTIONS:
            raise Malformed("has a damaged header")
        self.machine = _MACHINES.get(machine, f"machine {machine:#x}")
        # For Microsoft's linker, the release of Visual C++.
        self.linker: tuple[int, int] = (major, minor)
        directories = optional[_OPTIONAL_HEADER.size :][: 8 * min(listed, 3)].ljust(24, b"\0")
        self._export_directory, self._import_directory, self._resource_directory = map(
            _Directory._make, struct.iter_unpack("<II", directories)
        )
        self.sections = tuple(_sections(file, start + _FILE_HEADER.size + optional_size, count))


def _sections(file: OpenFile, start: int, count: int) -> Iterator[Section]:
    for name, in_memory, address, in_file, offset in _SECTION.iter_unpack(file.read(start, count * _SECTION.size)):
        size = min(in_memory or in_file, in_file)
        if size and offset + size > file.size:
            raise Malformed("is truncated")
        yield Section(name.rstrip(b"\0").decode("latin-1"), address, offset, size)


class _AddressSpace:
    """The file by the addresses that it has in memory. Tables may overlap, so the work on all of them is bounded."""

    def __init__(self, file: OpenFile, sections: tuple[Section, ...]) -> None:
        self._file, self._sections = file, sections
        self._symbols_left, self._letters_left = _MOST_SYMBOLS, _MOST_NAME_BYTES

    def read_up_to(self, address: int, size: int) -> bytes:
        for section in self._sections:
            if 0 <= (start := address - section.address) < section.size:
                return self._file.read(section.offset + start, min(size, section.size - start))
        raise Malformed("has a table that lies outside it")

    def lookup_tables(self, address: int) -> Iterator[tuple[str, int]]:
        for position in range(_MOST_DLLS if address else 0):
            lookup_table, name, address_table = _IMPORT.unpack(
                self._read(address + position * _IMPORT.size, _IMPORT.size)
            )
            if not (name and address_table):
                return
            yield self._name(name), lookup_table or address_table

    def imported(self, table: int) -> list[str]:
        entries: list[int] = []
        while entry := int.from_bytes(self._read(table + 8 * len(entries), 8), "little"):
            self._spend(symbols=1)
            entries.append(entry)
        # Two bytes of hint come before a name.
        return [f"#{entry & 0xFFFF}" if entry & _BY_ORDINAL else self._name(entry + 2) for entry in entries]

    def exported(self, directory: _Directory) -> Iterator[str]:
        first, functions, names, function_table, name_table = _EXPORTS.unpack(
            self._read(directory.address, _EXPORTS.size)
        )
        self._spend(symbols=max(functions, names))
        addresses = self._numbers(function_table, functions)
        yield from (f"#{ordinal}" for ordinal, address in enumerate(addresses, first) if address)
        # Linkers put the names into the directory, so one read has them all.
        text = self.read_up_to(*directory).decode("latin-1")
        for address in self._numbers(name_table, names):
            start = address - directory.address
            end = text.find("\0", start, start + _LONGEST_NAME) if start >= 0 else -1
            if end < 0:
                yield self._name(address)
            else:
                self._spend(letters=end - start)
                yield text[start:end]

    def _numbers(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", self._read(address, 4 * count)) if count else ()

    def _read(self, address: int, size: int) -> bytes:
        data = self.read_up_to(address, size)
        if len(data) < size:
            raise Malformed("has a table that lies outside it")
        return data

    def _name(self, address: int) -> str:
        for size in (256, _LONGEST_NAME):
            name, end, _ = self.read_up_to(address, size).partition(b"\0")
            if end:
                self._spend(letters=len(name))
                return name.decode("latin-1")
        raise Malformed("has a name without an end")

    def _spend(self, symbols: int = 0, letters: int = 0) -> None:
        self._symbols_left -= symbols
        self._letters_left -= letters
        if self._symbols_left < 0 or self._letters_left < 0:
            raise Malformed("has a table of impossible size")
