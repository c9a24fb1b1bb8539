"""Chips, driver and runtime, from sysfs, DMI, device nodes and the package database. No Neuron tool is run."""

import os
import re

from envdoctor.sdk.facts import Gpu, known
from envdoctor.sdk.probing import Examination, Host, existing_nodes, installed_packages, library_path, probe_pci
from envdoctor.sdk.tables import words
from envdoctor_checks.neuron import AMAZON
from envdoctor_checks.neuron.facts import Neuron, stack_of

_SYSFS = "/sys/devices/virtual/neuron_device"
_DEVICE = "neuron[0-9]*"
_DPKG = re.compile(
    r"^Package: (aws-neuronx?-[a-z-]+)\nStatus: \w+ ok installed\n(?:.+\n){0,20}?Version: (\d[\d.]*)", re.MULTILINE
)
_VERSION = re.compile(r"\d{1,9}(\.\d{1,9})+[\w.+-]*", re.ASCII)
_RPM = re.compile(r"^(aws-neuronx?-[a-z-]+) (\d[\d.]*)", re.MULTILINE)


def import_variables(examination: Examination) -> dict[str, str]:
    """torch loads the native package by itself. A core serves one process, so only Neuron's own test may have it."""
    is_native = stack_of(installed_packages(examination)) == "native"
    return {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"} if is_native else {}


def describe(examination: Examination) -> Neuron:
    host, matrix = examination.host, examination.matrix
    on_bus = [device for device in known(examination.result(probe_pci)) or () if device.vendor == AMAZON]
    has_driver = host.is_dir(host.system_path("/sys/module/neuron"))
    files = existing_nodes(host, "/dev", _DEVICE)
    nodes = [file.path for file in files]
    known_ids = {int(id, 16): arch for arch, row in matrix.rows("neuron-chips").items() for id in words(row.get("pci"))}
    bus_archs = [known_ids[device.device] for device in on_bus if device.device in known_ids]
    in_sysfs = host.list_dir(host.system_path(_SYSFS), _DEVICE)
    stated = [_line(host, f"{_SYSFS}/{name}/info/architecture/instance_type") for name in in_sysfs[:1]]
    names = (*bus_archs[:1], *stated, _line(host, "/sys/class/dmi/id/product_name"))
    # With the dot, `trn1` is read as an instance family, which gives the chip's name too.
    models = (model for name in names for model in matrix.find_gpus(f"{name}.") if model.vendor == "aws")
    model = next(models, None)
    numbers = {int(digits) for name in (*in_sysfs, *nodes) for digits in re.findall(r"\d+$", name)}
    # A chip whose PCI id is not known shows through the instance type, beside some Amazon device that is no disk.
    indexes = sorted(numbers) or range(len(bus_archs) or bool(model and on_bus))
    driver_loaded = has_driver or bool(nodes or in_sysfs)
    driver = _line(host, "/sys/module/neuron/version")
    folders = (host.system_path("/opt/aws/neuron/lib"), *library_path(host))
    runtimes = (os.path.join(folder, name) for folder in folders for name in host.list_dir(folder, "libnrt.so*"))
    return Neuron(
        gpus=tuple(
            Gpu(
                model.name if model else "Neuron device",
                "aws",
                model.arch if model else None,
                index,
                visible=not driver_loaded or f"/dev/neuron{index}" in nodes,
            )
            for index in indexes
        ),
        driver_loaded=driver_loaded,
        driver=driver if _VERSION.fullmatch(driver) else None,
        nodes=tuple(nodes),
        denied=tuple(file.path for file in files if file.is_closed),
        refusals=tuple(file for file in files if file.is_closed),
        system_packages=_system_packages(host),
        runtime_library=next(runtimes, None),
    )


def _line(host: Host, path: str) -> str:
    return (host.read_text(host.system_path(path), 100) or "").strip()


def _system_packages(host: Host) -> dict[str, str] | None:
    if "Package: " in (status := host.read_text(host.system_path("/var/lib/dpkg/status")) or ""):
        return dict(_DPKG.findall(status))
    if host.is_dir(host.system_path("/var/lib/rpm")) and (rpm := host.which("rpm")):
        listing = host.ask([rpm, "-qa", "--qf", "%{NAME} %{VERSION}\\n", "aws-neuron*"])
        return None if listing.failure else dict(_RPM.findall(listing.output))
    return None
