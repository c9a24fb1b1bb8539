"""Small DLLs with real tables and no code."""

import struct

X86, X64, ARM64 = 0x14C, 0x8664, 0xAA64
_ADDRESS, _HEADERS = 0x1000, 0x400


class _Data:
    def __init__(self):
        self.bytes = bytearray(16)

    @property
    def next(self):
        return _ADDRESS + len(self.bytes)

    def add(self, data):
        address = self.next
        self.bytes += data + bytes(-len(data) % 8)
        return address

    def name(self, text):
        return self.add(text.encode() + b"\0")

    def lookup_table(self, symbols):
        entries = [1 << 63 | int(each[1:]) if each[0] == "#" else self.name("\0\0" + each) for each in symbols]
        return self.add(struct.pack(f"<{len(entries) + 1}Q", *entries, 0))

    def directory(self, rows, size):
        return (self.add(b"".join(rows) + bytes(size)), size * (len(rows) + 1)) if rows else (0, 0)


def _exports(data, names):
    if not names:
        return 0, 0
    count, start = len(names), data.add(bytes(40))
    tables = (
        data.add(struct.pack(f"<{count}I", *[_ADDRESS] * count)),
        data.add(struct.pack(f"<{count}I", *map(data.name, sorted(names)))),
        data.add(struct.pack(f"<{count}H", *range(count))),
    )
    struct.pack_into("<12x7I", data.bytes, start - _ADDRESS, data.name("a.dll"), 1, count, count, *tables)
    return start, data.next - start


def _resources(data, version):
    if not version:
        return 0, 0
    major, minor, build, revision = map(int, version.split("."))
    fixed = struct.pack("<II4H36x", 0xFEEF04BD, 0x10000, minor, major, revision, build)
    block = struct.pack("<3H", 92, 52, 0) + "VS_VERSION_INFO\0\0".encode("utf-16-le") + fixed
    # By type, by name and by language.
    levels = ((16, 1 << 31 | 24), (1, 1 << 31 | 48), (1033, 72))
    tree = b"".join(struct.pack("<14xHII", 1, *level) for level in levels)
    tree += struct.pack("<II8x", data.next + 88, len(block)) + block
    return data.add(tree), len(tree)


def dll(imports=None, exports=(), *, delayed=None, version=None, linker=(14, 29), machine=X64, sections=None):
    """`imports` and `delayed` give the symbols by DLL. `#3` is an ordinal, and exports are numbered from 1."""
    data, directories = _Data(), [(0, 0)] * 16
    rows = [
        struct.pack("<I8xII", data.lookup_table(symbols), data.name(name), data.lookup_table(symbols))
        for name, symbols in (imports or {}).items()
    ]
    late = [
        struct.pack("<5I12x", 1, data.name(name), _ADDRESS, data.lookup_table(symbols), data.lookup_table(symbols))
        for name, symbols in (delayed or {}).items()
    ]
    directories[:3] = _exports(data, exports), data.directory(rows, 20), _resources(data, version)
    directories[13] = data.directory(late, 32)
    table, body, address = b"", b"", _ADDRESS
    for name, content in {".rdata": bytes(data.bytes), **(sections or {})}.items():
        padded = content + bytes(-len(content) % 0x200)
        place = (len(content), address, len(padded), _HEADERS + len(body))
        table += struct.pack("<8s4I12xI", name.encode(), *place, 0x40000040)
        body += padded
        address += len(padded) + -len(padded) % 0x1000
    kind = 0x10B if machine == X86 else 0x20B
    layout = (0x180000000, 0x1000, 0x200, 6, 6, address, _HEADERS, 2, 0x160)
    optional = struct.pack("<HBB20xQIIH6xH6xII4xHH36xI", kind, *linker, *layout, 16)
    optional += b"".join(struct.pack("<II", *directory) for directory in directories)
    header = struct.pack("<2s58xI4sHH12xHH", b"MZ", 64, b"PE", machine, len(table) // 40, len(optional), 0x2022)
    return (header + optional + table).ljust(_HEADERS, b"\0") + body
