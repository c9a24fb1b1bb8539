"""torch's build, read from its files without importing it."""

import contextlib
import os
import re
from collections import Counter

from envdoctor.sdk.facts import Torch, Unknown, in_order
from envdoctor.sdk.probing import BinaryError, Examination, Host, gpu_code_of, installed_packages, read_version_file
from envdoctor.sdk.versions import BACKENDS, Backend, release, variant_of

_GENCODE = re.compile(r"code=\W{0,3}((?:(?:sm|compute)_\d+[af]?,?)+)")
_ARCH_STRINGS = {
    "cuda": re.compile(rb"\0((?:sm|compute)_\d+[af]?(?: (?:sm|compute)_\d+[af]?)*) ?(?=\0)"),
    "rocm": re.compile(rb"\0(gfx[0-9a-f]{3,4}[\w:+-]*(?:[ ;]gfx[0-9a-f]{2,4}[\w:+-]*)*) ?(?=\0)"),
}
# Where its kernels have been over the years.
_GPU_LIBRARIES = ("torch_cuda_cu", "torch_cuda", "torch_hip", "torch", "caffe2_gpu")
_C_MODULE = re.compile(r"_C\.(?:cpython-|cp)3(\d+t?)\w*-.*\.(?:so|pyd)$")
_COMPILE_LIMIT = re.compile(r"if sys\.version_info >= \(3, (\d+)\):\s+raise RuntimeError\(\s*.{0,50}torch\.compile")
_ABI_FLAG = re.compile(r"_GLIBCXX_USE_CXX11_ABI=([01])")


def describe(examination: Examination) -> Torch | None:
    host = examination.host
    folder = _installed_folder(examination)
    if folder is None:
        return None
    stated = read_version_file(host, os.path.join(folder, "version.py"))
    if "__version__" not in stated:
        distribution = installed_packages(examination).get("torch")
        unreadable = Unknown("torch/version.py is missing or unreadable")
        return Torch(distribution.version, unreadable, archs=unreadable, folder=folder) if distribution else None
    backend = _backend(stated)
    limit = _COMPILE_LIMIT.search(host.read_text(os.path.join(folder, "_dynamo", "eval_frame.py")) or "")
    return Torch(
        version=stated["__version__"],
        backend=backend,
        cuda=stated.get("cuda"),
        hip=stated.get("hip"),
        archs=compiled_archs(host, folder, backend),
        pythons=tuple(f"3.{found[1]}" for found in map(_C_MODULE.match, host.list_dir(folder, "_C.*")) if found),
        compile_below=f"3.{limit[1]}" if limit else None,
        cxx11_abi=_cxx11_abi(host, folder, stated["__version__"]) if examination.markers.get("glibc") else None,
        debug=stated.get("debug") == "True",
        git=stated.get("git_version"),
        folder=folder,
    )


def _installed_folder(examination: Examination) -> str | None:
    """The torch that is imported; if something else of that name comes first, the one that was installed."""
    host, imported = examination.host, examination.python.modules.get("torch")
    if imported and host.is_file(os.path.join(imported, "version.py")):
        return imported
    distribution = installed_packages(examination).get("torch")
    if distribution is None or distribution.metadata is None:
        return None
    return os.path.join(os.path.dirname(distribution.metadata), "torch")


def _backend(stated: dict[str, str]) -> Backend:
    """version.py names the release of its backend's toolkit, under the name that its libraries have."""
    for backend, names in BACKENDS.items():
        if stated.get(names.library):
            return backend
    tag = variant_of(stated["__version__"])
    return tag.backend if tag and tag.release is None else "cpu"


def compiled_archs(host: Host, folder: str, backend: Backend) -> tuple[str, ...] | Unknown:
    if backend not in _ARCH_STRINGS:
        return ()
    if backend == "cuda":
        header = host.read_text(os.path.join(folder, "include", "ATen", "cuda", "CUDAConfig.h")) or ""
        if archs := [arch for code in _GENCODE.findall(header) for arch in code.split(",") if arch]:
            return tuple(dict.fromkeys(archs))
    # The string that torch.cuda.get_arch_list() splits. Single names occur for other reasons, so the longest is it.
    for name in ("libtorch_python.so", "torch_python.dll"):
        with host.mapped(os.path.join(folder, "lib", name)) as library:
            if library is not None and (found := _ARCH_STRINGS[backend].findall(library)):
                listed = re.split("[ ;]", max(found, key=len).decode())
                if len(listed) > 1 or len(found) == 1:
                    return tuple(dict.fromkeys(arch.partition(":")[0] for arch in listed))
    return _archs_of_its_code(folder) or Unknown("torch's files do not list its compiled architectures")


def _archs_of_its_code(folder: str) -> tuple[str, ...]:
    """Those of most source files: a few are compiled for further GPUs. It is the slowest way, and so the last."""
    for name in (file for stem in _GPU_LIBRARIES for file in (f"lib{stem}.so", f"{stem}.dll")):
        with contextlib.suppress(BinaryError):
            if units := gpu_code_of(os.path.join(folder, "lib", name)):
                counts = Counter(arch for unit in units for arch in {image.arch for image in unit})
                return in_order({arch for arch, count in counts.items() if 2 * count >= len(units)})
    return ()


def _cxx11_abi(host: Host, folder: str, version: str) -> bool | None:
    config = host.read_text(os.path.join(folder, "share", "cmake", "Torch", "TorchConfig.cmake")) or ""
    if flag := _ABI_FLAG.search(config):
        return flag[1] == "1"
    # The flag left the file when the old ABI was dropped.
    return True if release(version) >= (2, 7) else None
