"""AMD GPUs and ROCm, from sysfs, device nodes and torch's files. No tool of ROCm's is needed or run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from envdoctor.sdk.facts import Gpu, Torch, known
from envdoctor.sdk.facts import PciDevice as PciDevice
from envdoctor.sdk.probing import (
    DISPLAY_CLASS,
    Examination,
    device_file,
    probe_nvidia,
    probe_pci,
    probe_system,
    probe_torch,
)
from envdoctor_checks.rocm import PCI_VENDOR, TOPOLOGY
from envdoctor_checks.rocm.facts import HIP_FILTERS, OVERRIDE, RUNTIME_FILTER, Rocm
from envdoctor_checks.rocm.probe.libraries import with_libraries
from envdoctor_checks.rocm.probe.topology import read_topology


def describe(examination: Examination) -> Rocm:
    host, torch = examination.host, known(examination.result(probe_torch))
    torch = torch if torch and torch.backend == "rocm" else None
    on_bus = [device for device in known(examination.result(probe_pci)) or () if device.vendor == PCI_VENDOR]
    rocm = _devices(examination, next(filter(host.is_dir, map(host.system_path, TOPOLOGY)), None))
    if not rocm.gpus:
        # The bus does not tell a card from a processor's graphics, so only a ROCm torch makes a display device count.
        wanted = [device for device in on_bus if torch or device.device_class >> 16 != DISPLAY_CLASS]
        gpus = tuple(Gpu(f"AMD GPU {device.vendor:04x}:{device.device:04x}", "amd") for device in wanted)
        rocm = replace(rocm, gpus=gpus, gpus_source="pci" if gpus else None)
    rocm = replace(rocm, gpus=_meant_for_use(examination, rocm, torch))
    return with_libraries(examination, rocm, torch) if torch else rocm


def _devices(examination: Examination, topology: str | None) -> Rocm:
    host = examination.host
    found, withheld = read_topology(host, topology) if topology else ([], 0)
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
    nvidia = known(examination.result(probe_nvidia)) if rocm.gpus and not examination.target else None
    return () if nvidia and nvidia.gpus else rocm.gpus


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
            matches = [int(entry)] * (int(entry) < len(uuids))
        else:
            matches = [at for at, uuid in enumerate(uuids) if uuid and entry[4:] and uuid.lower().startswith(entry)]
        if len(matches) != 1 or matches[0] in chosen:
            break
        chosen += matches
    return chosen
