"""Accelerators on the PCI bus, which shows them whether or not a driver works, and the nodes that lead to them."""

import os
import stat
import sys
from typing import Literal

from envdoctor import catalogue
from envdoctor.model.fact import Unknown
from envdoctor.model.nvidia import PCI_VENDOR as NVIDIA
from envdoctor.model.system import DISPLAY_CLASS, DeviceFile, PciDevice
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host

OTHER_BRIDGE_CLASS = 0x0680
_ACCELERATOR_CLASS = 0x12
_STORAGE_NETWORK_BRIDGE_SERIAL = (0x01, 0x02, 0x06, 0x07)
_GROUP_ACCESS = stat.S_IRGRP | stat.S_IWGRP
_USUAL_GROUPS: tuple[Literal["render", "video"], ...] = ("render", "video")


@probe("pci")
def probe_pci(examination: Examination) -> tuple[PciDevice, ...] | Unknown:
    host = examination.host
    bus = host.system_path("/sys/bus/pci/devices")
    if not host.is_dir(bus):
        return Unknown("this system does not show its PCI bus")
    devices = (_accelerator(host, os.path.join(bus, address)) for address in host.list_dir(bus))
    return tuple(device for device in devices if device)


def _accelerator(host: Host, folder: str) -> PciDevice | None:
    vendor, device_class = _number(host, folder, "vendor"), _number(host, folder, "class")
    if vendor is None or device_class is None or not _is_accelerator(vendor, device_class):
        return None
    link = os.path.join(folder, "driver")
    bound = host.real_path(link) if host.exists(link) else None
    device = _number(host, folder, "device") or 0
    return PciDevice(os.path.basename(folder), vendor, device, device_class, bound and os.path.basename(bound))


def _is_accelerator(vendor: int, device_class: int) -> bool:
    if any(vendor == each.shared_pci_id for each in catalogue.vendors().values()):
        return device_class >> 16 not in (DISPLAY_CLASS, *_STORAGE_NETWORK_BRIDGE_SERIAL)
    is_nvswitch = vendor == NVIDIA and device_class >> 8 == OTHER_BRIDGE_CLASS
    return is_nvswitch or device_class >> 16 in (DISPLAY_CLASS, _ACCELERATOR_CLASS)


def _number(host: Host, folder: str, name: str) -> int | None:
    try:
        return int(host.read_text(os.path.join(folder, name), 32) or "", 16)
    except ValueError:
        return None


def device_file(host: Host, path: str) -> DeviceFile:
    """Asks the kernel without opening the device, so that ACLs, udev rules and cgroups all count."""
    status = host.stat(host.system_path(path))
    if status is None:
        return DeviceFile(path, "denied" if host.is_denied(host.system_path(path)) else "missing")
    if os.access(host.system_path(path), os.R_OK | os.W_OK):
        return DeviceFile(path, "usable")
    if _mode_admits(status):
        return DeviceFile(path, "withheld")
    if not status.st_gid or status.st_mode & _GROUP_ACCESS != _GROUP_ACCESS:
        return DeviceFile(path, "denied")
    entries = (line.split(":") for line in (host.read_text(host.system_path("/etc/group")) or "").split("\n"))
    names = {entry[0] for entry in entries if entry[2:3] == [str(status.st_gid)]}
    return DeviceFile(path, "denied", status.st_gid, next((name for name in _USUAL_GROUPS if name in names), None))


def _mode_admits(status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return False
    if status.st_uid == os.getuid():
        needed = stat.S_IRUSR | stat.S_IWUSR
    elif status.st_gid in (os.getgid(), *os.getgroups()):
        needed = _GROUP_ACCESS
    else:
        needed = stat.S_IROTH | stat.S_IWOTH
    return status.st_mode & needed == needed


def existing_nodes(host: Host, folder: str, pattern: str) -> list[DeviceFile]:
    found = (device_file(host, f"{folder}/{name}") for name in host.list_dir(host.system_path(folder), pattern))
    return [node for node in found if node.state != "missing"]


def library_path(host: Host) -> list[str]:
    return list(filter(None, host.environ.get("LD_LIBRARY_PATH", "").split(":")))
