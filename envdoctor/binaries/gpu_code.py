"""The GPU code in a library: NVIDIA's fatbins and AMD's offload bundles. Only their headers are read.

Both are the same in an ELF file and in a DLL, so the caller finds the section and gives a way to read it.
"""

import re
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

from envdoctor.binaries.reading import Malformed

# Gives exactly so many bytes from an offset in the file, or raises.
Read = Callable[[int, int], bytes]

# libtorch_cuda.so has about 3,000.
_MOST_HEADERS = 50_000
_PAGE = 4096

_FATBIN = b"\x50\xed\x55\xba"
_FATBIN_HEADER = struct.Struct("<6xHQ")
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_COMPRESSED = 0x2000 | 0x8000

_BUNDLE, _COMPRESSED_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_BUNDLE_ENTRY = struct.Struct("<QQQ")
# By version. Each gives the method and the size of the whole.
_COMPRESSED_HEADERS = {2: struct.Struct("<6xHI12x"), 3: struct.Struct("<6xHQ16x")}
_AMD_TARGET = re.compile(rb"-amdhsa--?(gfx[0-9a-z-]{2,20}|amdgcnspirv)")
_ZLIB = 0
_LARGEST_BLOCK = 256 * 1024


class UnreadableCode(Malformed):
    """There is GPU code, but it is not known for what."""


class Image(NamedTuple):
    """One source file's kernels, compiled for one architecture."""

    # `sm_90a` for machine code, `compute_90` for PTX, `gfx942`.
    arch: str
    # Uncompressed.
    size: int
    # The version of PTX's instruction set: `8.4`.
    ptx: str | None = None


# What was made of one source file. The driver picks one of its images.
Unit = tuple[Image, ...]


def units_in(name: str, read: Read, offset: int, size: int) -> list[Unit]:
    """Those of the section with this name; none unless `holds_gpu_code`. Raises `UnreadableCode`."""
    if not holds_gpu_code(name):
        return []
    section = _Section(read, offset + size)
    read_unit = _fatbin if name.startswith(".nv") else _bundle
    units = []
    while (offset := section.skip_padding(offset)) < section.end:
        unit, offset = read_unit(section, offset)
        if unit:
            units.append(unit)
    return units


def holds_gpu_code(section: str) -> bool:
    """A DLL keeps eight letters of a section's name."""
    return section in (".nv_fatbin", ".nv_fatb", ".hip_fatbin", ".hip_fat")


class _Section:
    def __init__(self, read: Read, end: int) -> None:
        self._read, self.end = read, end
        self._reads_left = _MOST_HEADERS

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.end:
            raise UnreadableCode("has GPU code that is cut short")
        self._reads_left -= 1
        if self._reads_left < 0:
            raise UnreadableCode("has more GPU code than can be read in time")
        return self._read(offset, size)

    def read_up_to(self, offset: int, size: int) -> bytes:
        return self.read(offset, max(0, min(size, self.end - offset)))

    def skip_padding(self, offset: int) -> int:
        size = 16
        while offset < self.end:
            data = self.read_up_to(offset, size)
            rest = data.lstrip(b"\0")
            offset += len(data) - len(rest)
            if rest:
                break
            size = _PAGE
        return offset


def _fatbin(section: _Section, start: int) -> tuple[Unit, int]:
    header = section.read(start, _FATBIN_HEADER.size)
    header_size, size = _FATBIN_HEADER.unpack(header)
    if not header.startswith(_FATBIN) or header_size < _FATBIN_HEADER.size:
        raise UnreadableCode("has GPU code of an unknown format")
    offset, end = start + header_size, start + header_size + size
    images = []
    while offset < end:
        kind, header_size, size, minor, major, sm, flags, unpacked = _ENTRY.unpack(section.read(offset, _ENTRY.size))
        offset += header_size + size
        if header_size < _ENTRY.size or offset > min(end, section.end):
            raise UnreadableCode("has GPU code with a damaged header")
        arch = str(sm) + "".join(suffix for flag, suffix in _SUFFIXES.items() if flags & flag)
        size = unpacked if flags & _COMPRESSED else size
        if kind == _CUBIN:
            images.append(Image(f"sm_{arch}", size))
        elif kind == _PTX:
            images.append(Image(f"compute_{arch}", size, f"{major}.{minor}"))
    return tuple(images), end


def _bundle(section: _Section, start: int) -> tuple[Unit, int]:
    head = section.read_up_to(start, _PAGE)
    if not head.startswith(_COMPRESSED_BUNDLE):
        unit, size = _bundle_table(head)
    else:
        header = _COMPRESSED_HEADERS.get(int.from_bytes(head[4:6], "little"))
        if header is None or len(head) < header.size:
            raise UnreadableCode("has GPU code of an unknown format")
        method, size = header.unpack_from(head)
        packed = section.read(start + header.size, max(0, min(size - header.size, _LARGEST_BLOCK)))
        unit, _ = _bundle_table(_first_page(method, packed))
    if start + size > section.end:
        raise UnreadableCode("has GPU code that is cut short")
    return unit, start + size


def _bundle_table(head: bytes) -> tuple[Unit, int]:
    """The images that a bundle's first page lists, and the bundle's size."""
    if not head.startswith(_BUNDLE):
        raise UnreadableCode("has GPU code of an unknown format")
    at = len(_BUNDLE) + 8
    images, end = [], at
    for _ in range(int.from_bytes(head[len(_BUNDLE) : at], "little")):
        if at + _BUNDLE_ENTRY.size > len(head):
            raise UnreadableCode("has GPU code with a damaged header")
        offset, size, length = _BUNDLE_ENTRY.unpack_from(head, at)
        at += _BUNDLE_ENTRY.size + length
        if at > len(head):
            raise UnreadableCode("has GPU code with a damaged header")
        end = max(end, at, offset + size)
        # `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`, beside an empty entry for the host.
        if target := _AMD_TARGET.search(head, at - length, at):
            images.append(Image(target[1].decode(), size))
    return tuple(images), end


def _first_page(method: int, packed: bytes) -> bytes:
    if method != _ZLIB:
        from envdoctor.binaries.zstd import start_of

        if (page := start_of(packed, _PAGE)) is None:
            raise UnreadableCode("has GPU code that is compressed with zstd, and there is no libzstd.so.1")
        return page
    try:
        return zlib.decompressobj().decompress(packed, _PAGE)
    except zlib.error as error:
        raise UnreadableCode("has GPU code that cannot be unpacked") from error
