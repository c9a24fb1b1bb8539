"""The GPU code in a library: NVIDIA's fatbins and AMD's offload bundles. Only their headers are read."""

import re
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

from envdoctor.binaries.reading import Malformed, OpenFile, open_file

# Gives exactly so many bytes from an offset in the file, or raises.
Read = Callable[[int, int], bytes]

# libtorch_cuda.so has about 3,000.
_MOST_HEADERS = 50_000
_PAGE = 4096

_ELF_HEADER = struct.Struct("<6s34xQ10xHHH")
_ELF_SECTION = struct.Struct("<II16xQQ24x")
_NO_BITS = 8
_MOST_NAME_BYTES = 1024 * 1024
# A DLL keeps eight letters of a section's name.
_GPU_SECTIONS = (".nv_fatbin", ".nv_fatb", ".hip_fatbin", ".hip_fat")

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


def gpu_code_of(path: str) -> list[Unit]:
    """Raises `BinaryError`."""
    with open_file(path) as file:
        sections = _dll_sections(path) if file.read_up_to(0, 2) == b"MZ" else _elf_sections(file)
        return [unit for name, place in sections.items() for unit in units_in(name, file.read, *place)]


def _dll_sections(path: str) -> dict[str, tuple[int, int]]:
    from envdoctor.binaries.pe import PeFile

    return {section.name: (section.offset, section.size) for section in PeFile(path).sections}


def _elf_sections(file: OpenFile) -> dict[str, tuple[int, int]]:
    """The offset and size of each, by name, if any may hold GPU code."""
    magic, offset, entry_size, count, names_index = _ELF_HEADER.unpack(file.read(0, _ELF_HEADER.size))
    if magic != b"\x7fELF\2\1":
        raise Malformed("is not a 64-bit little-endian ELF file")
    if count == 0:
        return {}
    if entry_size != _ELF_SECTION.size or names_index >= count:
        raise Malformed("has a damaged header")
    table = file.read(offset, count * entry_size)
    _, _, names_offset, names_size = _ELF_SECTION.unpack_from(table, names_index * entry_size)
    names = file.read(names_offset, min(names_size, _MOST_NAME_BYTES))
    # Most libraries have none, and an environment has hundreds of them.
    if b"_fatbin" not in names:
        return {}
    return {
        names[name_at : name_at + 32].partition(b"\0")[0].decode("ascii", "replace"): (offset, size)
        for name_at, kind, offset, size in _ELF_SECTION.iter_unpack(table)
        if kind != _NO_BITS
    }


def units_in(name: str, read: Read, offset: int, size: int) -> list[Unit]:
    """Those of the section with this name. Raises `UnreadableCode`."""
    if name not in _GPU_SECTIONS:
        return []
    section = _SectionReader(read, offset + size)
    read_unit = _fatbin if name.startswith(".nv") else _bundle
    units = []
    while (offset := section.skip_padding(offset)) < section.end:
        unit, offset = read_unit(section, offset)
        if unit:
            units.append(unit)
    return units


class _SectionReader:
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


def _fatbin(section: _SectionReader, start: int) -> tuple[Unit, int]:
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


def _bundle(section: _SectionReader, start: int) -> tuple[Unit, int]:
    head = section.read_up_to(start, _PAGE)
    if not head.startswith(_COMPRESSED_BUNDLE):
        unit, size = _bundle_table(head)
    else:
        header = _COMPRESSED_HEADERS.get(int.from_bytes(head[4:6], "little"))
        if header is None or len(head) < header.size:
            raise UnreadableCode("has GPU code of an unknown format")
        method, size = header.unpack_from(head)
        packed = section.read(start + header.size, max(0, min(size - header.size, _LARGEST_BLOCK)))
        try:
            page = zlib.decompressobj().decompress(packed, _PAGE) if method == _ZLIB else _first_page_of_zstd(packed)
        except zlib.error as error:
            raise UnreadableCode("has GPU code that cannot be unpacked") from error
        unit, _ = _bundle_table(page)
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


def _first_page_of_zstd(packed: bytes) -> bytes:
    """Through the system's libzstd, since Python has none before 3.14. A damaged stream gives fewer bytes."""
    import ctypes

    try:
        library = ctypes.CDLL("libzstd.so.1")
    except OSError as error:
        raise UnreadableCode("has GPU code that is compressed with zstd, and there is no libzstd.so.1") from error
    library.ZSTD_createDStream.restype = ctypes.c_void_p
    source, page = ctypes.create_string_buffer(packed), ctypes.create_string_buffer(_PAGE)
    # Its buffers are an address, a size and a position.
    buffer = ctypes.c_size_t * 3
    taken, given = buffer(ctypes.addressof(source), len(packed)), buffer(ctypes.addressof(page), _PAGE)
    if stream := ctypes.c_void_p(library.ZSTD_createDStream()):
        library.ZSTD_decompressStream(stream, given, taken)
        library.ZSTD_freeDStream(stream)
    return page.raw[: given[2]]
