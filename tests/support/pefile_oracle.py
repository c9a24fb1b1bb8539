"""Holds the reader of DLLs against pefile."""

import pefile

# pefile cuts longer names.
_LONGEST = 512
# And it would give up on torch_python.dll's imports.
pefile.MAX_IMPORT_SYMBOLS = 10**6


def assert_agrees_with_pefile(file):
    with pefile.PE(file.path, fast_load=True, max_symbol_exports=10**6, max_repeated_symbol=10**6) as oracle:
        oracle.parse_data_directories([0, 1, 2])
    imports = {}
    for entry in getattr(oracle, "DIRECTORY_ENTRY_IMPORT", ()):
        names = (f"#{each.ordinal}" if each.import_by_ordinal else each.name.decode() for each in entry.imports)
        imports.setdefault(entry.dll.decode(), []).extend(names)
    assert {dll: [name[:_LONGEST] for name in names] for dll, names in file.imports.items()} == imports
    symbols = oracle.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(oracle, "DIRECTORY_ENTRY_EXPORT") else ()
    exports = {f"#{each.ordinal}" for each in symbols} | {each.name.decode() for each in symbols if each.name}
    assert {name[:_LONGEST] for name in file.exports} == {name[:_LONGEST] for name in exports}
    stated = [
        divmod(each.FileVersionMS, 1 << 16) + divmod(each.FileVersionLS, 1 << 16)
        for each in getattr(oracle, "VS_FIXEDFILEINFO", ())
    ]
    assert file.version == (".".join(map(str, stated[0])) if stated else None)
    assert file.linker == (oracle.OPTIONAL_HEADER.MajorLinkerVersion, oracle.OPTIONAL_HEADER.MinorLinkerVersion)
    assert [(each.address, each.offset) for each in file.sections] == [
        (each.VirtualAddress, each.PointerToRawData) for each in oracle.sections
    ]
