"""What Linux shows of the driver and its devices, without the driver's libraries."""

import re

from envdoctor.sdk.facts import PCI_VENDOR, DeviceFile, Gpu, KernelModule, NvidiaSource, PciDevice
from envdoctor.sdk.probing import DISPLAY_CLASS, OTHER_BRIDGE_CLASS, Host, existing_nodes
from envdoctor_checks.nvidia.probe.listing import DRIVER_VERSION, UNNAMED, Device, Listing

_NODE = re.compile(r"/dev/nvidia(ctl|-uvm|\d+)")
# From rbonghi/jetson_stats, jtop/core/jetson_variables.py.
_TEGRA_CHIPS = {
    "tegra210": ("Jetson Nano or TX1", "sm_53"),
    "tegra186": ("Jetson TX2", "sm_62"),
    "tegra194": ("Jetson Xavier", "sm_72"),
    "tegra234": ("Jetson Orin", "sm_87"),
    "tegra264": ("Jetson Thor", "sm_110"),
}


def read_module(host: Host) -> tuple[KernelModule, NvidiaSource] | tuple[None, None]:
    banner = (host.read_text(host.system_path("/proc/driver/nvidia/version"), 4096) or "").partition("\n")[0]
    if version := next(filter(DRIVER_VERSION.fullmatch, banner.split()), None):
        return KernelModule(version, "Open Kernel Module" in banner), "procfs"
    version = (host.read_text(host.system_path("/sys/module/nvidia/version"), 64) or "").strip()
    return (KernelModule(version), "sysfs") if DRIVER_VERSION.fullmatch(version) else (None, None)


def read_procfs(host: Host) -> Listing:
    folder = host.system_path("/proc/driver/nvidia/gpus")
    devices = []
    for index, address in enumerate(host.list_dir(folder)):
        model = re.search(r"Model:[ \t]*(\S.{0,95})", host.read_text(f"{folder}/{address}/information", 4096) or "")
        name = model[1].strip() if model else "Unknown"
        devices.append(Device(Gpu(UNNAMED if name == "Unknown" else name, index=index)))
    return Listing("procfs", devices=tuple(devices))


def read_device_tree(host: Host) -> Listing:
    """Jetsons before JetPack 6 have no NVML, and none has its GPU on the PCI bus."""
    compatible = host.read_text(host.system_path("/proc/device-tree/compatible"), 4096) or ""
    chips = (chip for name, chip in _TEGRA_CHIPS.items() if f"nvidia,{name}" in compatible)
    return Listing("device-tree", devices=tuple(Device(Gpu(name, arch=arch, index=0)) for name, arch in chips))


def gpus_on_bus(pci: tuple[PciDevice, ...]) -> list[PciDevice]:
    return [device for device in pci if device.vendor == PCI_VENDOR and device.device_class >> 16 == DISPLAY_CLASS]


def count_nvswitches(pci: tuple[PciDevice, ...]) -> int:
    return sum(device.vendor == PCI_VENDOR and device.device_class >> 8 == OTHER_BRIDGE_CLASS for device in pci)


def module_on_disk(host: Host) -> str | None:
    version = host.ask([host.system_path("/sbin/modinfo"), "-F", "version", "nvidia"]).stdout.strip()
    return version if DRIVER_VERSION.fullmatch(version) else None


def read_nodes(host: Host) -> list[DeviceFile]:
    return [file for file in existing_nodes(host, "/dev", "nvidia*") if _NODE.fullmatch(file.path)]


def fabric_manager_runs(host: Host) -> bool | None:
    folder = host.system_path("/proc")
    names = {(host.read_text(f"{folder}/{pid}/comm", 64) or "").strip() for pid in host.list_dir(folder, "[0-9]*")}
    # The kernel cuts names to 15 characters.
    if "nv-fabricmanager"[:15] in names:
        return True
    # Kernel threads are hidden wherever the host's daemons are: in containers, and under hidepid.
    return False if "kthreadd" in names else None
