"""A 64-bit little-endian ELF file, as the dynamic loader sees it: by its segments, and not its section headers."""

import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from envdoctor.binaries.reading import ForeignBinary, Malformed, OpenFile, name_at, open_file

_MACHINES = {21: "ppc64le", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_LOAD, _DYNAMIC, _INTERPRETER, _GNU_STACK = 1, 2, 3, 0x6474E551
_PROGRAM_HEADER = struct.Struct("<IIQQ8xQ16x")
_DF_BIND_NOW, _DF_1_NOW, _DF_1_NODEFLIB = 0x8, 0x1, 0x800
_MOST_ENTRIES = 4096

_ENTRY = 24
_LOCAL, _WEAK = 0, 2
_HIDDEN = 0x8000
_LONGEST_CHAIN = 4096
# Longer names are cut to this, wherever they are read, so that a string table without ends costs little.
_LONGEST_NAME = 4096
_MOST_UNHASHED = 1 << 19

_DIGITS = b"0123456789abcdef"
_LOW_HALVES = bytes(_DIGITS[byte & 15] for byte in range(256))
_HIGH_HALVES = bytes(_DIGITS[byte >> 4] for byte in range(256))
_SEEDS = [5381]
for _ in range(_LONGEST_NAME):
    _SEEDS.append(_SEEDS[-1] * 33 & 0xFFFFFFFF)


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


class Reference(NamedTuple):
    """An undefined symbol."""

    name: bytes
    need: VersionNeed | None
    weak: bool
    position: int


class ElfFile:
    """Raises `BinaryError`, and so may `symbols` and `bound_at_load`, which read the file again. Holds nothing open."""

    def __init__(self, path: str) -> None:
        self.path = path
        with open_file(path) as file:
            self.identity = file.identity
            self.machine, segments = read_headers(file)
            self._mapped = [segment for segment in segments if segment.kind == _LOAD]
            by_kind = {segment.kind: segment for segment in segments}
            entries = _dynamic_entries(file, by_kind.get(_DYNAMIC))
            self.tags = tags = dict(entries)
            self.needed = tuple(self._name(file, value) for tag, value in entries if tag == Tag.NEEDED)
            names = {tag: self._name(file, tags[tag]) for tag in (Tag.SONAME, Tag.RPATH, Tag.RUNPATH) if tag in tags}
            self.versions_needed = self._versions_needed(file) if Tag.VERNEED in tags else {}
            self.versions_defined = self._versions_defined(file) if Tag.VERDEF in tags else {}
            loader = by_kind.get(_INTERPRETER)
            self.interpreter = name_at(file.read_up_to, loader.offset) if loader else None
        self.soname, self.runpath = names.get(Tag.SONAME), names.get(Tag.RUNPATH)
        # The loader ignores an RPATH beside a RUNPATH.
        self.rpath = names.get(Tag.RPATH) if self.runpath is None else None
        stack = by_kind.get(_GNU_STACK)
        self.executable_stack = bool(stack.flags & 1) if stack else self.machine == "x86_64"
        flags, flags_1 = tags.get(Tag.FLAGS, 0), tags.get(Tag.FLAGS_1, 0)
        self._binds_now = bool(Tag.BIND_NOW in tags or flags & _DF_BIND_NOW or flags_1 & _DF_1_NOW)
        self.skips_default_folders = bool(flags_1 & _DF_1_NODEFLIB)
        self.strings_size = tags.get(Tag.STRSZ, 0)

    @cached_property
    def symbols(self) -> "Symbols":
        with open_file(self.path) as file:
            return Symbols(file, self)

    def undefined_names(self) -> list[str]:
        """The symbols that it cannot do without."""
        return [symbol.name.decode("utf-8", "replace") for symbol in self.symbols.undefined() if not symbol.weak]

    def bound_at_load(self, *, lazy: bool) -> set[int]:
        """The positions of those symbols. Lazy binding leaves out the ones that are only called."""
        tables = {Tag.RELA: Tag.RELASZ}
        if self._binds_now or not lazy:
            tables[Tag.JMPREL] = Tag.PLTRELSZ
        positions: set[int] = set()
        with open_file(self.path) as file:
            for table, size in tables.items():
                if count := self.tags.get(size, 0) // _ENTRY:
                    positions.update(memoryview(file.read(self.offset(table), count * _ENTRY)).cast("I")[3::6])
        return positions

    def offset(self, tag: Tag) -> int:
        address = self.tags.get(tag, -1)
        for segment in self._mapped:
            if 0 <= address - segment.address <= segment.size:
                return address - segment.address + segment.offset
        raise Malformed(f"has no valid DT_{tag.name}")

    def _name(self, file: OpenFile, position: int) -> str:
        return name_at(file.read_up_to, self.offset(Tag.STRTAB) + position)

    def _versions_needed(self, file: OpenFile) -> dict[int, VersionNeed]:
        """By the index that symbols refer to them with."""
        needs = {}
        budget = iter(range(_MOST_ENTRIES))
        for at, (library, first) in _linked(file, self.offset(Tag.VERNEED), "<4xIII", budget):
            library_name = self._name(file, library)
            for _, (flags, index, name) in _linked(file, at + first, "<4xHHII", budget):
                needs[index & 0x7FFF] = VersionNeed(library_name, self._name(file, name), bool(flags & 2))
        return needs

    def _versions_defined(self, file: OpenFile) -> dict[int, str]:
        """By index. The first is the library's own name."""
        return {
            index & 0x7FFF: self._name(file, int.from_bytes(file.read(at + names, 4), "little"))
            for at, (index, names) in _linked(file, self.offset(Tag.VERDEF), "<4xH6xII", range(_MOST_ENTRIES))
        }


def read_headers(file: OpenFile) -> tuple[str, list[LoadSegment]]:
    if file.size < 64:
        raise Malformed("is too short" if file.size else "is empty")
    magic, layout, machine, offset, entry_size, count = struct.unpack("<4s2s12xH12xQ14xHH6x", file.read(0, 64))
    if magic != b"\x7fELF":
        raise Malformed("is not an ELF file")
    if layout != b"\2\1":
        raise ForeignBinary("is built for a 32-bit or big-endian machine")
    if entry_size != _PROGRAM_HEADER.size:
        raise Malformed("has a damaged header")
    segments = [LoadSegment(*fields) for fields in _PROGRAM_HEADER.iter_unpack(file.read(offset, count * entry_size))]
    mapped = [segment for segment in segments if segment.kind == _LOAD]
    if len(mapped) > 256:
        raise Malformed("has an impossible number of segments")
    if any(segment.size and segment.offset + segment.size > file.size for segment in mapped):
        raise Malformed("is truncated")
    return _MACHINES.get(machine, f"machine {machine}"), segments


def _dynamic_entries(file: OpenFile, segment: LoadSegment | None) -> list[tuple[int, int]]:
    if segment is None:
        raise Malformed("has no dynamic section")
    data = file.read(segment.offset, min(segment.size // 16, _MOST_ENTRIES) * 16)
    return list(takewhile(lambda entry: entry[0], struct.iter_unpack("<QQ", data)))


def _linked(file: OpenFile, at: int, layout: str, budget: Iterable[int]) -> Iterator[tuple[int, list[int]]]:
    """Records whose last field is the distance to the next."""
    for _ in budget:
        *fields, step = struct.unpack(layout, file.read(at, struct.calcsize(layout)))
        yield at, fields
        if not step:
            return
        at += step
    raise Malformed("has an endless list of versions")


def gnu_hash(name: bytes) -> int:
    """`h = h * 33 + byte` reads the name as a number in base 33, which `int` does ten times faster than a loop."""
    low, high = int(name.translate(_LOW_HALVES) or b"0", 33), int(name.translate(_HIGH_HALVES) or b"0", 33)
    return (_SEEDS[len(name)] + low + (high << 4)) & 0xFFFFFFFF


class Symbols:
    """The dynamic ones. Tables stay as bytes, and names are found through the file's own hash table."""

    def __init__(self, file: OpenFile, elf: ElfFile) -> None:
        self._needed, self._defined = elf.versions_needed, elf.versions_defined
        self._buckets = self._chain = memoryview(b"").cast("I")
        self._first_hashed = count = self._read_hash_table(file, elf)
        if count > _MOST_UNHASHED:
            raise Malformed("has an impossible number of symbols")
        count += len(self._chain)
        self._strings = file.read(elf.offset(Tag.STRTAB), elf.strings_size)
        table = memoryview(file.read(elf.offset(Tag.SYMTAB), count * _ENTRY))
        self._names, self._kinds, self._sections = table.cast("I")[::6], table[4::_ENTRY], table.cast("H")[3::12]
        versioned = Tag.VERSYM in elf.tags
        versions = file.read(elf.offset(Tag.VERSYM), count * 2) if versioned else bytes(count * 2)
        self._versions = memoryview(versions).cast("H")

    def _read_hash_table(self, file: OpenFile, elf: ElfFile) -> int:
        """Returns how many symbols lie before those that the GNU hash table covers: all, if there is none."""
        if Tag.GNU_HASH in elf.tags:
            at = elf.offset(Tag.GNU_HASH)
            bucket_count, first, bloom_words = struct.unpack("<III", file.read(at, 12))
            at += 16 + 8 * bloom_words
            buckets = memoryview(file.read(at, 4 * bucket_count)).cast("I")
            # Symbols are sorted by bucket, so the last bucket in use starts the last chain.
            if last := next(filter(None, reversed(buckets)), 0):
                at += 4 * bucket_count
                tail = file.read_up_to(at + 4 * (last - first), 4 * _LONGEST_CHAIN)[::4]
                length = next((length for length, byte in enumerate(tail, 1) if byte & 1), 0)
                self._buckets = buckets
                self._chain = memoryview(file.read(at, 4 * (last - first + length))).cast("I")
                return int(first)
        if Tag.HASH in elf.tags:
            return int.from_bytes(file.read(elf.offset(Tag.HASH) + 4, 4), "little")
        # A file that exports nothing does not say how many symbols it has.
        return max(elf.bound_at_load(lazy=False), default=0) + 1

    def _name(self, position: int) -> bytes:
        start = self._names[position]
        end = self._strings.find(0, start, start + _LONGEST_NAME)
        return self._strings[start : end if end >= 0 else start + _LONGEST_NAME]

    def undefined(self, leaving_out: tuple[bytes, ...] = ()) -> tuple[Reference, ...]:
        name, need, versions, kinds = self._name, self._needed.get, self._versions, self._kinds
        starts_with, starts = self._strings.startswith, self._names
        return tuple(
            Reference(name(at), need(versions[at] & 0x7FFF), kinds[at] >> 4 == _WEAK, at)
            for at, section in enumerate(self._sections[: self._first_hashed])
            if not section and not starts_with(leaving_out, starts[at]) and kinds[at] >> 4 != _LOCAL
        )

    def exported(self) -> list[bytes]:
        """Every defined name. For a large library this is far slower than `lacking`."""
        return [self._name(at) for at in range(len(self._names)) if self._is_definition(at)]

    def lacking(self, wanted: Iterable[tuple[int, bytes, str | None]]) -> list[tuple[int, bytes, str | None]]:
        """Those of the symbols (hash, name, version) that this file does not define."""
        if not self._buckets:
            places = self._by_name.get
            return [item for item in wanted if not any(self._suits(at, item[2]) for at in places(item[1], ()))]
        buckets, chain, first = self._buckets, self._chain, self._first_hashed
        bucket_count, chain_length = len(buckets), len(chain)
        lacking = []
        for item in wanted:
            code = item[0]
            link = buckets[code % bucket_count] - first
            stop = link + _LONGEST_CHAIN
            while 0 <= link < chain_length:
                entry = chain[link]
                if entry ^ code < 2 and self._name(link + first) == item[1] and self._suits(link + first, item[2]):
                    break
                link = -1 if entry & 1 or link == stop else link + 1
            else:
                lacking.append(item)
        return lacking

    @cached_property
    def _by_name(self) -> dict[bytes, list[int]]:
        positions: dict[bytes, list[int]] = {}
        for at in filter(self._is_definition, range(len(self._names))):
            positions.setdefault(self._name(at), []).append(at)
        return positions

    def _is_definition(self, position: int) -> bool:
        return self._sections[position] != 0 and self._kinds[position] >> 4 != _LOCAL

    def _suits(self, position: int, version: str | None) -> bool:
        """As glibc's check_match: a plain definition serves any version, and a plain reference takes the default."""
        index = self._versions[position]
        if not self._sections[position]:
            return False
        if version is None:
            return index < _HIDDEN or index & 0x7FFF <= 2
        return index <= 1 or self._defined.get(index & 0x7FFF) == version
