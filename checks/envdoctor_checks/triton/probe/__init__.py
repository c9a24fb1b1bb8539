"""What the installed files say about Triton, which is never imported for it."""

import os
import re
from dataclasses import replace

from envdoctor.sdk.facts import (
    OLDEST_CAPABILITY,
    TRITON_DISTRIBUTIONS,
    LauncherTools,
    LibcudaLink,
    PtxasRoute,
    Triton,
    Unknown,
    known,
    without_spare_integrated,
)
from envdoctor.sdk.probing import Examination, Host, facts_probe, installed_packages, nvidia_here, probe_torch
from envdoctor.sdk.versions import BACKENDS, sm_number
from envdoctor_checks.triton.probe.routes import find_routes, ptxas_after_activation
from envdoctor_checks.triton.probe.source import read_backend

# With no GPU to judge for: one that every Triton and every ptxas of its kind supports.
_REPRESENTATIVES = {"cuda": ("sm_80",), "rocm": ("gfx942",)}
_BUILD_FILES = ("runtime/build.py", "common/build.py", "compiler.py")
_LINKER_FOLDERS = (
    *(f"{root}/{machine}-linux-gnu" for root in ("/usr/lib", "/lib") for machine in ("x86_64", "aarch64")),
    *("/usr/lib64", "/lib64", "/usr/lib", "/lib", "/usr/local/lib64", "/usr/local/lib"),
)
# Where WSL, Kubernetes device plugins and NixOS put the driver.
_DRIVER_FOLDERS = ("/usr/lib/wsl/lib", "/usr/local/nvidia/lib64", "/run/opengl-driver/lib")


def describe(examination: Examination) -> Triton | None:
    distributions = triton_distributions(examination)
    versions = list(distributions.values())
    folder = examination.python.modules.get("triton")
    declared = declared_version(examination)
    if folder is None or declared is None:
        unreadable = Unknown("`import triton` does not lead to Triton's files")
        return Triton(versions[0], None, tuple(distributions), None, unreadable, unreadable) if versions else None
    version = versions[0] if len(versions) == 1 else declared
    triton = Triton(version, folder, tuple(distributions), routes=(), tools=_launcher_tools(examination, folder))
    capabilities = [number for arch in judged_architectures(examination) if (number := sm_number(arch))]
    if not capabilities:
        return triton
    backend = read_backend(examination.host, folder)
    if backend is None:
        return replace(triton, routes=Unknown("this Triton has no NVIDIA backend of a familiar layout"))
    mapping, routes = find_routes(examination, folder, backend, capabilities)
    return replace(triton, mapping=mapping, routes=routes)


def probed_routes(examination: Examination) -> tuple[PtxasRoute, ...]:
    triton = known(examination.result(facts_probe("triton")))
    return (known(triton.routes) if triton else None) or ()


def as_if_activated(examination: Examination) -> dict[str, str]:
    """The variables that give a test kernel the ptxas that was judged, where that is not on PATH yet."""
    routes = probed_routes(examination) if ptxas_after_activation(examination) else ()
    return {route.variable: route.used.path for route in routes if route.used and route.used.origin == "activation"}


def declared_version(examination: Examination) -> str | None:
    """`triton.__version__`. None where the module is absent, or is only a folder or a script of that name."""
    folder = examination.python.modules.get("triton")
    text = examination.host.read_text(os.path.join(folder, "__init__.py")) if folder else None
    found = re.search(r"""^__version__ *= *['"]([^'"\n]{1,80})""", text or "", re.MULTILINE)
    return found[1] if found else None


def judged_architectures(examination: Examination) -> tuple[str, ...]:
    """Those of the target, or else of the visible GPUs, or else a representative. Not those that torch refuses."""
    platform = _platform(examination)
    gpus = examination.target.gpus if examination.target else nvidia_here(examination).visible_gpus
    if platform == "rocm" and not examination.target:
        rocm = known(examination.result(facts_probe("rocm")))
        gpus = without_spare_integrated(gpu for gpu in (rocm.gpus if rocm else ()) if gpu.visible)
    archs = dict.fromkeys(gpu.arch for gpu in gpus if gpu.arch)
    if not archs:
        return _REPRESENTATIVES.get(platform, ())
    return tuple(arch for arch in archs if _compiles_for(platform, arch))


def triton_distributions(examination: Examination) -> dict[str, str]:
    """The versions of the installed distributions that provide `triton`."""
    found = map(installed_packages(examination).get, TRITON_DISTRIBUTIONS)
    return {distribution.name: distribution.version for distribution in found if distribution}


def _platform(examination: Examination) -> str:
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


def _launcher_tools(examination: Examination, folder: str) -> LauncherTools:
    """The launcher is the small C module through which Triton runs kernels."""
    host = examination.host
    texts = (host.read_text(os.path.join(folder, *name.split("/"))) for name in _BUILD_FILES)
    build = next((text for text in texts if text), "")
    imports_setuptools = re.search(r"^(import|from) setuptools\b", build, re.MULTILINE) is not None
    # A target's driver is put there by its container runtime.
    has_driver = not examination.target and _platform(examination) == "cuda" and nvidia_here(examination).visible_gpus
    return LauncherTools(
        lacks_setuptools=imports_setuptools and "setuptools" not in examination.python.modules,
        missing_compilers=_missing_compilers(host, build),
        libcuda=libcuda_link(host, folder, build) if has_driver and os.name == "posix" else None,
    )


def _missing_compilers(host: Host, build: str) -> tuple[str, ...]:
    if "CC" in host.environ:
        wanted = [host.environ["CC"]]
    elif "tcc" in build:
        # triton-windows brings a compiler.
        wanted = []
    else:
        wanted = sorted(set(re.findall(r"""which\(["']([\w.-]+)["']\)""", build)), reverse=True)
    return () if any(map(host.which, wanted)) else tuple(wanted)


def libcuda_link(host: Host, folder: str, build: str) -> LibcudaLink | None:
    """None also where there is no driver library at all, which is not Triton's fault."""

    def holding(name: str, folders: list[str]) -> list[str]:
        return [path for path in folders if path and host.exists(os.path.join(path, name))]

    standard = [host.system_path(path) for path in _LINKER_FOLDERS]
    searched = _searched_folders(host)
    if searched is None:
        return None
    driver = holding("libcuda.so.1", [*searched, *standard, *map(host.system_path, _DRIVER_FOLDERS)])
    if not driver:
        return None
    if not host.environ.get("TRITON_LIBCUDA_PATH") and not holding("libcuda.so.1", searched):
        return LibcudaLink(driver[0], "folder")
    backend = os.path.join(folder, "backends", "nvidia")
    by_link_name = '"-lcuda"' in build or re.search(
        r"""^libraries = \[['"]cuda['"]""", host.read_text(os.path.join(backend, "driver.py")) or "", re.MULTILINE
    )
    linked = [*searched, os.path.join(backend, "lib"), *host.environ.get("LIBRARY_PATH", "").split(":"), *standard]
    if holding("libcuda.so" if by_link_name else "libcuda.so.1", linked):
        return None
    return LibcudaLink(driver[0], "name" if by_link_name else "folder")


def _searched_folders(host: Host) -> list[str] | None:
    """As Triton's `libcuda_dirs` finds them; None if ldconfig is too slow to say."""
    if chosen := host.environ.get("TRITON_LIBCUDA_PATH"):
        return [chosen]
    cache = host.ask([host.system_path("/sbin/ldconfig"), "-p"])
    if cache.timed_out:
        return None
    cached = [os.path.dirname(line.split()[-1]) for line in cache.stdout.splitlines() if "libcuda.so.1" in line]
    folders = host.environ.get("LD_LIBRARY_PATH", "").split(":")
    return cached or [path for path in folders if path and host.exists(os.path.join(path, "libcuda.so.1"))]
