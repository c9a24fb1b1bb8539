"""Which drivers suit which GPUs, and the advice to install one."""

from collections.abc import Sequence

from envdoctor.sdk.checking import Context, Fix, Manual
from envdoctor.sdk.facts import PCI_VENDOR, Gpu, PciDevice, Snapshot, known
from envdoctor.sdk.tables import Matrix, first_driver, last_branch, machine_of
from envdoctor.sdk.versions import is_older, release, sm_number
from envdoctor_checks.common.devices import system_of
from envdoctor_checks.nvidia.checks.common import judged_gpus

KEPLER, MAXWELL, TURING, BLACKWELL = 35, 50, 75, 100
REBOOT = Manual("sudo reboot")
# Supported until June 2028, and the only branch that drives everything from Maxwell to Blackwell.
_LONG_TERM_BRANCH = 580
# In pciutils' pci.ids, the GPUs on either side of these ids do not mix.
_FIRST_MAXWELL_PCI_ID, _FIRST_TURING_PCI_ID = 0x1340, 0x1E00
_DISPLAY_CLASS = 0x03


def bus_gpus(snapshot: Snapshot) -> list[PciDevice]:
    pci = known(snapshot.pci) or ()
    return [device for device in pci if device.vendor == PCI_VENDOR and device.device_class >> 16 == _DISPLAY_CLASS]


def generations(snapshot: Snapshot) -> list[int]:
    """The judged GPUs' sm numbers. Of an old GPU with no driver, the PCI id tells only its era."""
    gpus = judged_gpus(snapshot)
    numbers = [number for gpu in gpus if (number := sm_number(gpu.arch))]
    if snapshot.target or len(numbers) == len(gpus):
        return numbers
    old = [device.device for device in bus_gpus(snapshot) if device.device < _FIRST_TURING_PCI_ID]
    return numbers + [KEPLER if device < _FIRST_MAXWELL_PCI_ID else MAXWELL for device in old]


def first_branch_with(matrix: Matrix, cuda: str) -> str | None:
    branches = [row.branch for row in matrix.driver_branches() if not is_older(row.cuda, cuda)]
    return str(branches[-1]) if branches else None


def _driver_of_first_cuda(matrix: Matrix, gpu: Gpu) -> str | None:
    """Good enough to recommend, but no proof that an older driver fails."""
    releases = matrix.cuda_releases()
    knowing = [cuda for cuda in releases if gpu.arch in cuda.archs]
    return first_branch_with(matrix, knowing[-1].version) if knowing and knowing[-1] != releases[-1] else None


def allows_compat(matrix: Matrix, gpus: Sequence[Gpu]) -> bool | None:
    """Whether a libcuda that is newer than the kernel module works on all these GPUs; None if that is not known."""
    answers = [_is_datacenter(matrix, gpu) for gpu in gpus]
    return False if False in answers else (True if answers and None not in answers else None)


def compat_omits(matrix: Matrix, compat: str, driver: str) -> bool:
    """Whether the kernel branches for this cuda-compat libcuda are known, and the driver's is not among them."""
    row = matrix.driver_branch(compat)
    return bool(row and row.compat_on and driver.partition(".")[0] not in row.compat_on)


def _is_datacenter(matrix: Matrix, gpu: Gpu) -> bool | None:
    models = [model for model in matrix.find_gpus(gpu.name) if model.name != model.arch]
    if not models and "GeForce" in gpu.name:
        return False
    answers = {model.datacenter for model in models or matrix.gpus() if models or model.arch == gpu.arch}
    return answers.pop() if len(answers) == 1 else None


def install_driver(context: Context, at_least: str | None = None) -> Fix | None:
    """None when no driver that new drives these GPUs."""
    snapshot, matrix = context.snapshot, context.matrix
    numbers = generations(snapshot)
    gpus = judged_gpus(snapshot)
    floors = [at_least, *(first(matrix, gpu) for gpu in gpus for first in (first_driver, _driver_of_first_cuda))]
    floor = max((release(version)[0] for version in floors if version), default=0)
    ceiling = last_branch(matrix, min(numbers)) if numbers else None
    if ceiling and floor > ceiling:
        return None
    branch = ceiling or max(floor, _LONG_TERM_BRANCH)
    summary = f"install NVIDIA driver {branch}" + (", the last branch for this GPU," if ceiling else "")
    system, needs_open = system_of(snapshot), any(number >= BLACKWELL for number in numbers)
    machine = machine_of(snapshot)
    if machine.has_windows_driver:
        return Fix(f"{summary} in Windows, never inside WSL" if machine.wsl else f"{summary} in Windows")
    modules = ""
    if needs_open or ceiling:
        modules = f" with the {'open' if needs_open else 'proprietary'} kernel modules"
    if snapshot.target or system.container:
        return Fix(f"{summary}{modules} on the {'target machine' if snapshot.target else 'host of this container'}")
    package = Manual(f"sudo apt install nvidia-driver-{branch}{'-open' if needs_open else ''}")
    return Fix(f"{summary}{modules} and reboot", (package, REBOOT) if "ubuntu" in system.family else ())
