"""TPUs from the PCI bus and their device nodes."""

import contextlib
import os
from collections.abc import Mapping

from envdoctor.sdk.facts import DeviceFile, Gpu, PciDevice, known
from envdoctor.sdk.probing import Examination, Host, existing_nodes, probe_pci
from envdoctor_checks.xla import GOOGLE
from envdoctor_checks.xla.facts import Xla


def describe(examination: Examination) -> Xla | None:
    host, folder = examination.host, examination.python.modules.get("torch_xla")
    tpus = {device: chip for device in google_devices(examination) if (chip := _chip(examination, device))}
    if not (tpus or folder):
        return None
    files = _nodes(host, list(tpus)) if tpus else []
    nodes = tuple(file.path for file in files)
    pids = filter(str.isdecimal, host.list_dir(host.system_path("/proc"))) if nodes else ()
    named, bundled = host.environ.get("TPU_LIBRARY_PATH"), folder and os.path.join(folder, "lib", "libtpu.so")
    return Xla(
        gpus=tuple(Gpu(f"TPU {chip}", "google", f"tpu-{chip}", index) for index, chip in enumerate(tpus.values())),
        nodes=nodes,
        closed_nodes=tuple(file.path for file in files if file.is_closed),
        refusals=tuple(file for file in files if file.is_closed),
        holders=tuple(int(pid) for pid in pids if _holds(host, pid, nodes)),
        own_libtpu=named or (bundled if bundled and host.is_file(bundled) else None),
        # A bare name is left to the loader's search.
        own_libtpu_exists=not named or "/" not in named or host.is_file(named),
    )


def google_devices(examination: Examination) -> list[PciDevice]:
    return [device for device in known(examination.result(probe_pci)) or () if device.vendor == GOOGLE]


def _pci_file(host: Host, device: PciDevice, name: str) -> str:
    return host.system_path(f"/sys/bus/pci/devices/{device.address}/{name}")


def _chip(examination: Examination, device: PciDevice) -> str | None:
    host, rows, key = examination.host, examination.matrix.rows("tpus"), f"{device.device:04x}"
    subsystem = (host.read_text(_pci_file(host, device, "subsystem_device"), 32) or "").strip().removeprefix("0x")
    return (rows.get(f"{key}:{subsystem}") or rows.get(key) or {}).get("chip")


def _nodes(host: Host, tpus: list[PciDevice]) -> list[DeviceFile]:
    """Up to v4 a chip is /dev/accelN. Later ones are driven through VFIO, which other devices use too."""
    groups = {os.path.basename(host.real_path(_pci_file(host, device, "iommu_group"))) for device in tpus}
    vfio = existing_nodes(host, "/dev/vfio", "[0-9]*")
    if any(map(str.isdigit, groups)):
        vfio = [node for node in vfio if os.path.basename(node.path) in groups]
    return [*existing_nodes(host, "/dev", "accel[0-9]*"), *vfio]


def _holds(host: Host, pid: str, nodes: tuple[str, ...]) -> bool:
    folder = host.system_path(f"/proc/{pid}/fd")
    for descriptor in host.list_dir(folder):
        with contextlib.suppress(OSError):
            if os.readlink(os.path.join(folder, descriptor)) in nodes:
                return True
    return False


def must_stay_offline(examination: Examination) -> bool:
    """Any accelerator of Google's counts here, since a chip that the matrix does not list yet is no safer."""
    asked = examination.depth == "deep" or "device" in examination.required
    return bool(google_devices(examination)) and (not asked or examination.target is not None)


def import_variables(examination: Examination) -> Mapping[str, str]:
    """torch loads a backend such as torch-tpu by itself."""
    return {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"} if must_stay_offline(examination) else {}
