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
    Patch,
    Rebuild,
    SetVariable,
    UnsetVariable,
)
from envdoctor.sdk.facts import known, setuptools_pin
from envdoctor.sdk.tables import LAST_NUMPY_1, machine_of
from envdoctor.sdk.versions import is_older, public, release
from envdoctor_checks.common.system_packages import debian_package_of, install_hint, library_hint
from envdoctor_checks.messages.checks.advice import ADVICE, BY_SIGNATURE
from envdoctor_checks.messages.checks.fitting import fitted
from envdoctor_checks.messages.checks.linking import uses_torch, wheel_of
from envdoctor_checks.messages.checks.narrowing import backend, values
from envdoctor_checks.messages.checks.reading import Reading
from envdoctor_checks.nvidia.checks.common import driver_floor
from envdoctor_checks.nvidia.checks.drivers import install_driver
from envdoctor_checks.rocm.builds import stand_in
from envdoctor_checks.rocm.facts import OVERRIDE, override_for

_Remedy = Callable[[Context, Reading], Iterator[Fix]]


def remedies(context: Context, reading: Reading) -> tuple[Fix, ...]:
    return fitted(context.snapshot, reading, _usual_remedies(context, reading))


def _usual_remedies(context: Context, reading: Reading) -> tuple[Fix, ...]:
    id = reading.causes[0]
    if (own := BY_SIGNATURE.get(reading.symptom.signature)) and id == reading.symptom.causes[0]:
        return own
    specific = tuple(_REMEDIES[id](context, reading)) if id in _REMEDIES else ()
    return specific or (ADVICE.get(id) or Fix(f"see `envdoctor explain {id}`"),)


def _words(id: str) -> str:
    return ADVICE[id].summary


def _reinstall_torch(context: Context, summary: str, id: str) -> Iterator[Fix]:
    if backend(context.snapshot):
        yield Fix(summary, (ChangeTorch(reinstall=True),), otherwise=_words(id))


def _suitable_torch(context: Context, reading: Reading) -> Iterator[Fix]:
    snapshot, id = context.snapshot, reading.causes[0]
    system = known(snapshot.system)
    if system and system.os == "macos":
        yield Fix('macOS has no CUDA: use the device "mps" or "cpu"')
    elif reading.symptom.signature == "unknown-arch" and reading.value("capability"):
        yield Fix(f"take {reading.value('capability')} out of TORCH_CUDA_ARCH_LIST, or install a torch that knows it")
    elif any(gpu.arch for gpu in known(snapshot.gpus) or ()):
        if id == "gpu-arch-unsupported" and reading.value("frame") not in ("", "torch"):
            summary = (
                f"if torch's own operators work, rebuild {reading.value('frame')} with this GPU in TORCH_CUDA_ARCH_LIST"
            )
            yield Fix(summary)
        yield Fix("install a build of torch that supports this GPU", (ChangeTorch(),), otherwise=_words(id))
    elif archs := values(snapshot, "sm") + [f"sm_{cc.replace('.', '')}" for cc in values(snapshot, "capability")]:
        arch = re.sub(r"\W", "", archs[0])
        yield Fix("get the pinned set for this GPU", (Manual(f"envdoctor recommend --target-gpu {arch}"),))


def _newer_driver(context: Context, reading: Reading) -> Iterator[Fix]:
    torch = known(context.snapshot.torch)
    cuda = reading.value("cuda") or (torch.cuda if torch else None)
    floor = driver_floor(context, cuda)
    if cuda and (reading.value("cuda") or reading.causes[0] == "driver-ptx-too-new"):
        toolkit = context.matrix.cuda_release(cuda)
        on_windows = machine_of(context.snapshot).has_windows_driver
        floor = (toolkit.driver_windows if on_windows else toolkit.driver_linux) if toolkit else None
    driver = known(context.snapshot.driver)
    if floor and (not driver or is_older(driver, floor)) and (fix := install_driver(context, floor)):
        yield fix
    if reading.causes[0] == "driver-too-old" and (branch := _branch_at_hand(context, reading)):
        summary = f"update the driver, or install a torch that runs on driver {branch}; this gives the pins"
        yield Fix(summary, (Manual(f"envdoctor recommend --target-driver {branch}"),))


def _branch_at_hand(context: Context, reading: Reading) -> int | None:
    """torch names the driver by the CUDA that it supports: 11040 for 11.4."""
    if not (supports := reading.value("supports")):
        return None
    cuda = (int(supports) // 1000, int(supports) % 1000 // 10)
    return min((row.branch for row in context.matrix.driver_branches() if release(row.cuda) == cuda), default=None)


def _matching_package(context: Context, reading: Reading) -> Iterator[Fix]:
    snapshot, name = context.snapshot, reading.package
    if not name:
        return
    if reading.built_against and name not in context.matrix.package_names():
        yield _for_this_system(name, reading.built_against)
        return
    torch, installed = known(snapshot.torch), snapshot.distribution(name)
    by_hand = f"reinstall {name} from a wheel made for this torch, CUDA and Python, or build it against them"
    if torch and name in context.matrix.package_names():
        yield Fix(f"install the {name} that is made for this torch", (MatchTorch(name),), otherwise=by_hand)
    elif reading.causes[0] != "extension-abi":
        summary = f"install torch and {name} together, from one index; this gives the pins"
        yield Fix(summary, (Manual(f"envdoctor recommend {name}"),) if name in context.matrix.package_names() else ())
    elif installed:
        yield Fix(f"build {name} against the installed torch", (Rebuild(name, public(installed.version)),))
    else:
        yield Fix(f"{by_hand} (pip's --no-build-isolation and --no-cache-dir)")


def _for_this_system(name: str, built_against: str) -> Fix:
    if built_against in ("CUDA", "Python"):
        return Fix(f"install the build of {name} that is made for this {built_against}")
    return Fix(f"reinstall {name} without the installer's cache, and see that no other copy of its libraries is loaded")


def _numpy(context: Context, reading: Reading) -> Iterator[Fix]:
    numpy, python = context.snapshot.distribution("numpy"), known(context.snapshot.python)
    if reading.symptom.signature == "numpy-older" or (numpy and release(numpy.version) < (2,)):
        yield Fix("upgrade NumPy to the version that the failing package was built for")
    elif not python or release(python.version) < (3, 13):
        yield Fix("return to NumPy 1", (Install((f"numpy=={LAST_NUMPY_1}",)),))


def _newer(context: Context, reading: Reading) -> Iterator[Fix]:
    if least := reading.value("least"):
        summary = f"upgrade torch to {least} or later"
        yield Fix(summary, (ChangeTorch(at_least=least),) if backend(context.snapshot) else (), otherwise=summary)
        yield ADVICE["package-mismatch"]
    elif reading.package:
        summary = f"upgrade {reading.package}, if the model's page names no release"
        yield Fix(summary, (Manual(f"python -m pip install --upgrade {reading.package}"),))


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
    if reading.symptom.signature == "torchcodec" or debian_package_of(library):
        yield library_hint(context.snapshot, "libavutil" if reading.symptom.signature == "torchcodec" else library)
    elif reading.symptom.signature.startswith(("dll-", "visual-cpp")):
        yield Fix("install the current Visual C++ runtime", (Manual("winget install Microsoft.VCRedist.2015+.x64"),))
        if uses_torch(reading):
            yield from _reinstall_torch(context, "reinstall torch", "library-missing")
    elif reading.value("frame") == "torch":
        yield from _reinstall_torch(context, "reinstall torch with its libraries", "library-missing")
    elif made_for := re.fullmatch(
        r"lib(cudart|cublas|cublasLt|nvrtc|cudnn|nvinfer)(?:_\w+)?\.so\.(\d+)[.\d]*", library
    ):
        product = {"cudnn": "cuDNN", "nvinfer": "TensorRT"}.get(made_for[1], "CUDA")
        yield Fix(f"put {product} {made_for[2]} on the loader's path, or install a build for the {product} at hand")
        yield from _nvidias_wheel(library)
    elif library:
        yield Fix(
            f"install what provides {library}, or a build of {reading.package or 'its user'} for the version at hand"
        )


def _damage(context: Context, reading: Reading) -> Iterator[Fix]:
    installed = context.snapshot.distribution(reading.package or "torch")
    if installed and installed.name != "torch":
        yield Fix(
            f"reinstall {installed.name}", (Install((f"{installed.name}=={installed.version}",), reinstall=True),)
        )
    elif reading.package in (None, "torch"):
        yield from _reinstall_torch(context, "reinstall torch", "install-damaged")


def _ptx_version(context: Context, reading: Reading) -> Iterator[Fix]:
    yield Fix("use the ptxas that ships with Triton", (UnsetVariable("TRITON_PTXAS_PATH"),))
    asked = release(reading.value("asked"))
    accepting = [cuda.version for cuda in context.matrix.cuda_releases() if asked and release(cuda.ptx) >= asked]
    if reading.symptom.signature == "ptx-unmapped":
        yield Fix("upgrade torch, and Triton with it, or give Triton the ptxas of an older CUDA")
    elif accepting:
        yield Fix(f"name the ptxas of CUDA {min(accepting, key=release)} or later in TRITON_PTXAS_PATH")
    yield Fix("patch ptx_get_version (can be undone)", (Patch("triton-ptx-version"),))


def _ptxas_arch(context: Context, reading: Reading) -> Iterator[Fix]:
    arch = reading.value("sm")
    knowing = [cuda.version for cuda in context.matrix.cuda_releases() if arch in cuda.archs]
    if knowing and reading.symptom.signature != "llvm-arch":
        span = f"{min(knowing, key=release)} to {max(knowing, key=release)}"
        yield Fix(f"name a ptxas that knows {arch} (CUDA {span}) in TRITON_PTXAS_PATH")
    if knowing:
        summary = "install a torch whose Triton knows this GPU; this gives the pins"
        yield Fix(summary, (Manual(f"envdoctor recommend --target-gpu {arch}"),))


def _triton(context: Context, reading: Reading) -> Iterator[Fix]:
    system = known(context.snapshot.system)
    name = "triton-windows" if system and system.os == "windows" else "triton"
    if backend(context.snapshot) == "cuda":
        yield Fix(
            f"install the {name} that is made for this torch", (MatchTorch(name),), otherwise=_words(reading.causes[0])
        )


def _build_tool(context: Context, reading: Reading) -> Iterator[Fix]:
    match reading.symptom.signature:
        case "no-c-compiler" | "no-c-headers":
            yield install_hint(context.snapshot, "c-compiler")
        case "no-cxx" | "no-compiler":
            yield install_hint(context.snapshot, "c++-compiler")
        case "no-python-h":
            yield install_hint(context.snapshot, "python-headers")
        case "no-setuptools":
            python = known(context.snapshot.python)
            yield Fix("install setuptools", (Install((setuptools_pin(python.version if python else None),)),))
        case "no-libcuda-link" | "cannot-open":
            yield Fix("link libcuda.so to the driver's libcuda.so.1, and name their folder in TRITON_LIBCUDA_PATH")
        case "host-config" if newest := reading.value("newest"):
            yield Fix(
                f"install gcc {newest}, and build with it",
                (SetVariable("CC", f"gcc-{newest}"), SetVariable("CXX", f"g++-{newest}")),
            )


def _toolkit(context: Context, reading: Reading) -> Iterator[Fix]:
    torch = known(context.snapshot.torch)
    if number := reading.value("compute"):
        knowing = [cuda.version for cuda in context.matrix.cuda_releases() if f"sm_{number}" in cuda.archs]
        if knowing:
            span = f"{min(knowing, key=release)} to {max(knowing, key=release)}"
            yield Fix(
                f"build with a CUDA toolkit that knows sm_{number} ({span}), or take it out of TORCH_CUDA_ARCH_LIST"
            )
    elif cuda := reading.value("cuda") or (torch.cuda if torch else None):
        yield Fix(f"install CUDA toolkit {cuda}, which torch was built with, and point CUDA_HOME at it")


def _gfx(context: Context, reading: Reading) -> Iterator[Fix]:
    targets = [reading.value("gfx"), *(gpu.arch or "" for gpu in known(context.snapshot.gpus) or ())]
    rows = context.matrix.rows("gfx-targets")
    others = (stand_in(rows, target) for target in targets + values(context.snapshot, "gfx"))
    in_wheels = {arch for build in context.matrix.torch_builds() for arch in build.archs}
    if nearest := next((other for other in others if other in in_wheels), None):
        yield Fix("use the code for the nearest target", (SetVariable(OVERRIDE, override_for(nearest)),))
    if target := next((target for target in targets if target in in_wheels), None):
        summary = f"install a build of torch that has code for {target}; this gives the pins"
        yield Fix(summary, (Manual(f"envdoctor recommend --target-gpu {target}"),))
    else:
        yield ADVICE["rocm-gfx-unsupported"]


_REMEDIES: dict[str, _Remedy] = {
    **dict.fromkeys(
        ("gpu-arch-unsupported", "torch-cpu-build", "torch-wrong-vendor", "torch-missing"), _suitable_torch
    ),
    **dict.fromkeys(("driver-too-old", "driver-ptx-too-new"), _newer_driver),
    **dict.fromkeys(("torch-companion-mismatch", "extension-abi"), _matching_package),
    **dict.fromkeys(("xla-version-mismatch", "tensorrt-version-mismatch"), _matching_package),
    **dict.fromkeys(("triton-missing", "triton-torch-mismatch"), _triton),
    **dict.fromkeys(("triton-build-tools", "host-compiler"), _build_tool),
    **dict.fromkeys(("toolkit-missing", "toolkit-mismatch"), _toolkit),
    "numpy-abi": _numpy,
    "package-mismatch": _newer,
    "framework-cuda-mismatch": _framework,
    "requirement-unmet": _requirement,
    "library-missing": _library,
    "install-damaged": _damage,
    "triton-ptx-version": _ptx_version,
    "triton-ptxas-arch": _ptxas_arch,
    "rocm-gfx-unsupported": _gfx,
}
