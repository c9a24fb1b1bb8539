"""The architectures for which Triton is judged."""

from envdoctor.sdk.facts import OLDEST_CAPABILITY, TRITON_DISTRIBUTIONS, Gpu, known, without_spare_integrated
from envdoctor.sdk.probing import Examination, facts_probe, probe_nvidia, probe_packages, probe_torch
from envdoctor.sdk.versions import BACKENDS, sm_number

# With no GPU to judge for: one that every Triton and every ptxas of its kind supports.
_REPRESENTATIVES = {"cuda": ("sm_80",), "rocm": ("gfx942",)}


def judged_architectures(examination: Examination) -> tuple[str, ...]:
    """Those of the target, or else of the visible GPUs, or else a representative. Not those that torch refuses."""
    platform = triton_platform(examination)
    gpus = examination.target.gpus if examination.target else visible_gpus(examination)
    if platform == "rocm" and not examination.target:
        rocm = known(examination.result(facts_probe("rocm")))
        gpus = without_spare_integrated(gpu for gpu in (rocm.gpus if rocm else ()) if gpu.visible)
    archs = dict.fromkeys(gpu.arch for gpu in gpus if gpu.arch)
    if not archs:
        return _REPRESENTATIVES.get(platform, ())
    return tuple(arch for arch in archs if _compiles_for(platform, arch))


def visible_gpus(examination: Examination) -> tuple[Gpu, ...]:
    nvidia = known(examination.result(probe_nvidia))
    return tuple(gpu for gpu in nvidia.gpus if gpu.visible) if nvidia else ()


def triton_distributions(examination: Examination) -> dict[str, str]:
    """The versions of the installed distributions that provide `triton`."""
    packages = known(examination.result(probe_packages))
    found = (packages.get(name) for name in TRITON_DISTRIBUTIONS) if packages else ()
    return {distribution.name: distribution.version for distribution in found if distribution}


def triton_platform(examination: Examination) -> str:
    """The backend that counts: most builds of Triton carry backends that this environment will never use."""
    torch = known(examination.result(probe_torch))
    backend = known(torch.backend) if torch else None
    if backend and backend != "cpu":
        return backend
    suffixes = (name.rpartition("-")[2] for name in triton_distributions(examination))
    return next((suffix for suffix in suffixes if suffix in BACKENDS), "cuda")


def _compiles_for(platform: str, arch: str) -> bool:
    if arch.startswith("gfx"):
        return platform in ("cuda", "rocm")
    return platform == "cuda" and (sm_number(arch) or 0) >= OLDEST_CAPABILITY
