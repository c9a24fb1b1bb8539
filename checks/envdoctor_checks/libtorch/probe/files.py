"""Where a libtorch is, and what its own files say of its build."""

import os
import re

from envdoctor.sdk.facts import Torch
from envdoctor.sdk.probing import Host, UsageError, read_version_file
from envdoctor.sdk.versions import BACKENDS, Backend, release, variant_of
from envdoctor_checks.torch.probe import compiled_archs

CONFIG = "share/cmake/Torch/TorchConfig.cmake"
_INSIDE = ("", "/lib", "/share/cmake", "/share/cmake/Torch")
# The end of the name of c10::detail::torchInternalAssertFail, which takes a std::string, under each ABI.
_ABI_NAMES = {True: b"AssertFailEPKcS2_jS2_RKNSt7__cxx11", False: b"AssertFailEPKcS2_jS2_RKSs"}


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
