"""A Windows DLL: what it imports at load, and what it exports.

https://learn.microsoft.com/en-us/windows/win32/debug/pe-format
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from envdoctor.binaries.reading import ForeignBinary, Malformed, OpenFile, name_at, open_file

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
# All of torch_cpu.dll's names together have 10 MB.
_MOST_BYTES, _LEAST_COST = 64 * 1024 * 1024, 256


class Section(NamedTuple):
    # Cut to eight letters.
    name: str
    address: int
    # Where its bytes are in the file, without the padding.
    offset: int
    size: int


class PeFile:
    """A 64-bit one. It raises as `ElfFile` does, also from its properties, which read the file again.

    A symbol that goes by its ordinal is written `#12`. Delay imports are not read: they do not stop a load.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        with open_file(path) as file:
            self._read_headers(file)
            self._lookup_tables = list(_AddressSpace(file, self.sections).lookup_tables(self._import_table[0]))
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
        if not self._export_table[0]:
            return frozenset()
        with open_file(self.path) as file:
            return frozenset(_AddressSpace(file, self.sections).exported(*self._export_table))

    @cached_property
    def version(self) -> str | None:
        """The file version that Explorer shows."""
        if not self._resources[0]:
            return None
        with open_file(self.path) as file:
            resources = _AddressSpace(file, self.sections).read_up_to(*self._resources)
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
        # Each is an address and a size.
        self._export_table, self._import_table, self._resources = struct.iter_unpack("<II", directories)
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
        self._bytes_left = _MOST_BYTES

    def read_up_to(self, address: int, size: int) -> bytes:
        for section in self._sections:
            if 0 <= (start := address - section.address) < section.size:
                size = min(size, section.size - start)
                self._spend(max(size, _LEAST_COST))
                return self._file.read(section.offset + start, size)
        raise Malformed("has a table that lies outside it")

    def lookup_tables(self, address: int) -> Iterator[tuple[str, int]]:
        for at in range(address, address + _MOST_DLLS * _IMPORT.size, _IMPORT.size) if address else ():
            lookup_table, name, address_table = _IMPORT.unpack(self._read(at, _IMPORT.size))
            if not (name and address_table):
                return
            yield name_at(self.read_up_to, name), lookup_table or address_table

    def imported(self, table: int) -> Iterator[str]:
        while entry := int.from_bytes(self._read(table, 8), "little"):
            # Two bytes of hint come before a name.
            yield f"#{entry & 0xFFFF}" if entry & _BY_ORDINAL else name_at(self.read_up_to, entry + 2)
            table += 8

    def exported(self, directory: int, size: int) -> Iterator[str]:
        first, functions, names, function_table, name_table = _EXPORTS.unpack(self._read(directory, _EXPORTS.size))
        addresses = self._numbers(function_table, functions)
        yield from (f"#{ordinal}" for ordinal, address in enumerate(addresses, first) if address)
        # Linkers put the names into the directory, so one read has them all.
        text = self.read_up_to(directory, size)
        for address in self._numbers(name_table, names):
            start = address - directory
            if start >= 0 and (end := text.find(b"\0", start)) >= 0:
                self._spend(end - start)
                yield text[start:end].decode("utf-8", "surrogateescape")
            else:
                yield name_at(self.read_up_to, address)

    def _numbers(self, address: int, count: int) -> tuple[int, ...]:
        if count > _MOST_SYMBOLS:
            raise Malformed("has a table of impossible size")
        return struct.unpack(f"<{count}I", self._read(address, 4 * count)) if count else ()

    def _read(self, address: int, size: int) -> bytes:
        data = self.read_up_to(address, size)
        if len(data) < size:
            raise Malformed("has a table that lies outside it")
        return data

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise Malformed("has a table of impossible size")
