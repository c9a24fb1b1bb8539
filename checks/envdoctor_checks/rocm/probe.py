"""AMD GPUs and ROCm, from the KFD topology (read as libhsakmt reads it), device nodes and torch's files."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from envdoctor.sdk.facts import DeviceFile, Gpu, Torch, known
from envdoctor.sdk.probing import (
    Examination,
    Host,
    device_file,
    installed_packages,
    nvidia_here,
    probe_pci,
    probe_system,
    probe_torch,
)
from envdoctor_checks.rocm import PCI_VENDOR, TOPOLOGY
from envdoctor_checks.rocm.facts import HIP_FILTERS, OVERRIDE, RUNTIME_FILTER, Rocm, rocm_release, target_name

_PROPERTY = re.compile(r"^(\w+) (\d{1,20})$", re.MULTILINE | re.ASCII)
_PAGE = 4096
# Not `Kernels.so-000-gfx1010.hsaco`, which may be there for a target that has no library.
_BLAS_FILE = re.compile(r"(?:TensileLibrary\w*_)?(gfx[0-9a-f]{3,4})\b")
_DEVICE_PACKAGE = re.compile(
    r"""^Requires-Dist: (amd-torch-device-[a-z0-9-]{1,20})\b.{0,100}extra == ["'](?:device-)?(gfx[0-9a-f]{3,4})["']""",
    re.MULTILINE,
)
_LOADS_ROCDXG_FROM = (7, 1)


class _Node(NamedTuple):
    gpu: Gpu
    render: DeviceFile
    uuid: str | None
    # How many nodes that are no GPU precede it.
    processors_before: int


def _read_topology(host: Host, folder: str) -> tuple[list[_Node], int]:
    """The GPUs, and how many nodes could not be read."""
    nodes, withheld, processors = [], 0, 0
    for name in sorted(filter(str.isdecimal, host.list_dir(folder)), key=int):
        properties = _properties(host, os.path.join(folder, name))
        if not properties:
            withheld += 1
        elif properties.get("simd_count"):
            nodes.append(_gpu_node(host, properties, os.path.join(folder, name), processors))
        else:
            processors += 1
    return nodes, withheld


def _properties(host: Host, folder: str) -> dict[str, int]:
    text = host.read_text(os.path.join(folder, "properties"), _PAGE) or ""
    return {name: int(value) for name, value in _PROPERTY.findall(text)}


def _gpu_node(host: Host, properties: dict[str, int], folder: str, processors_before: int) -> _Node:
    render, unique = f"renderD{properties.get('drm_render_minor', 0)}", properties.get("unique_id")
    # Older kernels do not give it.
    version = properties.get("gfx_target_version")
    arch = target_name(version // 10000 % 100, version // 100 % 100, version % 100) if version else None
    product = host.read_text(host.system_path(f"/sys/class/drm/{render}/device/product_name"), 100) or ""
    memory = _properties(host, os.path.join(folder, "mem_banks", "0")).get("size_in_bytes")
    name = " ".join(product.split())
    gpu = Gpu(name if name and name.isascii() and name.isprintable() else "AMD GPU", "amd", arch, memory=memory)
    uuid = f"GPU-{unique:016x}" if unique else None
    return _Node(gpu, device_file(host, f"/dev/dri/{render}"), uuid, processors_before)


def describe(examination: Examination) -> Rocm:
    host, torch = examination.host, known(examination.result(probe_torch))
    torch = torch if torch and torch.backend == "rocm" else None
    on_bus = [device for device in known(examination.result(probe_pci)) or () if device.vendor == PCI_VENDOR]
    rocm = _devices(host)
    if not rocm.gpus:
        # The bus does not tell a card from a processor's graphics, so only a ROCm torch makes a display device count.
        wanted = [device for device in on_bus if torch or not device.is_display]
        gpus = tuple(Gpu(f"AMD GPU {device.vendor:04x}:{device.device:04x}", "amd") for device in wanted)
        rocm = replace(rocm, gpus=gpus, gpus_source="pci" if gpus else None)
    rocm = replace(rocm, gpus=_meant_for_use(examination, rocm, torch))
    return _with_libraries(examination, rocm, torch) if torch else rocm


def _devices(host: Host) -> Rocm:
    topology = next(filter(host.is_dir, map(host.system_path, TOPOLOGY)), None)
    found, withheld = _read_topology(host, topology) if topology else ([], 0)
    # The runtime passes over a GPU whose render node it cannot open, and numbers the rest.
    nodes = [node for node in found if node.render.state == "usable"] or found
    visible, hidden_by = visible_indexes([node.uuid for node in nodes], host.environ)
    order = [*visible, *(index for index in range(len(nodes)) if index not in visible)]
    return Rocm(
        gpus=tuple(replace(nodes[index].gpu, index=index, visible=index in visible) for index in order),
        gpus_source="kfd" if nodes else None,
        node_ids=tuple(node.processors_before + index for index, node in enumerate(nodes)),
        kfd=device_file(host, "/dev/kfd"),
        render_nodes=tuple(dict.fromkeys(node.render for node in found)),
        withheld=withheld,
        hidden_by=hidden_by,
    )


def _meant_for_use(examination: Examination, rocm: Rocm, torch: Torch | None) -> tuple[Gpu, ...]:
    if torch is None:
        system = known(examination.result(probe_system))
        left_outside = system and system.container and rocm.kfd.state == "missing"
        return () if left_outside else tuple(gpu for gpu in rocm.gpus if not gpu.is_incidental)
    archs = known(torch.archs) or ()
    if OVERRIDE in examination.host.environ or any(not gpu.is_incidental or gpu.arch in archs for gpu in rocm.gpus):
        return rocm.gpus
    # Beside an NVIDIA card, graphics that this torch has no code for are no reason to have chosen it.
    return () if rocm.gpus and not examination.target and nvidia_here(examination).gpus else rocm.gpus


def visible_indexes(uuids: Sequence[str | None], environ: Mapping[str, str]) -> tuple[list[int], str | None]:
    """The indexes that are left, and the variable that leaves none, if one does."""
    left = list(range(len(uuids)))
    for name in (RUNTIME_FILTER, next((name for name in HIP_FILTERS if name in environ), "")):
        if left and name in environ:
            left = [left[place] for place in _chosen(environ[name], [uuids[index] for index in left])]
            if not left:
                return [], name
    return left, None


def _chosen(value: str, uuids: Sequence[str | None]) -> list[int]:
    """The list ends at its first entry that names no GPU, or one that it has named already."""
    chosen: list[int] = []
    for entry in map(str.strip, value.lower().split(",")):
        if re.fullmatch(r"[0-9]{1,9}", entry):
            matches = [int(entry)] if int(entry) < len(uuids) else []
        else:
            matches = [at for at, uuid in enumerate(uuids) if uuid and entry[4:] and uuid.lower().startswith(entry)]
        if len(matches) != 1 or matches[0] in chosen:
            break
        chosen += matches
    return chosen


def _with_libraries(examination: Examination, rocm: Rocm, torch: Torch) -> Rocm:
    host, folder = examination.host, torch.folder or ""
    root = host.environ.get("ROCM_PATH") or host.environ.get("ROCM_HOME") or host.system_path("/opt/rocm")
    release = re.match(r"\d+\.\d+(\.\d+)?", host.read_text(os.path.join(root, ".info", "version"), 40) or "")
    under_wsl = rocm.kfd.state == "missing" and host.exists(host.system_path("/dev/dxg"))
    rocdxg = (host.list_dir(each, "librocdxg.so*") for each in (f"{root}/lib", host.system_path("/usr/lib")))
    uses_rocdxg = under_wsl and rocm_release(torch) >= _LOADS_ROCDXG_FROM and any(rocdxg)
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
    torch = installed_packages(examination).get("torch")
    metadata = examination.host.read_text(os.path.join(torch.metadata, "METADATA")) if torch and torch.metadata else ""
    by_target: dict[str, tuple[str, ...]] = {}
    for name, target in dict.fromkeys(_DEVICE_PACKAGE.findall((metadata or "").replace("_", "-"))):
        by_target[target] = (*by_target.get(target, ()), name)
    return by_target


def _wsl_runtimes(host: Host, torch_folder: str, root: str) -> dict[str, str]:
    paths = {
        "wheel": os.path.join(torch_folder, "lib", "libhsa-runtime64.so"),
        "system": os.path.join(root, "lib", "libhsa-runtime64.so.1"),
    }
    wheel, system = map(host.stat, paths.values())
    # Equal sizes mean that the system's has been copied in already.
    differ = wheel and system and wheel.st_size != system.st_size
    return paths if differ else {}
