"""The NVIDIA driver and its GPUs, from the best source that answers: NVML, nvidia-smi, procfs, the PCI bus."""

import os
import re
from dataclasses import replace

from envdoctor.sdk.facts import DeviceNode, Gpu, KernelModule, Libcuda, Nvidia, Nvml, Unknown, gpus_on_bus, known
from envdoctor.sdk.probing import OTHER_BRIDGE_CLASS, Examination, Hindrances, Host, existing_nodes, probe, probe_pci
from envdoctor_checks.nvidia import PACK
from envdoctor_checks.nvidia.probe import listing
from envdoctor_checks.nvidia.probe.listing import DRIVER_VERSION, UNNAMED, Device, cuda_version, library_version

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
    nvidia, devices = listing.ask_driver(host)
    if not devices:
        nvidia, devices = _without_driver(examination, nvidia)
    devices = [_with_arch(device, examination) for device in devices]
    # The PCI probe lists no other bridges than NVSwitches.
    pci = known(examination.result(probe_pci)) or ()
    nvswitches = sum(device.device_class >> 8 == OTHER_BRIDGE_CLASS for device in pci)
    return replace(
        _with_module(nvidia, host),
        gpus=listing.with_visibility(devices, host.environ),
        hung=nvidia.timed_out,
        module_on_disk=_module_on_disk(host) if nvidia.nvml_error == Nvml.VERSION_MISMATCH else None,
        libcuda=examination.result(probe_libcuda),
        compat=_find_compat(examination),
        nvswitches=nvswitches,
        fabric_manager=_fabric_manager_runs(host) if nvswitches else None,
    )


def _without_driver(examination: Examination, nvidia: Nvidia) -> tuple[Nvidia, list[Device]]:
    if gpus := _in_device_tree(examination.host):
        nvidia = replace(nvidia, gpus_source="device-tree")
    elif gpus := _in_procfs(examination.host):
        nvidia = replace(nvidia, gpus_source="procfs")
    elif on_bus := gpus_on_bus(examination.result(probe_pci)):
        gpus = [Gpu(UNNAMED, arch=examination.matrix.arch_of_pci_device(each.device)) for each in on_bus]
        nvidia = replace(nvidia, gpus_source="pci")
    return nvidia, [Device(replace(gpu, index=index)) for index, gpu in enumerate(gpus)]


def _in_device_tree(host: Host) -> list[Gpu]:
    """Jetsons before JetPack 6 have no NVML, and none has its GPU on the PCI bus."""
    compatible = host.read_text(host.system_path("/proc/device-tree/compatible"), 4096) or ""
    return [Gpu(name, arch=arch) for chip, (name, arch) in _TEGRA_CHIPS.items() if f"nvidia,{chip}" in compatible]


def _in_procfs(host: Host) -> list[Gpu]:
    folder = host.system_path("/proc/driver/nvidia/gpus")
    texts = (host.read_text(f"{folder}/{address}/information", 4096) or "" for address in host.list_dir(folder))
    models = (re.search(r"Model:[ \t]*(?!Unknown)(\S.{0,95})", text) for text in texts)
    return [Gpu(model[1].strip() if model else UNNAMED) for model in models]


def _with_arch(device: Device, examination: Examination) -> Device:
    archs = set() if device.gpu.arch else {model.arch for model in examination.matrix.find_gpus(device.gpu.name)}
    return replace(device, gpu=replace(device.gpu, arch=archs.pop())) if len(archs) == 1 else device


def _with_module(nvidia: Nvidia, host: Host) -> Nvidia:
    """With the kernel module and its device nodes, if it is loaded."""
    banner = (host.read_text(host.system_path("/proc/driver/nvidia/version"), 4096) or "").partition("\n")[0]
    in_procfs = next(filter(DRIVER_VERSION.fullmatch, banner.split()), None)
    version = in_procfs or (host.read_text(host.system_path("/sys/module/nvidia/version"), 64) or "").strip()
    if not DRIVER_VERSION.fullmatch(version):
        return nvidia
    files = [file for file in existing_nodes(host, "/dev", "nvidia*") if _NODE.fullmatch(file.path)]
    return replace(
        nvidia,
        driver=nvidia.driver or version,
        driver_source=nvidia.driver_source or ("procfs" if in_procfs else "sysfs"),
        module=KernelModule(version, "Open Kernel Module" in banner if in_procfs else None),
        nodes=tuple(DeviceNode(file.path.removeprefix("/dev/"), not file.is_closed) for file in files),
        refusals=tuple(file for file in files if file.is_closed),
    )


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
