"""TPUs from the PCI bus and their device nodes, and torch_xla's live test."""

import contextlib
import os
import re
from collections.abc import Mapping

from envdoctor.model.fact import known
from envdoctor.model.gpu import Gpu
from envdoctor.model.platforms.device_file import DeviceFile
from envdoctor.model.platforms.xla import NEURON_PACKAGES, Xla
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.system import PciDevice
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.packages import probe_packages
from envdoctor.probes.pci import probe_pci
from envdoctor.probes.platforms import Platform
from envdoctor.probes.platforms.access import existing_nodes

_GOOGLE = 0x1AE0
_ON_REQUEST = "on a TPU host its import contacts the cloud metadata service, so it takes --deep or --require device"


@probe("xla")
def probe_xla(examination: Examination) -> Xla | None:
    host, folder = examination.host, examination.python.modules.get("torch_xla")
    tpus = {device: chip for device in _google_devices(examination) if (chip := _chip(examination, device))}
    if not (tpus or folder):
        return None
    files = _nodes(host, list(tpus)) if tpus else []
    nodes = tuple(file.path for file in files)
    named, bundled = host.environ.get("TPU_LIBRARY_PATH"), folder and os.path.join(folder, "lib", "libtpu.so")
    return Xla(
        gpus=tuple(Gpu(f"TPU {chip}", "google", f"tpu-{chip}", index) for index, chip in enumerate(tpus.values())),
        nodes=nodes,
        closed_nodes=tuple(file.path for file in files if file.is_closed),
        refusals=tuple(file for file in files if file.is_closed),
        holders=tuple(pid for pid in _processes(host) if _holds(host, pid, nodes)) if nodes else (),
        own_libtpu=named or (bundled if bundled and host.is_file(bundled) else None),
        # A bare name is left to the loader's search.
        own_libtpu_exists=not named or "/" not in named or host.is_file(named),
    )


def _google_devices(examination: Examination) -> list[PciDevice]:
    return [device for device in known(examination.result(probe_pci)) or () if device.vendor == _GOOGLE]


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


def _processes(host: Host) -> list[int]:
    return [int(name) for name in host.list_dir(host.system_path("/proc")) if re.fullmatch("[0-9]+", name)]


def _holds(host: Host, pid: int, nodes: tuple[str, ...]) -> bool:
    folder = host.system_path(f"/proc/{pid}/fd")
    for descriptor in host.list_dir(folder):
        with contextlib.suppress(OSError):
            if os.readlink(os.path.join(folder, descriptor)) in nodes:
                return True
    return False


def _must_stay_offline(examination: Examination) -> bool:
    """Any accelerator of Google's counts here, since a chip that the matrix does not list yet is no safer."""
    asked = examination.depth == "deep" or "device" in examination.required
    return bool(_google_devices(examination)) and (not asked or examination.target is not None)


def _import_variables(examination: Examination) -> Mapping[str, str]:
    """torch loads a backend such as torch-tpu by itself."""
    return {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"} if _must_stay_offline(examination) else {}


@probe("smoke-xla")
def smoke_xla(examination: Examination) -> tuple[SmokeResult, ...]:
    if not {"torch", "torch_xla"} <= examination.python.modules.keys():
        return ()
    packages, xla = known(examination.result(probe_packages)), known(examination.result(probe_xla))
    if packages is None or xla is None or any(map(packages.get, NEURON_PACKAGES)):
        return ()
    if _must_stay_offline(examination):
        reason = "the target is another machine" if examination.target else _ON_REQUEST
        return (SmokeResult("import", "torch-xla", "import", "skipped", reason),)
    from envdoctor.probes.smoke import run_smoke_tests

    # With no chip to find, libtpu must not be started: it may ask the metadata service too.
    wants_tpu = examination.host.environ.get("PJRT_DEVICE", "").upper().startswith("TPU")
    on_the_cpu = examination.target or xla.holders or (wants_tpu and not _google_devices(examination))
    env = {"PJRT_DEVICE": "CPU"} if on_the_cpu else {}
    results = run_smoke_tests(examination, "xla_smoke", {}, ("import", "torch", "import"), env)
    return tuple(result for result in results if result.key != "import:torch")


PLATFORM = Platform(probe_xla, smoke=(smoke_xla,), import_variables=_import_variables)
