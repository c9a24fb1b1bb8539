"""The NVIDIA driver and its GPUs, from the best source that answers: NVML, nvidia-smi, procfs, the PCI bus."""

from dataclasses import replace

from envdoctor.sdk.facts import (
    NOT_PROBED,
    NVML_LIBRARY_NOT_FOUND,
    NVML_VERSION_MISMATCH,
    DeviceNode,
    Gpu,
    Nvidia,
    PciDevice,
    known,
)
from envdoctor.sdk.probing import Examination, Hindrances, Host, probe_pci
from envdoctor.sdk.probing import probe as probe
from envdoctor.sdk.tables import Matrix
from envdoctor_checks.nvidia.probe import kernel
from envdoctor_checks.nvidia.probe.libcuda import find_compat, probe_libcuda
from envdoctor_checks.nvidia.probe.listing import UNNAMED, Device, Listing, with_visibility
from envdoctor_checks.nvidia.probe.nvml import read_nvml, read_smi


def describe(examination: Examination) -> Nvidia:
    host = examination.host
    examination.start(probe_libcuda)
    answer = _ask_driver(host)
    pci = known(examination.result(probe_pci)) or ()
    module, module_source = kernel.read_module(host)
    listing = answer if answer.devices else _without_driver(host, pci, examination.matrix)
    devices = [_with_arch(device, examination.matrix) for device in listing.devices]
    nvswitches = kernel.count_nvswitches(pci)
    files = kernel.read_nodes(host) if module else []
    nodes = tuple(DeviceNode(file.path.removeprefix("/dev/"), not file.is_closed) for file in files)
    return Nvidia(
        driver=answer.driver or (module.version if module else None),
        gpus=with_visibility(devices, host.environ),
        hung=answer.timed_out,
        failure=answer.failure,
        timed_out=answer.timed_out,
        driver_source=answer.source if answer.driver else module_source,
        gpus_source=listing.source if devices else None,
        cuda=answer.cuda,
        nvml_error=answer.error,
        nvml_version=answer.library_version,
        states=tuple(device.state for device in devices if device.state),
        module=module,
        nodes=nodes if module else NOT_PROBED,
        refusals=tuple(file for file in files if file.is_closed),
        module_on_disk=kernel.module_on_disk(host) if answer.error == NVML_VERSION_MISMATCH else None,
        libcuda=examination.result(probe_libcuda),
        compat=find_compat(examination),
        nvswitches=nvswitches,
        fabric_manager=kernel.fabric_manager_runs(host) if nvswitches else None,
    )


def _ask_driver(host: Host) -> Listing:
    # Its silence is a fact of its own, which does not count for a target.
    host = replace(host, hindrances=Hindrances())
    nvml = read_nvml(host)
    # nvidia-smi is a client of NVML, and would only repeat its answer or its hang.
    if nvml.driver or nvml.devices or nvml.timed_out or nvml.error not in (None, NVML_LIBRARY_NOT_FOUND):
        return nvml
    smi = read_smi(host)
    return smi if smi.driver or smi.failure or smi.error not in (None, NVML_LIBRARY_NOT_FOUND) else nvml


def _without_driver(host: Host, pci: tuple[PciDevice, ...], matrix: Matrix) -> Listing:
    for reading in (kernel.read_device_tree(host), kernel.read_procfs(host)):
        if reading.devices:
            return reading
    on_bus = [
        Gpu(UNNAMED, arch=matrix.arch_of_pci_device(device.device), index=index)
        for index, device in enumerate(kernel.gpus_on_bus(pci))
    ]
    return Listing("pci", devices=tuple(map(Device, on_bus)))


def _with_arch(device: Device, matrix: Matrix) -> Device:
    archs = set() if device.gpu.arch else {model.arch for model in matrix.find_gpus(device.gpu.name)}
    return replace(device, gpu=replace(device.gpu, arch=archs.pop())) if len(archs) == 1 else device
