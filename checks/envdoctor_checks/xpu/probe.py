"""Intel GPUs from the PCI bus, their render nodes, and Level Zero."""

import os

from envdoctor.sdk.facts import Gpu, PciDevice, Unknown, known
from envdoctor.sdk.probing import Examination, Host, LdCache, device_file, library_path, probe_pci, probe_torch
from envdoctor.sdk.tables import words
from envdoctor_checks.xpu import INTEL
from envdoctor_checks.xpu.facts import IntelGpu, Xpu

_LEVEL_ZERO = ("libze_loader.so.1", "libze_intel_gpu.so.1")
_LIBRARY_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib", "/run/opengl-driver/lib")


def describe(examination: Examination) -> Xpu | Unknown | None:
    host, bus, torch = examination.host, examination.result(probe_pci), known(examination.result(probe_torch))
    wanted = torch is not None and torch.backend == "xpu"
    if wanted and (isinstance(bus, Unknown) or host.exists(host.system_path("/dev/dxg"))):
        return Unknown("on Windows and WSL, Intel GPUs are found only by the smoke tests")
    gpus: list[Gpu] = []
    devices, unlisted = [], []
    for card in known(bus) or ():
        if card.vendor != INTEL or not card.is_display:
            continue
        rows = examination.matrix.rows("intel-gpus")
        families = [name for name, row in rows.items() if f"{card.device:04x}".startswith(words(row["pci"]))]
        if not families:
            unlisted.append(card.device)
            continue
        row, device = rows[families[0]], _device(host, card, f"Intel {families[0]}")
        # A container sees every card of its host on the bus, also those that it was not given.
        if wanted or (device.node and not row.get("integrated")):
            gpus.append(Gpu(device.name, "intel", row["arch"], len(gpus)))
            devices.append(device)
    if not (wanted or gpus):
        return None
    return Xpu(tuple(gpus), tuple(devices), tuple(unlisted), _missing_libraries(examination))


def _device(host: Host, card: PciDevice, name: str) -> IntelGpu:
    names = host.list_dir(host.system_path(f"/sys/bus/pci/devices/{card.address}/drm"), "renderD*")
    nodes = (device_file(host, f"/dev/dri/{render}") for render in names)
    return IntelGpu(name, card.driver, next((node for node in nodes if node.state != "missing"), None))


def _missing_libraries(examination: Examination) -> tuple[str, ...]:
    host = examination.host
    cache = LdCache(host.system_path("/etc/ld.so.cache"))
    folders = [*library_path(host), f"{examination.python.prefix}/lib"]
    folders += map(host.system_path, _LIBRARY_FOLDERS)
    return tuple(
        name
        for name in _LEVEL_ZERO
        if not any(map(host.is_file, [*cache.paths(name), *(os.path.join(folder, name) for folder in folders)]))
    )
