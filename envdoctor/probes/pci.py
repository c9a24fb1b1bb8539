"""GPUs, switches and other accelerators on the PCI bus, which shows them whether or not a driver works."""

import os

from envdoctor import catalogue
from envdoctor.model.fact import Unknown
from envdoctor.model.nvidia import PCI_VENDOR as NVIDIA
from envdoctor.model.system import PciDevice
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host

DISPLAY_CLASS = 0x03
OTHER_BRIDGE_CLASS = 0x0680
_ACCELERATOR_CLASS = 0x12
_STORAGE_NETWORK_BRIDGE_SERIAL = (0x01, 0x02, 0x06, 0x07)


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
