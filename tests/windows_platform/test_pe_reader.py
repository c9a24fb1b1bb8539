import random
import struct

import pefile
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.binaries.gpu_code import gpu_code_of
from envdoctor.binaries.pe import PeFile
from envdoctor.binaries.reading import BinaryError, ForeignBinary, Malformed
from support.dlls import ARM64, X86, dll
from support.gpu_libraries import fatbin
from support.pefile_oracle import assert_agrees_with_pefile

NAMES = st.from_regex(r"[A-Za-z?][A-Za-z0-9_?@$]{0,60}", fullmatch=True)
SYMBOLS = st.lists(NAMES | st.integers(1, 999).map("#{}".format), min_size=1, max_size=6, unique=True)
IMPORTS = st.dictionaries(st.from_regex(r"[A-Za-z][A-Za-z0-9]{0,12}\.dll", fullmatch=True), SYMBOLS, max_size=4)
SAMPLE = dll({"a.dll": ["one", "#7"], "b.dll": ["two"]}, ["x", "y"], delayed={"c.dll": ["z"]}, version="14.28.1.0")


def read(folder, data):
    (folder / "a.dll").write_bytes(data)
    return PeFile(str(folder / "a.dll"))


@settings(max_examples=25)
@given(IMPORTS, st.lists(NAMES, max_size=8, unique=True), st.none() | st.just("14.28.29325.2"))
@pytest.mark.slow
def test_it_reads_what_pefile_does(tmp_path_factory, imports, exports, version):
    file = read(tmp_path_factory.mktemp("pe"), dll(imports, exports, version=version))
    assert (file.imports, file.version) == (imports, version)
    assert_agrees_with_pefile(file)


def test_delay_imports_are_left_out(tmp_path):
    assert [entry.dll for entry in pefile.PE(data=SAMPLE).DIRECTORY_ENTRY_DELAY_IMPORT] == [b"c.dll"]
    assert read(tmp_path, SAMPLE).needed == ("a.dll", "b.dll")


def test_names_as_long_and_as_many_as_torchs(tmp_path):
    names = ["?" + "x" * 3200, *(f"f{number}" for number in range(9000))]
    file = read(tmp_path, dll({"a.dll": names[:1]}, names))
    assert file.exports.issuperset(names)
    assert file.undefined_names() == names[:1]


def test_the_processor_and_the_linker(tmp_path):
    file = read(tmp_path, dll(machine=ARM64, linker=(14, 42)))
    assert (file.machine, file.linker) == ("arm64", (14, 42))


@pytest.mark.parametrize(
    ("data", "kind", "reason"),
    [
        (b"", Malformed, "is empty"),
        (b"\x7fELF" + bytes(100), Malformed, "is not a DLL"),
        (SAMPLE[:0x420], Malformed, "is truncated"),
        (dll(machine=X86), ForeignBinary, "is built for a 32-bit machine"),
    ],
    ids=["empty", "elf", "truncated", "32-bit"],
)
def test_why_a_file_is_unusable(tmp_path, data, kind, reason):
    with pytest.raises(kind, match=reason):
        read(tmp_path, data)


def test_the_gpu_code_of_a_dll(tmp_path):
    file = read(tmp_path, dll(sections={".nv_fatb": fatbin("sm_80 compute_90") + fatbin("sm_90a"), ".nvFatBi": b"x"}))
    assert [[image.arch for image in unit] for unit in gpu_code_of(file.path)] == [["sm_80", "compute_90"], ["sm_90a"]]


def test_tables_that_share_one_long_name_are_bounded(tmp_path):
    data = bytearray(dll({"a.dll": ["x" * 8000, *["y"] * 20000]}))
    table = pefile.PE(data=bytes(data), fast_load=True)
    [first] = struct.unpack("<I", table.get_data(table.OPTIONAL_HEADER.DATA_DIRECTORY[1].VirtualAddress, 4))
    at = table.get_offset_from_rva(first)
    data[at : at + 8 * 20000] = data[at : at + 8] * 20000
    with pytest.raises(Malformed, match="impossible size"):
        read(tmp_path, data).undefined_names()


def test_damage_raises_nothing_but_its_own_errors(tmp_path):
    chance, outcomes = random.Random(21), set()
    used = [at for at in range(len(SAMPLE)) if any(SAMPLE[max(at - 3, 0) : at + 1])]
    for _ in range(1000):
        data = bytearray(SAMPLE)
        for at in chance.sample(used, chance.randint(1, 5)):
            data[at] = chance.choice([0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)])
        try:
            file = read(tmp_path, data[: chance.randrange(len(data))] if chance.random() < 0.1 else data)
            outcomes.add(bool(file.imports) & bool(file.exports) & bool(file.version))
        except BinaryError as error:
            outcomes.add(str(error))
    assert {True, False, "is truncated", "has a damaged header", "has a table that lies outside it"} <= outcomes
