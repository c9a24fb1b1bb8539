"""The fix for a cause that only a message shows: steps where the facts allow them, and otherwise words."""

import re
from collections.abc import Callable, Iterator

from envdoctor.sdk.checking import (
    ChangeTorch,
    Context,
    Fix,
    Install,
    InstallWithConda,
    Manual,
    MatchTorch,
    Rebuild,
    SetVariable,
    by_hand,
)
from envdoctor.sdk.facts import Snapshot, known, setuptools_pin
from envdoctor.sdk.messages import advice_for
from envdoctor.sdk.tables import LAST_NUMPY_1, catalogue
from envdoctor.sdk.versions import public, release
from envdoctor_checks.common.system_packages import install_hint, library_hint
from envdoctor_checks.messages.checks.linking import CUDA_LIBRARY, uses_torch, wheel_of
from envdoctor_checks.messages.checks.reading import Reading, from_packs, values, vendors

JETPACK = Fix("install NVIDIA's own wheels for this JetPack release: those of PyPI and of PyTorch are not made for it")
_BY_JETPACK = (
    *("torch-cpu-build", "torch-wrong-vendor", "torch-missing", "torch-companion-mismatch", "gpu-arch-unsupported"),
    *("driver-too-old", "driver-missing", "driver-ptx-too-new"),
)
_JETSON_CONTAINER = Fix("in a container, start it with `--runtime nvidia`, from an image for the host's L4T release")
_ON_AMD = {
    "driver-missing": "install the amdgpu driver for the running kernel and reboot; give a container /dev/kfd",
    "driver-too-old": "update the amdgpu driver, or install a torch for the ROCm release that is installed",
    "gpu-not-exposed": "give a container /dev/kfd and /dev/dri, and check HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES",
    "toolkit-missing": "install the ROCm release that torch was built with, and point ROCM_HOME at it",
    "toolkit-mismatch": "point ROCM_HOME at the ROCm release in `torch.version.hip`",
    "host-compiler": "build with the compiler that this ROCm release brings",
    "gpu-arch-unsupported": "use a kernel or a backend that is made for AMD's GPUs",
    "triton-build-tools": "give Triton what it builds with: a C compiler and Python's headers",
}
_ON_WINDOWS = {
    "triton-build-tools": "give Triton what it builds with: a C compiler, and `include` and `libs` beside python.exe, "
    "which an embedded Python lacks and a full one of the same version has",
    "library-shadowed": "take the folders of other CUDA, cuDNN and OpenMP libraries off PATH",
    "driver-missing": "install NVIDIA's driver, and reboot",
    "driver-library-mismatch": "install NVIDIA's driver anew, and reboot",
    "gpu-not-exposed": "see that `nvidia-smi` lists the GPU, and that CUDA_VISIBLE_DEVICES does not hide it",
}
_WITHOUT_TORCH = {
    "glibc-too-old": "use a newer distribution or container image, or an older wheel of {package}",
    "numpy-abi": "upgrade {package} to a release that was built for NumPy 2",
    "extension-abi": "reinstall {package} from a wheel for this Python and system, without the installer's cache",
    "python-unsupported": "use a Python that {package} has wheels for, on this processor",
}
_OF_AMD = re.compile(r"(?i)amdgpu|\brock\b|rocm|\bhip")
_OF_LINUX = r"\.so\b|sudo|kernel|[Cc]ontainer|LD_LIBRARY_PATH|LD_PRELOAD|GLIBC_TUNABLES"
# Messages that call for other steps than their cause usually does.
_BY_SIGNATURE = {
    "jax-on-cpu": (by_hand("install JAX with its CUDA plugin", 'python -m pip install --upgrade "jax[cuda12]"'),),
    "old-protobuf-code": (Fix("return to the last protobuf that runs such code", (Install(("protobuf==3.20.3",)),)),),
}


def remedies(context: Context, reading: Reading) -> tuple[Fix, ...]:
    """The usual advice is for torch on Linux with an NVIDIA GPU. Elsewhere it is replaced, or left out."""
    snapshot, fixes = context.snapshot, _usual_remedies(context, reading)
    id, system = reading.causes[0], snapshot.known_system
    if system.jetson and (id in _BY_JETPACK or CUDA_LIBRARY.match(reading.library or "")):
        return (JETPACK, _JETSON_CONTAINER) if id != "torch-companion-mismatch" else (JETPACK,)
    if system.jetson and id == "gpu-not-exposed":
        return _JETSON_CONTAINER, JETPACK
    is_amd = snapshot.backend == "rocm" or vendors(snapshot) == {"amd"} or _OF_AMD.search(reading.text)
    if is_amd and id in _ON_AMD and "nvidia" not in vendors(snapshot):
        fixes = _without(fixes, r"NVIDIA|nvidia|CUDA|cuda|ptxas", _ON_AMD[id])
    if system.os == "windows" and id in _ON_WINDOWS:
        fixes = _without(fixes, _OF_LINUX, _ON_WINDOWS[id])
    if reading.package and not uses_torch(reading) and id in _WITHOUT_TORCH:
        fixes = _without(fixes, r"\btorch\b", _WITHOUT_TORCH[id].format(package=reading.package))
    return fixes


def _without(fixes: tuple[Fix, ...], foreign: str, instead: str) -> tuple[Fix, ...]:
    def words(fix: Fix) -> str:
        steps = (step.command if isinstance(step, Manual) else getattr(step, "name", "") for step in fix.steps)
        return " ".join((fix.summary, *steps))

    return tuple(fix for fix in fixes if not re.search(foreign, words(fix))) or (Fix(instead),)


def _usual_remedies(context: Context, reading: Reading) -> tuple[Fix, ...]:
    id, row = reading.causes[0], reading.row
    if row and id in row.causes[:1]:
        steps = _BY_SIGNATURE | from_packs("FIXES")
        if own := (Fix(row.fix),) if row.fix else steps.get(row.id):
            return own
    # PyPI or PyTorch's index has these packages for each torch.
    of_companions = {package.mismatch for package in catalogue.packages().values() if not package.index_url}
    usual = _REMEDIES.get(id, _matching_package if id in of_companions else None)
    for remedy in filter(None, (from_packs("REMEDIES").get(id), usual)):
        if fixes := tuple(remedy(context, reading)):
            return fixes
    return (advice_for(id),)


def _reinstall_torch(context: Context, summary: str, id: str) -> Iterator[Fix]:
    if context.snapshot.backend:
        yield Fix(summary, (ChangeTorch(reinstall=True),), otherwise=advice_for(id).summary)


def _suitable_torch(context: Context, reading: Reading) -> Iterator[Fix]:
    snapshot, id = context.snapshot, reading.causes[0]
    if snapshot.known_system.os == "macos":
        yield Fix('macOS has no CUDA: use the device "mps" or "cpu"')
    elif reading.signature == "unknown-arch" and reading.value("capability"):
        yield Fix(f"take {reading.value('capability')} out of TORCH_CUDA_ARCH_LIST, or install a torch that knows it")
    elif any(gpu.arch for gpu in known(snapshot.gpus) or ()):
        if id == "gpu-arch-unsupported" and reading.value("frame") not in ("", "torch"):
            package = reading.value("frame")
            yield Fix(f"if torch's own operators work, rebuild {package} with this GPU in TORCH_CUDA_ARCH_LIST")
        yield Fix("install a build of torch that supports this GPU", (ChangeTorch(),), otherwise=advice_for(id).summary)
    elif archs := values(snapshot, "sm") + [f"sm_{cc.replace('.', '')}" for cc in values(snapshot, "capability")]:
        arch = re.sub(r"\W", "", archs[0])
        yield by_hand("get the pinned set for this GPU", f"envdoctor recommend --target-gpu {arch}")


def match_torch(name: str, otherwise: str | None = None) -> Fix:
    summary = f"install the {name} that is made for this torch"
    return Fix(summary, (MatchTorch(name),), otherwise=otherwise or summary)


def _matching_package(context: Context, reading: Reading) -> Iterator[Fix]:
    snapshot, name = context.snapshot, reading.package
    if not name:
        return
    installed, is_listed = snapshot.distribution(name), name in context.matrix.package_names()
    in_words = f"reinstall {name} from a wheel made for this torch, CUDA and Python, or build it against them"
    if reading.built_against in ("CUDA", "Python") and not is_listed:
        yield Fix(f"install the build of {name} that is made for this {reading.built_against}")
    elif reading.built_against and not is_listed:
        yield Fix(
            f"reinstall {name} without the installer's cache, and see that no other copy of its libraries is loaded"
        )
    elif known(snapshot.torch) and is_listed:
        yield match_torch(name, in_words)
    elif reading.causes[0] != "extension-abi":
        summary = f"install torch and {name} together, from one index; this gives the pins"
        yield Fix(summary, (Manual(f"envdoctor recommend {name}"),) if is_listed else ())
    elif installed:
        yield Fix(f"build {name} against the installed torch", (Rebuild(name, public(installed.version)),))
    else:
        yield Fix(f"{in_words} (pip's --no-build-isolation and --no-cache-dir)")


def _numpy(context: Context, reading: Reading) -> Iterator[Fix]:
    numpy = context.snapshot.distribution("numpy")
    if reading.signature == "numpy-older" or (numpy and release(numpy.version) < (2,)):
        yield Fix("upgrade NumPy to the version that the failing package was built for")
    elif release(context.snapshot.known_python.version) < (3, 13):
        yield Fix("return to NumPy 1", (Install((f"numpy=={LAST_NUMPY_1}",)),))


def upgrade_torch(snapshot: Snapshot, least: str) -> Fix:
    summary = f"upgrade torch to {least} or later"
    return Fix(summary, (ChangeTorch(at_least=least),) if snapshot.backend else (), otherwise=summary)


def _newer(context: Context, reading: Reading) -> Iterator[Fix]:
    if least := reading.value("least"):
        yield upgrade_torch(context.snapshot, least)
        yield advice_for("package-mismatch")
    elif reading.package:
        summary = f"upgrade {reading.package}, if the model's page names no release"
        yield by_hand(summary, f"python -m pip install --upgrade {reading.package}")


def _framework(_context: Context, reading: Reading) -> Iterator[Fix]:
    if reading.package and reading.library:
        yield Fix(f"install the release of {reading.package} that is built for the CUDA and cuDNN at hand")
        yield from _nvidias_wheel(reading.library)


def _nvidias_wheel(library: str) -> Iterator[Fix]:
    if wheel := wheel_of(library):
        yield Fix(f"install {wheel}, which has {library}, and put its `lib` folder on the loader's path")


def _requirement(context: Context, reading: Reading) -> Iterator[Fix]:
    needed, specifier = reading.value("needed"), reading.value("specifier")
    if reading.package == "mkl":
        yield Fix("return to the MKL that torch was built for", (InstallWithConda(("mkl=2024.0",), channel=None),))
    elif reading.value("least"):
        yield from _newer(context, reading)
    elif needed:
        user = reading.package or "release of its user"
        yield Fix(f"install {needed}{specifier}, or a {user} that accepts {needed} {reading.value('have')}")
    elif reading.value("symbol"):
        yield from _reinstall_torch(context, "reinstall torch with the libraries that it pins", "requirement-unmet")
    elif reading.package:
        yield Fix(f"install a release of {reading.package} that was made for this torch, or the torch that it asks for")


def _library(context: Context, reading: Reading) -> Iterator[Fix]:
    library = reading.library or ""
    listed = catalogue.library_of_file(library)
    if reading.signature == "torchcodec" or (listed and listed.system_package):
        yield library_hint(context.snapshot, "libavutil" if reading.signature == "torchcodec" else library)
    elif reading.value("frame") == "torch":
        yield from _reinstall_torch(context, "reinstall torch with its libraries", "library-missing")
    elif listed and (product := listed.title) and (made_for := re.fullmatch(r"lib\w+\.so\.(\d+)[.\d]*", library)):
        yield Fix(f"put {product} {made_for[1]} on the loader's path, or install a build for the {product} at hand")
        yield from _nvidias_wheel(library)
    elif library:
        user = reading.package or "its user"
        yield Fix(f"install what provides {library}, or a build of {user} for the version at hand")


def _damage(context: Context, reading: Reading) -> Iterator[Fix]:
    installed = context.snapshot.distribution(reading.package or "torch")
    if installed and installed.name != "torch":
        pin = f"{installed.name}=={installed.version}"
        yield Fix(f"reinstall {installed.name}", (Install((pin,), reinstall=True),))
    elif reading.package in (None, "torch"):
        yield from _reinstall_torch(context, "reinstall torch", "install-damaged")


def _build_tool(context: Context, reading: Reading) -> Iterator[Fix]:
    match reading.signature:
        case "no-c-compiler" | "no-c-headers":
            yield install_hint(context.snapshot, "c-compiler")
        case "no-cxx" | "no-compiler":
            yield install_hint(context.snapshot, "c++-compiler")
        case "no-python-h":
            yield install_hint(context.snapshot, "python-headers")
        case "no-setuptools":
            yield Fix("install setuptools", (Install((setuptools_pin(context.snapshot.known_python.version),)),))
        case "no-libcuda-link" | "cannot-open":
            yield Fix("link libcuda.so to the driver's libcuda.so.1, and name their folder in TRITON_LIBCUDA_PATH")
        case "host-config" if newest := reading.value("newest"):
            yield Fix(
                f"install gcc {newest}, and build with it",
                (SetVariable("CC", f"gcc-{newest}"), SetVariable("CXX", f"g++-{newest}")),
            )


def cudas_that_know(context: Context, arch: str) -> str | None:
    knowing = [cuda.version for cuda in context.matrix.cuda_releases() if arch in cuda.archs]
    return f"{min(knowing, key=release)} to {max(knowing, key=release)}" if knowing else None


def _toolkit(context: Context, reading: Reading) -> Iterator[Fix]:
    torch = known(context.snapshot.torch)
    if number := reading.value("compute"):
        arch = f"sm_{number}"
        if span := cudas_that_know(context, arch):
            yield Fix(f"build with a CUDA toolkit that knows {arch} ({span}), or take it out of TORCH_CUDA_ARCH_LIST")
    elif cuda := reading.value("cuda") or (torch.cuda if torch else None):
        yield Fix(f"install CUDA toolkit {cuda}, which torch was built with, and point CUDA_HOME at it")


_REMEDIES: dict[str, Callable[[Context, Reading], Iterator[Fix]]] = {
    "gpu-arch-unsupported": _suitable_torch,
    **dict.fromkeys(("torch-cpu-build", "torch-wrong-vendor", "torch-missing"), _suitable_torch),
    "extension-abi": _matching_package,
    **dict.fromkeys(("triton-build-tools", "host-compiler"), _build_tool),
    **dict.fromkeys(("toolkit-missing", "toolkit-mismatch"), _toolkit),
    "numpy-abi": _numpy,
    "package-mismatch": _newer,
    "framework-cuda-mismatch": _framework,
    "requirement-unmet": _requirement,
    "library-missing": _library,
    "install-damaged": _damage,
}
