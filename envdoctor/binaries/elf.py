"""A 64-bit little-endian ELF file, as the dynamic loader sees it."""

import struct
from functools import cached_property

from envdoctor.binaries.dynamic import Dynamic, LoadSegment, Tag
from envdoctor.binaries.reading import ForeignBinary, Malformed, OpenFile, open_file
from envdoctor.binaries.symbols import Symbols, relocated

_MACHINES = {21: "ppc64le", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_LOAD, _DYNAMIC, _INTERPRETER, _GNU_STACK = 1, 2, 3, 0x6474E551
_PROGRAM_HEADER = struct.Struct("<IIQQ8xQ16x")
_DF_BIND_NOW, _DF_1_NOW, _DF_1_NODEFLIB = 0x8, 0x1, 0x800


class ElfFile:
    """Raises `BinaryError`, and so may `symbols` and `bound_at_load`, which read the file again. Holds nothing open."""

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


def _read_headers(file: OpenFile) -> tuple[str, list[LoadSegment]]:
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


def _interpreter(file: OpenFile, segment: LoadSegment | None) -> str | None:
    if segment is None:
        return None
    path = file.read_up_to(segment.offset, min(segment.size, 4096)).partition(b"\0")[0]
    return path.decode("utf-8", "surrogateescape")


def _last(names: list[str]) -> str | None:
    return names[-1] if names else None
