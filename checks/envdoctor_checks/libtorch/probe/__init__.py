"""A libtorch on this machine: what the compiler, CMake and the loader will make of it."""

import os
import re
from collections.abc import Iterator

from envdoctor.sdk.facts import known
from envdoctor.sdk.probing import (
    ElfFile,
    Examination,
    ExecutableStack,
    Fault,
    Files,
    Host,
    LdCache,
    LibraryNotFound,
    library_path,
    probe_toolchain,
    start,
    torch_needs,
    without_driver,
)
from envdoctor.sdk.versions import release
from envdoctor_checks.libtorch.facts import Libtorch, OtherLibtorch
from envdoctor_checks.libtorch.probe.files import CONFIG, read_build, stated_in, version_of

_ABI_FLAG = r"-D_GLIBCXX_USE_CXX11_ABI=[01]"
_TOOLKIT_FLOOR = r"requires CUDA (\d+\.\d+) or above"
_MOST_KEPT = 4


def describe(examination: Examination) -> Libtorch:
    host, root = examination.host, examination.libtorch or ""
    build, faults = read_build(host, root), _load_faults(examination, root)
    standard = stated_in(host, f"{root}/{CONFIG}", r"CXX_STANDARD (\d\d)")
    flags = tuple(re.findall(rf"{_ABI_FLAG}|-stdlib=lib(?:std)?c\+\+", host.environ.get("CXXFLAGS", "")))
    absent = dict.fromkeys(fault.name for fault in faults if isinstance(fault, LibraryNotFound))
    return Libtorch(
        build=build,
        cxx_standard=int(standard) if standard else None,
        oldest_compilers=torch_needs(host, root)[1],
        oldest_toolkit=stated_in(host, f"{root}/share/cmake/Caffe2/public/cuda.cmake", _TOOLKIT_FLOOR),
        compiler_abi=None if build.cxx11_abi is None else _compiler_abi(examination, root, flags),
        abi_flags=flags,
        displaced_by=tuple(_others(host, root, build.version)),
        absent_libraries=tuple(absent)[:_MOST_KEPT],
        load_errors=tuple(str(fault) for fault in faults if not isinstance(fault, LibraryNotFound))[:_MOST_KEPT],
    )


def _compiler_abi(examination: Examination, root: str, flags: tuple[str, ...]) -> str | None:
    """The compiler is asked, since some ignore the flag. libtorch's CMake files put their own flag last."""
    host, toolchain = examination.host, known(examination.result(probe_toolchain))
    compiler = toolchain.cxx_compiler if toolchain else None
    if compiler is None or compiler.path is None:
        return None
    own = stated_in(host, f"{root}/{CONFIG}", f"({_ABI_FLAG})")
    asking = ("-x", "c++", "-E", "-dM", "-include", "cstddef", os.devnull)
    macros = host.ask([compiler.path, *flags, *filter(None, [own]), *asking]).stdout
    if found := re.search(r"#define _GLIBCXX_USE_CXX11_ABI ([01])", macros):
        return "libc++" if "_LIBCPP_VERSION" in macros else "cxx11" if found[1] == "1" else "pre-cxx11"
    return "libc++" if "_LIBCPP_VERSION" in macros else None


def _others(host: Host, root: str, version: str) -> Iterator[OtherLibtorch]:
    def differs(other: str) -> bool:
        theirs = version_of(host, other)
        return host.real_path(other) != host.real_path(root) and release(theirs) != release(version)

    if (prefix := host.environ.get("TORCH_INSTALL_PREFIX")) and differs(prefix):
        yield OtherLibtorch("TORCH_INSTALL_PREFIX", prefix, version_of(host, prefix))
    folders = library_path(host)
    holders = {
        folder: os.path.dirname(os.path.dirname(host.real_path(f"{folder}/libc10.so")))
        for folder in folders
        if host.is_file(f"{folder}/libc10.so")
    }
    strays = [folder for folder, other in holders.items() if differs(other)]
    if strays and strays[0] == next(iter(holders)):
        remainder = ":".join(folder for folder in folders if folder not in strays)
        yield OtherLibtorch("LD_LIBRARY_PATH", strays[0], version_of(host, holders[strays[0]]), remainder or None)


def _load_faults(examination: Examination, root: str) -> tuple[Fault, ...]:
    """The shell stands for the user's program: unlike Python, it brings no search path of its own."""
    host, files, path = examination.host, Files(), f"{root}/lib/libtorch.so"
    glibc, program = release(examination.markers.get("glibc")), files.read(host.real_path("/bin/sh"))
    if not (glibc and isinstance(program, ElfFile) and host.is_file(path)):
        return ()
    environ = {"LD_LIBRARY_PATH": ":".join(filter(None, (f"{root}/lib", host.environ.get("LD_LIBRARY_PATH"))))}
    cache = LdCache(host.system_path("/etc/ld.so.cache"))
    process = start(program, environ, glibc=glibc, files=files, cache=cache).process
    faults = without_driver(path, process.load(path, check_symbols=False)).outcome.faults
    return tuple(fault for fault in faults if not isinstance(fault, ExecutableStack))
