"""A libtorch: where it is, what its files say, and what the compiler, CMake and the loader will make of it."""

import os
import re
from collections.abc import Iterator

from envdoctor.sdk.facts import Torch, known
from envdoctor.sdk.probing import (
    Examination,
    Host,
    UsageError,
    faults_without_python,
    library_path,
    probe_toolchain,
    read_version_file,
    torch_needs,
)
from envdoctor.sdk.versions import BACKENDS, Backend, release, variant_of
from envdoctor_checks.libtorch.facts import Libtorch, OtherLibtorch
from envdoctor_checks.torch.probe import compiled_archs

_ABI_FLAG = r"-D_GLIBCXX_USE_CXX11_ABI=[01]"
_TOOLKIT_FLOOR = r"requires CUDA (\d+\.\d+) or above"
_MOST_KEPT = 4
CONFIG = "share/cmake/Torch/TorchConfig.cmake"
_INSIDE = ("", "/lib", "/share/cmake", "/share/cmake/Torch")
# The end of the name of c10::detail::torchInternalAssertFail, which takes a std::string, under each ABI.
_ABI_NAMES = {True: b"AssertFailEPKcS2_jS2_RKNSt7__cxx11", False: b"AssertFailEPKcS2_jS2_RKSs"}


def describe(examination: Examination) -> Libtorch:
    host, root = examination.host, examination.libtorch or ""
    build, faults = read_build(host, root), faults_without_python(examination, f"{root}/lib/libtorch.so")
    standard = stated_in(host, f"{root}/{CONFIG}", r"CXX_STANDARD (\d\d)")
    flags = tuple(re.findall(rf"{_ABI_FLAG}|-stdlib=lib(?:std)?c\+\+", host.environ.get("CXXFLAGS", "")))
    absent = dict.fromkeys(fault.name for fault in faults if fault.kind == "not-found")
    return Libtorch(
        build=build,
        cxx_standard=int(standard) if standard else None,
        oldest_compilers=torch_needs(host, root)[1],
        oldest_toolkit=stated_in(host, f"{root}/share/cmake/Caffe2/public/cuda.cmake", _TOOLKIT_FLOOR),
        compiler_abi=None if build.cxx11_abi is None else _compiler_abi(examination, root, flags),
        abi_flags=flags,
        displaced_by=tuple(_others(host, root, build.version)),
        absent_libraries=tuple(absent)[:_MOST_KEPT],
        load_errors=tuple(str(fault) for fault in faults if fault.kind != "not-found")[:_MOST_KEPT],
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
    if "_LIBCPP_VERSION" in macros:
        return "libc++"
    found = re.search(r"#define _GLIBCXX_USE_CXX11_ABI ([01])", macros)
    return {"0": "pre-cxx11", "1": "cxx11"}[found[1]] if found else None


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


def locate(host: Host, given: str) -> str:
    """The root of the libtorch that the user means."""
    if not host.is_dir(given):
        cause = "it is a file; unpack the archive, and name its folder" if host.exists(given) else "no such folder"
        raise UsageError(f"--libtorch {given}: {cause}")
    spellings = (path.replace(os.sep, "/") for path in (os.path.abspath(given), host.real_path(given)))
    roots = [path.removesuffix(end) for path in spellings for end in _INSIDE if path.endswith(end)]
    root = next((root for root in roots if host.is_file(f"{root}/{CONFIG}")), None)
    if root is None:
        nested = next((name for name in ("libtorch", "torch") if host.is_file(f"{given}/{name}/{CONFIG}")), None)
        hint = f"did you mean {os.path.join(given, nested)}?" if nested else "name an archive's root or a wheel's torch"
        raise UsageError(f"--libtorch {given}: not a libtorch, since it has no {CONFIG}; {hint}")
    if library(host, root, "torch") is None:
        raise UsageError(f"--libtorch {given}: incomplete, since {root}/lib has no torch library; unpack it again")
    if version_of(host, root) is None:
        raise UsageError(f"--libtorch {given}: neither build-version nor TorchConfigVersion.cmake gives its version")
    return root


def library(host: Host, root: str, name: str) -> str | None:
    files = (f"lib{name}.so", f"lib{name}.dylib", f"{name}.dll", f"lib{name}.a")
    return next(filter(host.is_file, (f"{root}/lib/{file}" for file in files)), None)


def version_of(host: Host, root: str) -> str | None:
    stated = (
        read_version_file(host, f"{root}/version.py").get("__version__"),
        (host.read_text(f"{root}/build-version", 100) or "").strip(),
        stated_in(host, f"{root}/share/cmake/Torch/TorchConfigVersion.cmake", r'PACKAGE_VERSION "([^"]{1,60})"'),
    )
    return next(filter(release, stated), None)


def stated_in(host: Host, path: str, pattern: str) -> str | None:
    found = re.search(pattern, host.read_text(path) or "")
    return found[1] if found else None


def read_build(host: Host, root: str) -> Torch:
    version, stated = version_of(host, root) or "", read_version_file(host, f"{root}/version.py")
    backends = [kind for kind, names in BACKENDS.items() if library(host, root, f"torch_{names.library}")]
    backend: Backend = backends[0] if backends else "cpu"
    return Torch(
        version=version,
        backend=backend,
        cuda=(stated.get("cuda") or _cuda(host, root, version)) if backend == "cuda" else None,
        hip=stated.get("hip"),
        archs=compiled_archs(host, root, backend),
        cxx11_abi=_cxx11_abi(host, root),
        folder=root,
    )


def _cuda(host: Host, root: str, version: str) -> str | None:
    if (tag := variant_of(version)) and tag.backend == "cuda":
        return tag.release
    # A build from source has no tag, but keeps its settings for torch.__config__.show().
    with host.mapped(library(host, root, "torch_cpu") or "") as data:
        found = re.search(rb"CUDA_VERSION\W(\d\d\.\d)", data) if data is not None else None
        return found[1].decode() if found else None


def _cxx11_abi(host: Host, root: str) -> bool | None:
    with host.mapped(f"{root}/lib/libc10.so") as data:
        return next((abi for abi, name in _ABI_NAMES.items() if data is not None and data.find(name) >= 0), None)
