"""The dynamic section of an ELF file, and the tables that its tags point to."""

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from envdoctor.binaries.reading import Malformed, OpenFile

_MOST_ENTRIES = 4096
_LONGEST_NAME = 65536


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


class LoadSegment(NamedTuple):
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

    def __init__(self, file: OpenFile, section: LoadSegment, mapped: Sequence[LoadSegment]) -> None:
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
