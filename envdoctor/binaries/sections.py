"""The sections of an ELF file or a DLL, and the GPU code in them."""

import struct

from envdoctor.binaries.gpu_code import Unit, units_in
from envdoctor.binaries.reading import Malformed, OpenFile, open_file

_HEADER = struct.Struct("<6s34xQ10xHHH")
_SECTION = struct.Struct("<II16xQQ24x")
_NO_BITS = 8
_MOST_NAME_BYTES = 1024 * 1024


def gpu_code_of(path: str) -> list[Unit]:
    """Raises `BinaryError`."""
    with open_file(path) as file:
        sections = _of_a_dll(path) if file.read_up_to(0, 2) == b"MZ" else _sections(file)
        return [unit for name, place in sections.items() for unit in units_in(name, file.read, *place)]


def _of_a_dll(path: str) -> dict[str, tuple[int, int]]:
    from envdoctor.binaries.pe import PeFile

    return {section.name: (section.offset, section.size) for section in PeFile(path).sections}


def _sections(file: OpenFile) -> dict[str, tuple[int, int]]:
    """The offset and size of each, by name, if any may hold GPU code."""
    magic, offset, entry_size, count, names_index = _HEADER.unpack(file.read(0, _HEADER.size))
    if magic != b"\x7fELF\2\1":
        raise Malformed("is not a 64-bit little-endian ELF file")
    if count == 0:
        return {}
    if entry_size != _SECTION.size or names_index >= count:
        raise Malformed("has a damaged header")
    table = file.read(offset, count * entry_size)
    _, _, names_offset, names_size = _SECTION.unpack_from(table, names_index * entry_size)
    names = file.read(names_offset, min(names_size, _MOST_NAME_BYTES))
    # Most libraries have none, and an environment has hundreds of them.
    if b"_fatbin" not in names:
        return {}
    return {
        names[name_at : name_at + 32].partition(b"\0")[0].decode("ascii", "replace"): (offset, size)
        for name_at, kind, offset, size in _SECTION.iter_unpack(table)
        if kind != _NO_BITS
    }
