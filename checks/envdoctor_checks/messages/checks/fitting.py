"""The usual advice is for torch on Linux with an NVIDIA GPU. Elsewhere it is replaced, or left out."""

import re

from envdoctor.sdk.checking import Fix, Manual
from envdoctor.sdk.facts import Snapshot, known
from envdoctor_checks.messages.checks.linking import is_cuda_library, uses_torch
from envdoctor_checks.messages.checks.reading import Reading, backend, vendors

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
_VARIABLES_OF_LINUX = ("LD_LIBRARY_PATH", "LD_PRELOAD", "GLIBC_TUNABLES")


def fitted(snapshot: Snapshot, reading: Reading, fixes: tuple[Fix, ...]) -> tuple[Fix, ...]:
    id, system = reading.causes[0], known(snapshot.system)
    if system and system.jetson and (id in _BY_JETPACK or is_cuda_library(reading.library or "")):
        return (JETPACK, _JETSON_CONTAINER) if id != "torch-companion-mismatch" else (JETPACK,)
    if system and system.jetson and id == "gpu-not-exposed":
        return _JETSON_CONTAINER, JETPACK
    is_amd = backend(snapshot) == "rocm" or vendors(snapshot) == {"amd"} or _OF_AMD.search(reading.symptom.text)
    if is_amd and id in _ON_AMD and "nvidia" not in vendors(snapshot):
        fixes = _without(fixes, r"NVIDIA|nvidia|CUDA|cuda|ptxas", _ON_AMD[id])
    if system and system.os == "windows" and id in _ON_WINDOWS:
        linux = "|".join((r"\.so\b", "sudo", "kernel", "[Cc]ontainer", *_VARIABLES_OF_LINUX))
        fixes = _without(fixes, linux, _ON_WINDOWS[id])
    if reading.package and not uses_torch(reading) and id in _WITHOUT_TORCH:
        fixes = _without(fixes, r"\btorch\b", _WITHOUT_TORCH[id].format(package=reading.package))
    return fixes


def _without(fixes: tuple[Fix, ...], foreign: str, instead: str) -> tuple[Fix, ...]:
    def words(fix: Fix) -> str:
        steps = (step.command if isinstance(step, Manual) else getattr(step, "name", "") for step in fix.steps)
        return " ".join((fix.summary, *steps))

    return tuple(fix for fix in fixes if not re.search(foreign, words(fix))) or (Fix(instead),)
