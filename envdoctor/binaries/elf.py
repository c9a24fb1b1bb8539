"""A 64-bit little-endian ELF file and its dynamic section, as the dynamic loader sees them."""

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from envdoctor.binaries.reading import Foreign, Malformed, OpenFile, open_file
from envdoctor.binaries.symbols import Symbols, relocated

_MOST_ENTRIES = 4096
_LONGEST_NAME = 65536
_MACHINES = {21: "ppc64le", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_LOAD, _DYNAMIC, _INTERPRETER, _GNU_STACK = 1, 2, 3, 0x6474E551
_PROGRAM_HEADER = struct.Struct("<IIQQ8xQ16x")
_DF_BIND_NOW, _DF_1_NOW, _DF_1_NODEFLIB = 0x8, 0x1, 0x800


class Tag(IntEnum):
    NEEDED = 1
    PLTRELSZ = 2
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    STRSZ = 10
    SONAME = 14
    RPATH = 15
    JMPREL = 23
    BIND_NOW = 24
    RUNPATH = 29
    FLAGS = 30
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    FLAGS_1 = 0x6FFFFFFB
    VERDEF = 0x6FFFFFFC
    VERNEED = 0x6FFFFFFE


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int


class VersionNeed(NamedTuple):
    library: str
    version: str
    weak: bool


class Dynamic:
    """Like the loader, it goes by segments and ignores section headers."""

    def __init__(self, file: OpenFile, section: Segment, mapped: Sequence[Segment]) -> None:
        self._mapped = mapped
        data = file.read(section.offset, min(section.size // 16, _MOST_ENTRIES) * 16)
        self.entries: list[tuple[int, int]] = []
        for entry in struct.iter_unpack("<QQ", data):
            if not entry[0]:
                break
            self.entries.append(entry)
        self.values = dict(self.entries)

    def offset(self, tag: Tag) -> int:
        address = self.values.get(tag, -1)
        for segment in self._mapped:
            if 0 <= address - segment.address <= segment.size:
                return address - segment.address + segment.offset
        raise Malformed(f"has no valid DT_{tag.name}")

    def names(self, file: OpenFile, tag: Tag) -> list[str]:
        return [self._name(file, value) for key, value in self.entries if key == tag]

    def versions_needed(self, file: OpenFile) -> dict[int, VersionNeed]:
        """By the index that symbols refer to them with."""
        needs = {}
        budget = iter(range(_MOST_ENTRIES))
        if Tag.VERNEED in self.values:
            for at, (library, first) in _linked(file, self.offset(Tag.VERNEED), "<4xIII", budget):
                library_name = self._name(file, library)
                for _, (flags, index, name) in _linked(file, at + first, "<4xHHII", budget):
                    needs[index & 0x7FFF] = VersionNeed(library_name, self._name(file, name), bool(flags & 2))
        return needs

    def versions_defined(self, file: OpenFile) -> dict[int, str]:
        """By index. The first is the library's own name."""
        if Tag.VERDEF not in self.values:
            return {}
        records = _linked(file, self.offset(Tag.VERDEF), "<4xH6xII", iter(range(_MOST_ENTRIES)))
        return {
            index & 0x7FFF: self._name(file, int.from_bytes(file.read(at + names, 4), "little"))
            for at, (index, names) in records
        }

    def _name(self, file: OpenFile, position: int) -> str:
        start = self.offset(Tag.STRTAB) + position
        for size in (256, 4096, _LONGEST_NAME):
            name, end, _ = file.read_up_to(start, size).partition(b"\0")
            if end:
                return name.decode("utf-8", "surrogateescape")
        raise Malformed("has a name without an end")


def _linked(file: OpenFile, at: int, layout: str, budget: Iterator[int]) -> Iterator[tuple[int, list[int]]]:
    """Records whose last field is the distance to the next."""
    for _ in budget:
        *fields, step = struct.unpack(layout, file.read(at, struct.calcsize(layout)))
        yield at, fields
        if not step:
            return
        at += step
    raise Malformed("has an endless list of versions")


class ElfFile:
    """Raises `ElfError`, and so may `symbols` and `bound_at_load`, which read the file again. Holds nothing open."""

    def __init__(self, path: str) -> None:
        self.path = path
        with open_file(path) as file:
            self.identity = file.identity
            self.machine, segments = _read_headers(file)
            by_kind = {segment.kind: segment for segment in segments}
            if _DYNAMIC not in by_kind:
                raise Malformed("has no dynamic section")
            self._dynamic = dynamic = Dynamic(file, by_kind[_DYNAMIC], [s for s in segments if s.kind == _LOAD])
            self.needed = tuple(dynamic.names(file, Tag.NEEDED))
            self.soname = _last(dynamic.names(file, Tag.SONAME))
            self.runpath = _last(dynamic.names(file, Tag.RUNPATH))
            # The loader ignores an RPATH beside a RUNPATH.
            self.rpath = _last(dynamic.names(file, Tag.RPATH)) if self.runpath is None else None
            self.versions_needed = dynamic.versions_needed(file)
            self.versions_defined = dynamic.versions_defined(file)
            self.interpreter = _interpreter(file, by_kind.get(_INTERPRETER))
        stack = by_kind.get(_GNU_STACK)
        self.executable_stack = bool(stack.flags & 1) if stack else self.machine == "x86_64"
        flags, flags_1 = dynamic.values.get(Tag.FLAGS, 0), dynamic.values.get(Tag.FLAGS_1, 0)
        self.binds_now = bool(Tag.BIND_NOW in dynamic.values or flags & _DF_BIND_NOW or flags_1 & _DF_1_NOW)
        self.skips_default_folders = bool(flags_1 & _DF_1_NODEFLIB)
        self.strings_size = dynamic.values.get(Tag.STRSZ, 0)

    @cached_property
    def symbols(self) -> Symbols:
        with open_file(self.path) as file:
            return Symbols(file, self._dynamic, self.versions_needed, self.versions_defined)

    def undefined_names(self) -> list[str]:
        """The symbols that it cannot do without."""
        return [symbol.name.decode("utf-8", "replace") for symbol in self.symbols.undefined if not symbol.weak]

    def bound_at_load(self, *, lazy: bool) -> set[int]:
        with open_file(self.path) as file:
            return relocated(file, self._dynamic, lazy=lazy and not self.binds_now)


def _read_headers(file: OpenFile) -> tuple[str, list[Segment]]:
    if file.size < 64:
        raise Malformed("is too short" if file.size else "is empty")
    magic, layout, machine, offset, entry_size, count = struct.unpack("<4s2s12xH12xQ14xHH6x", file.read(0, 64))
    if magic != b"\x7fELF":
        raise Malformed("is not an ELF file")
    if layout != b"\2\1":
        raise Foreign("is built for a 32-bit or big-endian machine")
    if entry_size != _PROGRAM_HEADER.size:
        raise Malformed("has a damaged header")
    segments = [Segment(*fields) for fields in _PROGRAM_HEADER.iter_unpack(file.read(offset, count * entry_size))]
    mapped = [segment for segment in segments if segment.kind == _LOAD]
    if len(mapped) > 256:
        raise Malformed("has an impossible number of segments")
    if any(segment.size and segment.offset + segment.size > file.size for segment in mapped):
        raise Malformed("is truncated")
    return _MACHINES.get(machine, f"machine {machine}"), segments


def _interpreter(file: OpenFile, segment: Segment | None) -> str | None:
    if segment is None:
        return None
    path = file.read_up_to(segment.offset, min(segment.size, 4096)).partition(b"\0")[0]
    return path.decode("utf-8", "surrogateescape")


def _last(names: list[str]) -> str | None:
    return names[-1] if names else None
