"""The loader's errors, read by whose symbol or library is missing and by who asks for it."""

import re
from collections.abc import Callable
from dataclasses import replace

from envdoctor.sdk.tables import catalogue, in_stack, mismatch_of, owner_of_binary
from envdoctor.sdk.versions import canonical_name
from envdoctor_checks.messages.checks.reading import Reading

_IN_PACKAGE = re.compile(r"(?:site|dist)-packages/+(\w+)")
_TORCH_SYMBOL = re.compile(
    r"_Z\w*?(3c10|N?2at\d|5torch|6caffe2|8pybind11)|(c10|at|torch)::|aoti_torch|torch_|THP?[A-Z]"
)
_CUDA_SYMBOL = re.compile(
    r"_*(nccl|nvJitLink|cublas|cudnn|cusparse|cusolver|cupti|cufft|nvrtc|nvshmem|cuFile|cuda)", re.I
)
CUDA_LIBRARY = re.compile(
    r"(lib)?(cu(dart|blas|dnn|sparse|solver|pti|fft|rand|file)|nccl|nv(rtc|JitLink|ToolsExt|shmem))"
)
_ROCM = re.compile(r"_*(lib)?(amdhip|hip|hsa|roc[a-z]|amd_?(smi|comgr)|rsmi|MIOpen|rccl)", re.I)
_TORCH_LIBRARY = re.compile(r"lib(torch(_(cpu|cuda|hip|python|global)\w*)?|c10\w*|shm)\.")
_WITHOUT_TORCH = re.compile(r"onnxruntime|tensorflow|jax|ctranslate2|cupy|cuda|nvidia|pynvml|amdsmi")
_FRAMEWORK = re.compile(r"onnxruntime|tensorflow|jax|ctranslate2|faster-whisper|cupy|paddle|mxnet")
_WHEELS = {
    r"libcudnn\w*\.so\.[89]": "nvidia-cudnn-cu12",
    r"libcublas(Lt)?\.so\.12": "nvidia-cublas-cu12",
    r"libcublas(Lt)?\.so\.11": "nvidia-cublas-cu11",
    r"libcudart\.so\.12": "nvidia-cuda-runtime-cu12",
    r"libcudart\.so\.11": "nvidia-cuda-runtime-cu11",
}
_PATH_DECIDES = "whether it still fails with LD_LIBRARY_PATH and LD_PRELOAD unset"


def _path(reading: Reading, name: str = "file") -> str:
    return re.sub(r"[\\/]+", "/", reading.value(name))


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _package_of(path: str) -> str | None:
    inside = _IN_PACKAGE.search(path)
    return _owner(inside[1]) if inside else owner_of_binary(_name(path))


def _owner(module: str) -> str | None:
    return (owner_of_binary(module) or canonical_name(module)) if module else None


def wheel_of(library: str) -> str | None:
    """NVIDIA's wheel that has it, where the file's name shows which."""
    return next((wheel for pattern, wheel in _WHEELS.items() if re.match(pattern, library)), None)


def uses_torch(reading: Reading) -> bool:
    """Unless the message shows a package that has nothing to do with it."""
    package = reading.package
    if package is None or "torch" in (reading.value("frame") + package + reading.text):
        return True
    return in_stack(package) and not _does_without_torch(package) and package != "numpy"


def _does_without_torch(package: str) -> bool:
    return bool(_WITHOUT_TORCH.match(package)) or catalogue.ships_a_library(package)


def _built_for_another(reading: Reading, package: str | None, what: str = "torch", *others: str) -> Reading:
    cause = mismatch_of(package) or "extension-abi"
    meaning = f"{package or 'a compiled extension'} was built for another {what} than the installed one"
    return reading.means(meaning, cause, *others, package=package, built_against=None if what == "torch" else what)


def _missing_symbol(reading: Reading) -> Reading:
    path, symbol = _path(reading), reading.value("symbol")
    asker = _package_of(path) or (_owner(reading.value("importer")) if "/" not in path else None)
    reading = replace(reading, library=_name(path) or None)
    if _TORCH_SYMBOL.match(symbol):
        return _torch_symbol(reading, path, asker)
    if re.match(r"iJIT_|_*(mkl|MKL)_", symbol):
        meaning = "torch was built for an older MKL than the installed one (2024.1 dropped iJIT_NotifyEvent)"
        return reading.means(meaning, "requirement-unmet", "library-shadowed", package="mkl")
    if re.match(r"_?Py[A-Z_]", symbol):
        meaning = f"{asker or 'a compiled module'} was built for another version of Python"
        causes = ("python-unsupported", "library-shadowed") if asker == "torch" else ("extension-abi",)
        return reading.means(meaning, *causes, package=asker, built_against="Python")
    if re.match(r"cu[A-Z](?!ile)|nvml[A-Z]", symbol):
        return reading.means(f"the driver's library lacks {symbol}", "driver-too-old", "driver-library-mismatch")
    if _ROCM.match(symbol) or _ROCM.match(_name(path)):
        meaning = "ROCm libraries of different releases were loaded together"
        return reading.means(meaning, "rocm-version-mismatch", "library-shadowed", decide=_PATH_DECIDES)
    if (listed := catalogue.library_of_symbol(symbol)) and listed.mismatch:
        return reading.means(f"another {listed.title} was loaded than this was built for", listed.mismatch)
    if _CUDA_SYMBOL.match(symbol) or CUDA_LIBRARY.match(_name(path)):
        return _cuda_symbol(reading, path, asker)
    return _other_symbol(reading, path, asker)


def _torch_symbol(reading: Reading, path: str, asker: str | None) -> Reading:
    if asker == "torch" and _IN_PACKAGE.search(path):
        meaning = "torch's libraries were loaded together with those of another torch or libtorch"
        causes = ("library-shadowed", "libtorch-mismatch", "install-damaged", "package-conflict")
        return reading.means(meaning, *causes, decide=_PATH_DECIDES, package="torch")
    is_python = reading.value("frame") or re.search(r"python|\.abi3\.|torch_extensions|/_\w+\.so", path)
    if asker == "torch" or (path and not asker and not is_python):
        meaning = "the program was built with another libtorch than the one that is loaded"
        return reading.means(meaning, "libtorch-mismatch", "extension-abi", "library-shadowed")
    return _built_for_another(reading, asker)


def _cuda_symbol(reading: Reading, path: str, asker: str | None) -> Reading:
    family = _CUDA_SYMBOL.match(reading.value("symbol"))
    lacking = family[1] if family else "NVIDIA"
    meaning = f"the {lacking} library that was loaded is not the one that {_name(path) or 'torch'} needs"
    if asker not in (None, "torch", "nvidia") and not CUDA_LIBRARY.match(_name(path)):
        return _built_for_another(reading, asker, "CUDA", "library-shadowed")
    if "/" in path and not _IN_PACKAGE.search(path):
        return reading.means(f"{meaning}, which lies outside the environment", "library-shadowed")
    causes = ("library-shadowed", "requirement-unmet", "package-conflict")
    reading = reading.means(meaning, *causes, decide=_PATH_DECIDES)
    # torch's own libraries carry an RPATH, which LD_LIBRARY_PATH cannot override. NVIDIA's carry a RUNPATH.
    return reading.preferring("requirement-unmet") if asker == "torch" and lacking == "nccl" else reading


def _other_symbol(reading: Reading, path: str, asker: str | None) -> Reading:
    symbol = reading.value("symbol")
    if re.match(r"_Z(T[A-Z])?N?K?St|__cxa_", symbol) or reading.value("version").startswith(("GLIBCXX", "CXXABI")):
        return reading.means("the loaded libstdc++ is older than a library needs", "libstdcxx-too-old", "extension-abi")
    if reading.value("version").startswith("GLIBC_"):
        return reading.means("a library was built for another glibc", "glibc-too-old", "library-shadowed")
    if asker in (None, "torch") or reading.value("version"):
        return reading.means(reading.meaning, "library-shadowed", "extension-abi", decide=_PATH_DECIDES)
    return _built_for_another(reading, asker, "set of libraries", "library-shadowed")


def _missing_version(reading: Reading) -> Reading:
    version, library = reading.value("version"), _name(_path(reading))
    asker = _package_of(_path(reading, "asker")) or _owner(reading.value("importer"))
    reading = replace(reading, package=asker, library=library or None)
    needs = f"{asker or 'a library'} needs {version}"
    if version.startswith("GLIBC_"):
        return reading.means(f"{needs}, and this system's glibc is older", "glibc-too-old")
    if version.startswith(("GLIBCXX", "CXXABI", "GCC_")):
        return reading.means(f"{needs}, and the C++ runtime that was loaded is older", "libstdcxx-too-old")
    if _ROCM.match(version) or _ROCM.match(library):
        return reading.means(f"{needs}, which the loaded ROCm lacks", "rocm-version-mismatch", "library-shadowed")
    if (listed := catalogue.library_of_symbol(version)) and listed.mismatch:
        return reading.means(f"{needs}, which this {listed.title} lacks", listed.mismatch)
    return reading.means(f"{needs}, which the loaded copy lacks", "library-shadowed", "requirement-unmet")


def _missing_library(reading: Reading) -> Reading:
    library = _name(_path(reading))
    asker = _owner(reading.value("frame"))
    # Companions load their libraries through torch.ops, so that torch has the last frame.
    if reading.value("frame") == "torch":
        asker = _owner(reading.value("importer")) if reading.value("loads") else None
    reading = replace(reading, library=library, package=asker)
    lacks = f"the loader finds no {library}"
    if library == "libcuda.so":
        return reading.means(lacks, "triton-build-tools", "driver-missing", "gpu-not-exposed", "library-missing")
    if re.match(r"lib(cuda|nvidia-ml)\.so|nvcuda\.dll", library):
        decide = "`nvidia-smi` on the host itself: if it works there, the GPU was not passed in"
        return reading.means(f"{lacks}, a part of the driver", "driver-missing", "gpu-not-exposed", decide=decide)
    if _TORCH_LIBRARY.match(library):
        return _torch_library(reading, library, asker)
    if (listed := catalogue.library_of_file(library)) and listed.wheels and listed.mismatch:
        decide = f"`pip list | grep {listed.title.lower()}`: another major version, or none on the loader's path"
        reading = reading.means(lacks, "library-missing", listed.mismatch, decide=decide)
        return reading.preferring(listed.mismatch) if mismatch_of(asker) == listed.mismatch else reading
    if library.startswith("libtpu"):
        return reading.means(lacks, "xla-runtime")
    if mismatch_of(asker) and CUDA_LIBRARY.match(library):
        return _built_for_another(reading, asker, "CUDA", "library-missing")
    framework = _FRAMEWORK.match(asker or "") or _FRAMEWORK.match(canonical_name(reading.value("framework")))
    if framework and CUDA_LIBRARY.match(library):
        package = "ctranslate2" if framework[0] == "faster-whisper" else asker or framework[0]
        meaning = f"{package} was built for a CUDA or cuDNN that is not here: {lacks}"
        return reading.means(meaning, "framework-cuda-mismatch", "library-missing", package=package)
    # torch's wheels bring their own ROCm, so what torch itself lacks is not of another release.
    is_bundled = "sysdeps" in library or (reading.value("frame") == "torch" and not asker)
    if _ROCM.match(library) and not is_bundled and (asker or library[-1].isdigit()):
        meaning = f"{lacks}: ROCm is of another release, or absent"
        return reading.means(meaning, "rocm-version-mismatch", "library-missing")
    return reading.means(lacks, "library-missing", "install-damaged", "package-conflict")


def _torch_library(reading: Reading, library: str, asker: str | None) -> Reading:
    if "global_deps" in library or (reading.value("frame") == "torch" and not asker):
        return reading.means(f"torch's own {library} is gone", "install-damaged", "library-missing", package="torch")
    if reading.value("asker"):
        return reading.means(f"the program does not find libtorch's {library}", "libtorch-mismatch", "library-missing")
    if re.search("cuda|hip", library) or mismatch_of(asker):
        return _built_for_another(reading, asker, "variant of torch", "torch-cpu-build", "library-missing")
    return reading.means(f"{library} is not loaded: torch must be imported first", "library-missing", "extension-abi")


def _failed_library(reading: Reading) -> Reading:
    """Windows, and torch's own wrapper, name the library that failed but not what it lacked."""
    path, module = _path(reading), reading.value("module")
    package = _package_of(path) or owner_of_binary(module) or _owner(reading.value("frame"))
    reading = replace(reading, library=_name(path) or None, package=package)
    if re.search("multiarray", module) or package == "numpy":
        return reading.means("NumPy's compiled core does not load", "install-damaged", "library-missing", "numpy-abi")
    if package == "triton":
        meaning = "Triton's DLL needs a newer Visual C++ runtime"
        return reading.means(meaning, "library-missing", "triton-torch-mismatch")
    if package == "torch" or (package is None and reading.causes[0] != "extension-abi"):
        others = tuple(cause for cause in reading.causes if cause != "extension-abi")
        return replace(reading, causes=(*others, "install-damaged"))
    is_listed = any(each.name == package and (each.binaries or each.mismatch) for each in catalogue.packages().values())
    is_torchs = is_listed or (package and in_stack(package) and not _does_without_torch(package))
    if is_torchs or module in ("_C", "_ext") or reading.signature in ("dll-procedure", "could-not-load"):
        return _built_for_another(reading, package, "torch", "library-missing")
    return reading


def _damaged_library(reading: Reading) -> Reading:
    if re.match(r"lib(cuda|nvidia-ml)\.", _name(_path(reading))):
        meaning = "an empty copy of the driver's library stands in the real one's place"
        return reading.means(meaning, "driver-library-mismatch", "gpu-not-exposed")
    return _with_its_owner(reading)


def _with_its_owner(reading: Reading) -> Reading:
    path = _path(reading)
    return replace(reading, package=_package_of(path) or _owner(reading.value("frame")), library=_name(path) or None)


def _missing_operator(reading: Reading) -> Reading:
    package = owner_of_binary(reading.value("namespace")) or _owner(reading.value("importer"))
    return _built_for_another(reading, package)


READERS: dict[str, Callable[[Reading], Reading]] = {
    **dict.fromkeys(("undefined-symbol", "symbol-version", "macos-symbol"), _missing_symbol),
    **dict.fromkeys(("cannot-open", "macos-library", "not-in-system-path", "library-wanted"), _missing_library),
    "cudnn-part": lambda reading: _missing_library(reading) if reading.value("file") else reading,
    **dict.fromkeys(("dll-procedure", "dll-import", "dll-module", "could-not-load"), _failed_library),
    "version-not-found": _missing_version,
    "truncated-library": _damaged_library,
    "executable-stack": _with_its_owner,
    **dict.fromkeys(("missing-operator", "no-such-operator"), _missing_operator),
}
