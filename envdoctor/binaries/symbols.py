"""The dynamic symbols of one file. Tables stay as bytes, and names are found through the file's own hash table."""

import struct
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from envdoctor.binaries.dynamic import Dynamic, Tag, VersionNeed
from envdoctor.binaries.reading import Malformed, OpenFile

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


def gnu_hash(name: bytes) -> int:
    """`h = h * 33 + byte` reads the name as a number in base 33, which `int` does ten times faster than a loop."""
    low, high = int(name.translate(_LOW_HALVES) or b"0", 33), int(name.translate(_HIGH_HALVES) or b"0", 33)
    return (_SEEDS[len(name)] + low + (high << 4)) & 0xFFFFFFFF


class Reference(NamedTuple):
    """An undefined symbol."""

    name: bytes
    need: VersionNeed | None
    weak: bool
    position: int


class Symbols:
    def __init__(
        self, file: OpenFile, dynamic: Dynamic, needed: Mapping[int, VersionNeed], defined: Mapping[int, str]
    ) -> None:
        self._needed, self._defined = needed, defined
        self._buckets = self._chain = memoryview(b"").cast("I")
        self._first_hashed = count = self._read_hash_table(file, dynamic)
        count += len(self._chain)
        self._strings = file.read(dynamic.offset(Tag.STRTAB), dynamic.values.get(Tag.STRSZ, 0))
        table = memoryview(file.read(dynamic.offset(Tag.SYMTAB), count * _ENTRY))
        self._names, self._kinds, self._sections = table.cast("I")[::6], table[4::_ENTRY], table.cast("H")[3::12]
        versioned = Tag.VERSYM in dynamic.values
        versions = file.read(dynamic.offset(Tag.VERSYM), count * 2) if versioned else bytes(count * 2)
        self._versions = memoryview(versions).cast("H")

    def _read_hash_table(self, file: OpenFile, dynamic: Dynamic) -> int:
        """Returns how many symbols lie before those that the GNU hash table covers: all, if there is none."""
        if Tag.GNU_HASH in dynamic.values:
            at = dynamic.offset(Tag.GNU_HASH)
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
                return _plausible(first)
        if Tag.HASH in dynamic.values:
            return _plausible(int.from_bytes(file.read(dynamic.offset(Tag.HASH) + 4, 4), "little"))
        # A file that exports nothing does not say how many symbols it has.
        return _plausible(max(relocated(file, dynamic, lazy=False), default=0) + 1)

    def _name(self, position: int) -> bytes:
        start = self._names[position]
        end = self._strings.find(0, start, start + _LONGEST_NAME)
        return self._strings[start : end if end >= 0 else start + _LONGEST_NAME]

    @cached_property
    def undefined(self) -> tuple[Reference, ...]:
        return self.undefined_except(())

    def undefined_except(self, prefixes: tuple[bytes, ...]) -> tuple[Reference, ...]:
        name, need, versions, kinds = self._name, self._needed.get, self._versions, self._kinds
        starts_with, starts = self._strings.startswith, self._names
        return tuple(
            Reference(name(at), need(versions[at] & 0x7FFF), kinds[at] >> 4 == _WEAK, at)
            for at, section in enumerate(self._sections[: self._first_hashed])
            if not section and not starts_with(prefixes, starts[at]) and kinds[at] >> 4 != _LOCAL
        )

    def exported(self) -> list[bytes]:
        """Every defined name. For a large library this is far slower than `lacking`."""
        return [self._name(at) for at in range(len(self._names)) if self._is_definition(at)]

    def lacking(self, wanted: Iterable[tuple[int, bytes, str | None]]) -> list[tuple[int, bytes, str | None]]:
        """Those of the symbols (hash, name, version) that this file does not define."""
        if not self._buckets:
            return [item for item in wanted if not any(self._suits(at, item[2]) for at in self._unhashed(item[1]))]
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

    def _unhashed(self, name: bytes) -> list[int]:
        return self._by_name.get(name, [])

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


def _plausible(count: int) -> int:
    if count > _MOST_UNHASHED:
        raise Malformed("has an impossible number of symbols")
    return count


def relocated(file: OpenFile, dynamic: Dynamic, *, lazy: bool) -> set[int]:
    """The positions of the symbols that are bound at load time. Lazy binding leaves out those that are only called."""
    tables = [(Tag.RELA, Tag.RELASZ)] + ([(Tag.JMPREL, Tag.PLTRELSZ)] if not lazy else [])
    positions: set[int] = set()
    for table, size in tables:
        if count := dynamic.values.get(size, 0) // _ENTRY:
            positions.update(memoryview(file.read(dynamic.offset(table), count * _ENTRY)).cast("I")[3::6])
    return positions
