"""What Triton needs to build its launcher, the small C module through which it runs kernels."""

import os
import re

from envdoctor.sdk.facts import LauncherTools, LibcudaLink
from envdoctor.sdk.probing import Examination, Host
from envdoctor_checks.triton.probe.architectures import triton_platform, visible_gpus

_BUILD_FILES = ("runtime/build.py", "common/build.py", "compiler.py")
_LINKER_FOLDERS = (
    *(f"{root}/{machine}-linux-gnu" for root in ("/usr/lib", "/lib") for machine in ("x86_64", "aarch64")),
    *("/usr/lib64", "/lib64", "/usr/lib", "/lib", "/usr/local/lib64", "/usr/local/lib"),
)
# Where WSL, Kubernetes device plugins and NixOS put the driver.
_DRIVER_FOLDERS = ("/usr/lib/wsl/lib", "/usr/local/nvidia/lib64", "/run/opengl-driver/lib")


def find_launcher_tools(examination: Examination, folder: str) -> LauncherTools:
    host = examination.host
    texts = (host.read_text(os.path.join(folder, *name.split("/"))) for name in _BUILD_FILES)
    build = next((text for text in texts if text), "")
    imports_setuptools = re.search(r"^(import|from) setuptools\b", build, re.MULTILINE) is not None
    # A target's driver is put there by its container runtime.
    has_driver = not examination.target and triton_platform(examination) == "cuda" and visible_gpus(examination)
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
