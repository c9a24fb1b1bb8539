"""The emulation against the real loader, on libraries compiled for the purpose."""

import os
import platform
import random
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.binaries.process import start
from envdoctor.binaries.search import Files, LdCache
from envdoctor.model.versions import release
from support.shared_libraries import build_library, compile_c, retarget

# Takes pairs of a mode and a name. Prints each dlopen's error, then every loaded file.
OPENER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
static int show(struct dl_phdr_info *info, size_t size, void *data) { return !puts(info->dlpi_name); }
int main(int count, char **words) {
  for (int at = 1; at < count; at += 2) {
    int mode = (strchr(words[at], 'l') ? RTLD_LAZY : RTLD_NOW) | (strchr(words[at], 'g') ? RTLD_GLOBAL : 0);
    puts(dlopen(words[at + 1], mode) ? "" : dlerror());
  }
  return dl_iterate_phdr(show, 0);
}
"""
FOLDERS, NAMES = "abc", ("libp.so", "libq.so", "libr.so", "libs.so")
GLIBC, CACHE = release(platform.libc_ver()[1]), LdCache("/etc/ld.so.cache")


@pytest.fixture(scope="module")
def openers(tmp_path_factory):
    """Without a search path, with an RPATH and with a RUNPATH. These are relative to the working folder."""
    folder = tmp_path_factory.mktemp("openers")
    options = ["-Wl,--no-undefined", "-Wl,--disable-new-dtags,-rpath,c", "-Wl,--enable-new-dtags,-rpath,c"]
    return [compile_c(OPENER, folder / f"opener{at}", option, "-ldl") for at, option in enumerate(options)]


@pytest.fixture(scope="module")
def to_link(tmp_path_factory):
    """Complete copies, with and without versions, to link against."""
    folder = tmp_path_factory.mktemp("link")
    return {
        (name, versioned): build_library(folder / str(versioned) / name, **exports(name, versioned, 2))
        for name in NAMES
        for versioned in (False, True)
    }


def exports(name, versioned, age):
    functions = [f"{name[3]}{number}" for number in range(1, age + 1)]
    return {"versions": {each.upper(): [each] for each in functions}} if versioned else {"defines": functions}


def emulated(opener, environ, glibc=GLIBC):
    files = Files()
    return start(files.read(str(opener)), environ, glibc=glibc, files=files, cache=CACHE)


def compare(opener, root, environ, requests):
    """Asserts that both loaders agree, and returns the emulation's faults."""
    command = [opener, *(str(word) for request in requests for word in request)]
    lines = subprocess.run(command, env=environ, cwd=root, capture_output=True, text=True, check=True).stdout.split(
        "\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        process, faults = emulated(opener, environ), []
        for (mode, name), error in zip(requests, lines, strict=False):
            outcome = process.load(str(name), make_global="g" in mode, lazy="l" in mode)
            assert bool(outcome.faults) == bool(error), (error, outcome.faults)
            assert not error or any(words in error for fault in outcome.faults for words in phrases(fault)), error
            process, faults = outcome.process, [*faults, *outcome.faults]
        ours, theirs = [each.path for each in process.libraries], lines[len(requests) :]
        assert within(root, ours) == within(root, theirs)
    return faults


def within(root, paths):
    return [real for path in paths if os.path.isfile(path) and (real := os.path.realpath(path)).startswith(str(root))]


def phrases(fault):
    match fault.kind:
        case "symbols":
            return [f"{os.path.basename(fault.needed_by)}: undefined symbol: {symbol}" for symbol in fault.missing]
        case "versions":
            return [f"{fault.name}: version `{version}' not found" for version in fault.missing]
        case "malformed":
            return [f"{fault.name}: invalid ELF header"]
        case "executable-stack":
            return ["cannot enable executable stack"]
    return [f"{fault.name}: cannot open shared object file"]


def random_library(chance, path, to_link, versioned):
    later = NAMES[NAMES.index(path.name) + 1 :]
    needs = chance.sample(later, chance.randint(min(1, len(later)), min(2, len(later))))
    # Now and then it leans on a library that it does not name.
    used = [f"{name[3]}{chance.randint(1, 2)}" for name in later if name in needs or chance.random() < 0.15]
    folders = [chance.choice(["$ORIGIN/../", "${ORIGIN}/../", ""]) + each for each in chance.sample(FOLDERS, 2)]
    options = {
        chance.choice(["calls", "calls", "reads", "weak"]): used,
        chance.choice(["rpath", "runpath"]): ":".join(folders) if chance.random() < 0.8 else None,
        "flags": chance.sample(["-Wl,-z,now", "-Wl,--hash-style=sysv", "-Wl,-O1"], 1),
        **exports(path.name, versioned[path.name], chance.choice([1, 2, 2])),
    }
    build_library(path, needs=[to_link[name, versioned[name]] for name in needs], **options)


@settings(max_examples=int(os.environ.get("ENVDOCTOR_TEST_LAYOUTS", "25")))
@given(st.integers())
@pytest.mark.slow
def test_random_layouts_load_as_they_really_do(tmp_path_factory, openers, to_link, seed):
    chance, root = random.Random(seed), tmp_path_factory.mktemp("layout")
    versioned = {name: chance.random() < 0.5 for name in NAMES}
    paths = [root / folder / name for name in NAMES for folder in chance.sample([*FOLDERS, "."], 2)]
    for path in paths:
        random_library(chance, path, to_link, versioned)
    spoiled = chance.choice(paths)
    if (luck := chance.random()) < 0.3:
        retarget(spoiled)
    elif luck < 0.4:
        spoiled.write_text("not a library " * 100)
    for _ in range(8):
        environ = {"LD_LIBRARY_PATH": ":".join(chance.sample([*FOLDERS, ""], chance.randint(0, 3)))}
        if chance.random() < 0.2 and spoiled not in paths[-2:]:
            environ["LD_PRELOAD"] = str(chance.choice(paths[-2:]))
        requests = [(chance.choice(["n", "ng", "l", "lg"]), chance.choice([*paths, *NAMES[:2]])) for _ in range(3)]
        compare(chance.choice(openers), root, environ, requests)


def test_rpath_is_inherited_and_runpath_is_not(tmp_path, openers):
    middle = build_library(tmp_path / "d/libmiddle.so", needs=[build_library(tmp_path / "d/libleaf.so")])
    inherits = build_library(tmp_path / "libinherits.so", needs=[middle], rpath="$ORIGIN/d")
    does_not = build_library(tmp_path / "libdoesnot.so", needs=[middle], runpath="$ORIGIN/d")
    assert compare(openers[0], tmp_path, {}, [("n", inherits)]) == []
    [fault] = compare(openers[0], tmp_path, {}, [("n", does_not)])
    assert fault.kind == "not-found"
    assert (fault.name, fault.needed_by) == ("libleaf.so", str(middle))


def test_lib_stands_for_the_systems_folder(tmp_path, openers):
    leaf = build_library(tmp_path / emulated(openers[0], {}).search.lib / "libleaf.so")
    top = build_library(tmp_path / "libtop.so", needs=[leaf], runpath="$ORIGIN/$LIB")
    assert compare(openers[0], tmp_path, {}, [("n", top)]) == []


def test_a_symbol_that_no_relocation_uses_is_no_fault(tmp_path, openers):
    library = build_library(tmp_path / "libidle.so", defines=["f"], code='asm(".globl idle");')
    assert emulated(openers[0], {}).read(str(library)).undefined_names() == ["idle"]
    assert compare(openers[0], tmp_path, {}, [("n", library)]) == []


def test_a_copy_without_the_symbols_version_is_refused(tmp_path, openers):
    top = build_library(
        tmp_path / "libtop.so", calls=["f"], needs=[build_library(tmp_path / "a/libv.so", versions={"V2": ["f"]})]
    )
    build_library(tmp_path / "b/libv.so", versions={"V1": ["f"], "V2": ["g"]})
    [fault] = compare(openers[0], tmp_path, {"LD_LIBRARY_PATH": "b"}, [("n", top)])
    assert (fault.missing, fault.version, fault.name) == (("f",), "V2", "libv.so")


@pytest.mark.parametrize(
    ("glibc", "tunables", "refused"),
    [((2, 40), "", False), ((2, 41), "", True), ((2, 41), "a=1:glibc.rtld.execstack=2", False)],
)
def test_executable_stacks_are_refused_from_glibc_2_41(tmp_path, openers, glibc, tunables, refused):
    library = build_library(tmp_path / "libstack.so", flags=["-Wl,-z,execstack"])
    faults = emulated(openers[0], {"GLIBC_TUNABLES": tunables}, glibc).load(str(library)).faults
    assert [fault.kind for fault in faults] == ["executable-stack"] * refused
    compare(openers[0], tmp_path, {}, [("n", library)])
