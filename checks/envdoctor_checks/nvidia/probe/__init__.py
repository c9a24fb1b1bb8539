"""The NVIDIA driver and its GPUs, from the best source that answers: NVML, nvidia-smi, procfs, the PCI bus."""

import os
import re
from dataclasses import replace

from envdoctor.sdk.facts import (
    NOT_PROBED,
    NVML_VERSION_MISMATCH,
    PCI_VENDOR,
    DeviceNode,
    Gpu,
    KernelModule,
    Libcuda,
    Nvidia,
    NvidiaSource,
    PciDevice,
    Unknown,
    known,
)
from envdoctor.sdk.probing import (
    DISPLAY_CLASS,
    OTHER_BRIDGE_CLASS,
    Examination,
    Hindrances,
    Host,
    existing_nodes,
    probe,
    probe_pci,
)
from envdoctor.sdk.tables import Matrix
from envdoctor_checks.nvidia import PACK
from envdoctor_checks.nvidia.probe.listing import (
    DRIVER_VERSION,
    UNNAMED,
    Device,
    Listing,
    ask_driver,
    cuda_version,
    library_version,
    with_visibility,
)

_NODE = re.compile(r"/dev/nvidia(ctl|-uvm|\d+)")
# From rbonghi/jetson_stats, jtop/core/jetson_variables.py.
_TEGRA_CHIPS = {
    "tegra210": ("Jetson Nano or TX1", "sm_53"),
    "tegra186": ("Jetson TX2", "sm_62"),
    "tegra194": ("Jetson Xavier", "sm_72"),
    "tegra234": ("Jetson Orin", "sm_87"),
    "tegra264": ("Jetson Thor", "sm_110"),
}
_STUB_LIBRARY = 34


def describe(examination: Examination) -> Nvidia:
    host = examination.host
    examination.start(probe_libcuda)
    answer = ask_driver(host)
    pci = [device for device in known(examination.result(probe_pci)) or () if device.vendor == PCI_VENDOR]
    module, module_source = _read_module(host)
    listing = answer if answer.devices else _without_driver(host, pci, examination.matrix)
    devices = [_with_arch(device, examination.matrix) for device in listing.devices]
    nvswitches = sum(device.device_class >> 8 == OTHER_BRIDGE_CLASS for device in pci)
    files = [file for file in existing_nodes(host, "/dev", "nvidia*") if _NODE.fullmatch(file.path)] if module else []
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
        module_on_disk=_module_on_disk(host) if answer.error == NVML_VERSION_MISMATCH else None,
        libcuda=examination.result(probe_libcuda),
        compat=_find_compat(examination),
        nvswitches=nvswitches,
        fabric_manager=_fabric_manager_runs(host) if nvswitches else None,
    )


def _without_driver(host: Host, pci: list[PciDevice], matrix: Matrix) -> Listing:
    for reading in (_read_device_tree(host), _read_procfs(host)):
        if reading.devices:
            return reading
    archs = (matrix.arch_of_pci_device(each.device) for each in pci if each.device_class >> 16 == DISPLAY_CLASS)
    return Listing("pci", devices=tuple(Device(Gpu(UNNAMED, arch=arch, index=at)) for at, arch in enumerate(archs)))


def _with_arch(device: Device, matrix: Matrix) -> Device:
    archs = set() if device.gpu.arch else {model.arch for model in matrix.find_gpus(device.gpu.name)}
    return replace(device, gpu=replace(device.gpu, arch=archs.pop())) if len(archs) == 1 else device


def _read_module(host: Host) -> tuple[KernelModule, NvidiaSource] | tuple[None, None]:
    banner = (host.read_text(host.system_path("/proc/driver/nvidia/version"), 4096) or "").partition("\n")[0]
    if version := next(filter(DRIVER_VERSION.fullmatch, banner.split()), None):
        return KernelModule(version, "Open Kernel Module" in banner), "procfs"
    version = (host.read_text(host.system_path("/sys/module/nvidia/version"), 64) or "").strip()
    return (KernelModule(version), "sysfs") if DRIVER_VERSION.fullmatch(version) else (None, None)


def _read_procfs(host: Host) -> Listing:
    folder = host.system_path("/proc/driver/nvidia/gpus")
    devices = []
    for index, address in enumerate(host.list_dir(folder)):
        model = re.search(r"Model:[ \t]*(\S.{0,95})", host.read_text(f"{folder}/{address}/information", 4096) or "")
        name = model[1].strip() if model else "Unknown"
        devices.append(Device(Gpu(UNNAMED if name == "Unknown" else name, index=index)))
    return Listing("procfs", devices=tuple(devices))


def _read_device_tree(host: Host) -> Listing:
    """Jetsons before JetPack 6 have no NVML, and none has its GPU on the PCI bus."""
    compatible = host.read_text(host.system_path("/proc/device-tree/compatible"), 4096) or ""
    chips = (chip for name, chip in _TEGRA_CHIPS.items() if f"nvidia,{name}" in compatible)
    return Listing("device-tree", devices=tuple(Device(Gpu(name, arch=arch, index=0)) for name, arch in chips))


def _module_on_disk(host: Host) -> str | None:
    version = host.ask([host.system_path("/sbin/modinfo"), "-F", "version", "nvidia"]).stdout.strip()
    return version if DRIVER_VERSION.fullmatch(version) else None


def _fabric_manager_runs(host: Host) -> bool | None:
    folder = host.system_path("/proc")
    names = {(host.read_text(f"{folder}/{pid}/comm", 64) or "").strip() for pid in host.list_dir(folder, "[0-9]*")}
    # The kernel cuts names to 15 characters.
    if "nv-fabricmanager"[:15] in names:
        return True
    # Kernel threads are hidden wherever the host's daemons are: in containers, and under hidepid.
    return False if "kthreadd" in names else None


@probe("libcuda")
def probe_libcuda(examination: Examination) -> Libcuda | Unknown | None:
    """Asked of the examined interpreter, whose own search path counts."""
    host = examination.host
    if examination.target:
        # This machine's driver does not count for a target, and neither does its silence.
        host = replace(host, hindrances=Hindrances())
    answer = host.ask_payload("libcuda", examination.executable, PACK.path("payloads", "libcuda.py"), None, ("-S",))
    if answer.last is None:
        return Unknown(f"the child that loads libcuda {answer.process.failure or 'gave no answer'}")
    if (path := answer.last["path"]) is None:
        return None
    real, status = host.real_path(path), answer.last.get("status")
    if status == _STUB_LIBRARY or (status != 0 and os.path.basename(os.path.dirname(real)) == "stubs"):
        return Libcuda(path, "stub")
    is_compat = not {"compat", "cuda-compat"}.isdisjoint(real.split(os.sep)[-3:-1])
    cuda = cuda_version(answer.last["cuda"]) if status == 0 else None
    return Libcuda(path, "compat" if is_compat else "driver", library_version(real), cuda)


def _find_compat(examination: Examination) -> Libcuda | None:
    """cuda-compat where NVIDIA's packages, NGC images and conda-forge put it."""
    host, prefix = examination.host, examination.python.prefix
    usual = host.system_path("/usr/local/cuda/compat")
    for folder in (usual, f"{usual}/lib.real", *([f"{prefix}/cuda-compat"] if prefix else [])):
        for name in reversed(host.list_dir(folder, "libcuda.so.*")):
            if version := library_version(name):
                return Libcuda(f"{folder}/{name}", "compat", version)
    return None
