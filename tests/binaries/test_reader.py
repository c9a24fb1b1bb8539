import contextlib
import ctypes.util
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.hash import GNUHashTable
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.binaries.elf import ElfFile, gnu_hash
from envdoctor.binaries.reading import BinaryError, Malformed, Unopenable
from envdoctor.binaries.search import LdCache
from support.shared_libraries import build_library

TORCH = Path(importlib.util.find_spec("torch").origin).parent
SYSTEM = LdCache("/etc/ld.so.cache")


@pytest.fixture(scope="module", params=["gnu", "sysv"])
def small(request, tmp_path_factory):
    folder, style = tmp_path_factory.mktemp("small"), [f"-Wl,--hash-style={request.param},-z,noseparate-code"]
    base = build_library(folder / "libbase.so", versions={"B_1": ["old"], "B_2": ["new"]})
    options = {"versions": {"S_1": ["one", "two"]}, "weak": ["maybe"], "runpath": "$ORIGIN", "flags": style}
    return build_library(folder / "libsmall.so", calls=["old", "new", "plain"], needs=[base], **options)


def defines(file, name, version=None):
    return not file.symbols.lacking([(gnu_hash(name.encode()), name.encode(), version)])


def assert_agrees_with_pyelftools(path):
    ours = ElfFile(str(path))
    with open(path, "rb") as stream:
        theirs = ELFFile(stream)
        tags = list(theirs.get_section_by_name(".dynamic").iter_tags())
        symbols = list(theirs.get_section_by_name(".dynsym").iter_symbols())
        needs = theirs.get_section_by_name(".gnu.version_r")
        versions = {
            (need.name, each.name) for need, names in (needs.iter_versions() if needs else ()) for each in names
        }
    assert list(ours.needed) == [tag.needed for tag in tags if hasattr(tag, "needed")]
    for name in ("soname", "rpath", "runpath"):
        assert getattr(ours, name) == next((getattr(tag, name) for tag in tags if hasattr(tag, name)), None)
    assert {need[:2] for need in ours.versions_needed.values()} == versions
    visible = [symbol for symbol in symbols if symbol["st_info"]["bind"] != "STB_LOCAL"]
    undefined = {(s.name, s["st_info"]["bind"] == "STB_WEAK") for s in visible if s["st_shndx"] == "SHN_UNDEF"}
    defined = [symbol.name for symbol in visible if symbol["st_shndx"] != "SHN_UNDEF"]
    assert {(each.name.decode(), each.weak) for each in ours.symbols.undefined()} == undefined
    assert [name.decode() for name in ours.symbols.exported()] == defined
    for name in defined:
        assert any(defines(ours, name, version) for version in (None, *ours.versions_defined.values()))
    assert not any(defines(ours, name) for name, _ in undefined)


@pytest.mark.parametrize("name", ["libc10.so", "libshm.so", "libtorch_global_deps.so"])
def test_torch_libraries_read_as_pyelftools_reads_them(name):
    assert_agrees_with_pyelftools(TORCH / "lib" / name)


@pytest.mark.parametrize("name", ["m", "stdc++", "gcc_s"])
def test_system_libraries_read_as_pyelftools_reads_them(name):
    assert_agrees_with_pyelftools(SYSTEM.paths(ctypes.util.find_library(name))[0])


def test_both_hash_styles_read_as_pyelftools_reads_them(small):
    assert_agrees_with_pyelftools(small)


def test_a_library_that_exports_nothing_still_shows_its_references(tmp_path):
    library = build_library(tmp_path / "libmute.so", calls=["wanted"], flags=["-Wl,--hash-style=gnu"])
    assert ElfFile(str(library)).undefined_names() == ["wanted"]


@given(st.binary(max_size=300))
def test_the_hash_is_gnus(name):
    assert gnu_hash(name) == GNUHashTable.gnu_hash(name)


def test_the_cache_reads_as_ldconfig_prints_it():
    printed = subprocess.check_output([shutil.which("ldconfig") or "/sbin/ldconfig", "-p"], text=True)
    entries = re.findall(r"^\t(\S+) .* => (.*)$", printed, re.MULTILINE)
    assert entries
    assert all(path in SYSTEM.paths(name) for name, path in entries)


@given(st.integers(0, 4000), st.binary(max_size=8), st.integers(0, 40000))
def test_a_damaged_cache_never_raises(tmp_path_factory, at, junk, length):
    data, path = Path("/etc/ld.so.cache").read_bytes(), tmp_path_factory.getbasetemp() / "cache"
    path.write_bytes((data[:at] + junk + data[at + len(junk) :])[:length])
    assert LdCache(str(path)).paths("libnot-there.so") == []


WORDS = st.one_of(st.binary(min_size=1, max_size=8), st.sampled_from([b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x07"]))


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 1000), WORDS), min_size=1, max_size=6))
def test_a_damaged_file_is_read_or_refused_within_bounds(small, edits):
    data, damaged = bytearray(small.read_bytes()), small.with_name("damaged.so")
    words = [at for at in range(0, len(data), 4) if any(data[max(at - 4, 0) : at + 4])]
    for choice, junk in edits:
        at = words[choice % len(words)]
        data[at : at + len(junk)] = junk
    damaged.write_bytes(data)
    tracemalloc.start()
    try:
        with contextlib.suppress(BinaryError):
            file = ElfFile(str(damaged))
            file.undefined_names(), file.symbols.exported(), defines(file, "one"), file.bound_at_load(lazy=False)
        assert tracemalloc.get_traced_memory()[1] < 16 * 1024 * 1024
    finally:
        tracemalloc.stop()


def test_a_file_that_shrinks_after_it_was_opened_is_malformed(small, tmp_path):
    copy = shutil.copy(small, tmp_path)
    file = ElfFile(copy)
    os.truncate(copy, 300)
    with pytest.raises(Malformed, match="truncated"):
        file.undefined_names()
    with pytest.raises(Malformed, match="truncated"):
        ElfFile(copy)


def test_what_is_no_library_is_refused_with_a_reason(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "empty").touch()
    for path, reason in [(tmp_path / "fifo", "regular"), (tmp_path / "empty", "empty"), (__file__, "not an ELF")]:
        with pytest.raises(Malformed, match=reason):
            ElfFile(str(path))
    with pytest.raises(Unopenable):
        ElfFile(f"{sys.executable}\0")
