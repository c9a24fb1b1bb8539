"""What the installed files say about Triton, for each architecture that counts. It is never imported for this."""

import os
import re
from dataclasses import replace

from envdoctor.sdk.facts import (
    OLDEST_CAPABILITY,
    TRITON_DISTRIBUTIONS,
    Gpu,
    Triton,
    Unknown,
    capability_of,
    known,
    without_spare_integrated,
)
from envdoctor.sdk.probing import Examination, Probe, facts_probe, probe_nvidia, probe_packages, probe_torch
from envdoctor.sdk.probing import probe as probe
from envdoctor.sdk.versions import BACKENDS
from envdoctor_checks.triton.probe.launcher import find_launcher_tools
from envdoctor_checks.triton.probe.routes import find_routes, ptxas_after_activation
from envdoctor_checks.triton.probe.source import read_backend

probe_triton: Probe[Triton | None] = facts_probe("triton")
# With no GPU to judge for: one that every Triton and every ptxas of its kind supports.
_REPRESENTATIVES = {"cuda": ("sm_80",), "rocm": ("gfx942",)}


def describe(examination: Examination) -> Triton | None:
    distributions = triton_distributions(examination)
    versions = list(distributions.values())
    folder = examination.python.modules.get("triton")
    declared = declared_version(examination)
    if folder is None or declared is None:
        unreadable = Unknown("`import triton` does not lead to Triton's files")
        return Triton(versions[0], None, tuple(distributions), None, unreadable, unreadable) if versions else None
    version = versions[0] if len(versions) == 1 else declared
    triton = Triton(version, folder, tuple(distributions), routes=(), tools=find_launcher_tools(examination, folder))
    capabilities = [number for arch in judged_architectures(examination) if (number := capability_of(arch))]
    if not capabilities:
        return triton
    backend = read_backend(examination.host, folder)
    if backend is None:
        return replace(triton, routes=Unknown("this Triton has no NVIDIA backend of a familiar layout"))
    mapping, routes = find_routes(examination, folder, backend, capabilities)
    return replace(triton, mapping=mapping, routes=routes)


def as_if_activated(examination: Examination) -> dict[str, str]:
    """The variables that give a test kernel the ptxas that was judged, where that is not on PATH yet."""
    triton = known(examination.result(probe_triton)) if ptxas_after_activation(examination) else None
    routes = (known(triton.routes) if triton else None) or ()
    return {route.variable: route.used.path for route in routes if route.used and route.used.origin == "activation"}


def declared_version(examination: Examination) -> str | None:
    """`triton.__version__`. None where the module is absent, or is only a folder or a script of that name."""
    folder = examination.python.modules.get("triton")
    text = examination.host.read_text(os.path.join(folder, "__init__.py")) if folder else None
    found = re.search(r"""^__version__ *= *['"]([^'"\n]{1,80})""", text or "", re.MULTILINE)
    return found[1] if found else None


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
    return platform == "cuda" and (capability_of(arch) or 0) >= OLDEST_CAPABILITY
