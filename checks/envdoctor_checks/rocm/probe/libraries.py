"""The ROCm that a build of torch uses: inside its wheel, in pip packages, or the system's."""

import os
import re
from dataclasses import replace

from envdoctor.sdk.facts import Torch, known
from envdoctor.sdk.probing import Examination, Host, probe_packages
from envdoctor_checks.rocm.facts import Rocm, rocm_release

# Not `Kernels.so-000-gfx1010.hsaco`, which may be there for a target that has no library.
_BLAS_FILE = re.compile(r"(?:TensileLibrary\w*_)?(gfx[0-9a-f]{3,4})\b")
_DEVICE_PACKAGE = re.compile(
    r"""^Requires-Dist: (amd-torch-device-[a-z0-9-]{1,20})\b.{0,100}extra == ["'](?:device-)?(gfx[0-9a-f]{3,4})["']""",
    re.MULTILINE,
)
_LOADS_ROCDXG_FROM = (7, 1)


def with_libraries(examination: Examination, rocm: Rocm, torch: Torch) -> Rocm:
    host, folder = examination.host, torch.folder or ""
    root = host.environ.get("ROCM_PATH") or host.environ.get("ROCM_HOME") or host.system_path("/opt/rocm")
    release = re.match(r"\d+\.\d+(\.\d+)?", host.read_text(os.path.join(root, ".info", "version"), 40) or "")
    under_wsl = rocm.kfd.state == "missing" and host.exists(host.system_path("/dev/dxg"))
    uses_rocdxg = under_wsl and rocm_release(torch) >= _LOADS_ROCDXG_FROM and _has_rocdxg(host, root)
    return replace(
        rocm,
        blas_targets=_blas_targets(host, folder),
        device_packages=_device_packages(examination),
        system_release=release[0] if release else None,
        wsl_runtimes=_wsl_runtimes(host, folder, root) if under_wsl and not uses_rocdxg else {},
        uses_rocdxg=uses_rocdxg,
    )


def _blas_targets(host: Host, torch_folder: str) -> tuple[str, ...]:
    site = os.path.dirname(torch_folder)
    families = [os.path.join(site, name) for name in host.list_dir(site, "_rocm_sdk_libraries_gfx*")]
    bundled = host.is_dir(os.path.join(torch_folder, "lib", "rocblas"))
    folders = [os.path.join(owner, "lib", "rocblas", "library") for owner in ([torch_folder] if bundled else families)]
    if chosen := host.environ.get("ROCBLAS_TENSILE_LIBPATH"):
        folders = [chosen]
    names = (name for folder in folders for name in host.list_dir(folder))
    return tuple(sorted({found[1] for found in map(_BLAS_FILE.match, names) if found}))


def _device_packages(examination: Examination) -> dict[str, tuple[str, ...]]:
    packages = known(examination.result(probe_packages))
    torch = packages.get("torch") if packages else None
    metadata = examination.host.read_text(os.path.join(torch.metadata, "METADATA")) if torch and torch.metadata else ""
    by_target: dict[str, tuple[str, ...]] = {}
    for name, target in dict.fromkeys(_DEVICE_PACKAGE.findall((metadata or "").replace("_", "-"))):
        by_target[target] = (*by_target.get(target, ()), name)
    return by_target


def _has_rocdxg(host: Host, root: str) -> bool:
    folders = (os.path.join(root, "lib"), host.system_path("/usr/lib"))
    return any(host.list_dir(folder, "librocdxg.so*") for folder in folders)


def _wsl_runtimes(host: Host, torch_folder: str, root: str) -> dict[str, str]:
    paths = {
        "wheel": os.path.join(torch_folder, "lib", "libhsa-runtime64.so"),
        "system": os.path.join(root, "lib", "libhsa-runtime64.so.1"),
    }
    wheel, system = map(host.stat, paths.values())
    # Equal sizes mean that the system's has been copied in already.
    differ = wheel and system and wheel.st_size != system.st_size
    return paths if differ else {}
