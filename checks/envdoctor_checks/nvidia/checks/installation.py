"""A GPU without a driver that can run it."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Finding, Fix, Manual, check
from envdoctor.sdk.facts import Nvidia
from envdoctor.sdk.tables import has_dropped
from envdoctor_checks.common.devices import names, system_of
from envdoctor_checks.nvidia.checks import drivers
from envdoctor_checks.nvidia.checks.common import device_fault, this_machine
from envdoctor_checks.nvidia.checks.obstacles import Obstacle, obstacle

ID = "driver-missing"
_KERNEL_LOG = Manual("sudo dmesg | grep -i -e nvrm -e nvidia")


@check(
    ID,
    what="The machine has an NVIDIA GPU, but no driver that can run it: none is loaded, nouveau or vfio-pci holds "
    "the GPU, the kernel modules are of the wrong kind, or libcuda is not installed. For an AMD GPU, amdgpu does not "
    "offer it for compute.",
    why="torch's wheels bring the CUDA libraries, but never the driver. Blackwell needs the open kernel modules, "
    "and GPUs before Turing need the proprietary ones.",
    fix="Install the NVIDIA driver for the running kernel and reboot; with Secure Boot, enrol its key.",
    sources=("https://github.com/NVIDIA/open-gpu-kernel-modules#compatible-gpus",),
    guards=("device",),
)
def driver_missing(context: Context) -> Iterator[Finding]:
    if not (nvidia := this_machine(context)):
        return
    match obstacle(context, nvidia):
        case Obstacle.NOT_LOADED:
            yield _not_loaded(context, nvidia)
        case Obstacle.WRONG_MODULE:
            kinds = ("open", "proprietary") if nvidia.module and nvidia.module.is_open else ("proprietary", "open")
            yield device_fault(
                context.snapshot,
                ID,
                "the loaded kernel modules cannot drive this GPU",
                [
                    f"driver {nvidia.driver} uses the {kinds[0]} modules",
                    f"{names(nvidia.gpus)} needs the {kinds[1]} ones",
                ],
                drivers.install_driver(context),
            )
        case Obstacle.LIBCUDA_NOT_INSTALLED:
            yield _no_libcuda(context, nvidia)


def _not_loaded(context: Context, nvidia: Nvidia) -> Finding:
    on_bus = drivers.bus_gpus(context.snapshot)
    evidence = [
        f"NVIDIA GPU {device.vendor:04x}:{device.device:04x} is on the PCI bus, with "
        + (f"the {device.driver} driver" if device.driver else "no driver")
        for device in on_bus
    ] or ["NVML cannot reach the kernel module"]
    holders = {device.driver for device in on_bus}
    installed, numbers = nvidia.nvml_version, drivers.generations(context.snapshot)
    fixes = [drivers.install_driver(context)]
    if "vfio-pci" in holders:
        fixes.insert(0, Fix("release the GPU from vfio-pci, which keeps it for a virtual machine, and reboot"))
    elif installed and numbers and has_dropped(context.matrix, installed, max(numbers)):
        evidence.append(f"driver {installed} is installed, but no longer supports this GPU")
    elif installed and "nouveau" in holders:
        blacklist = Manual("echo 'blacklist nouveau' | sudo tee /etc/modprobe.d/blacklist-nouveau.conf")
        debian = "debian" in system_of(context.snapshot).family or "ubuntu" in system_of(context.snapshot).family
        rebuild = Manual("sudo update-initramfs -u" if debian else "sudo dracut --force")
        evidence.append(f"driver {installed} is installed, but nouveau took the GPU first")
        fixes.insert(0, Fix("keep nouveau from loading", (blacklist, rebuild, drivers.REBOOT)))
    elif installed:
        evidence.append(f"driver {installed} is installed, but its kernel module does not hold the GPU")
        summary = "load the module; after a kernel update it needs rebuilding, and under Secure Boot, signing"
        fixes.insert(0, Fix(summary, (Manual("sudo modprobe nvidia"), _KERNEL_LOG)))
    title = "torch cannot use the GPU: the NVIDIA driver is not running"
    return device_fault(context.snapshot, ID, title, dict.fromkeys(evidence), *fixes)


def _no_libcuda(context: Context, nvidia: Nvidia) -> Finding:
    system = system_of(context.snapshot)
    library = "nvcuda.dll" if system.os == "windows" else "libcuda.so.1"
    where = "/usr/lib/wsl/lib" if system.wsl else "its folder"
    return device_fault(
        context.snapshot,
        ID,
        f"torch cannot use the GPU: the driver's {library} is missing",
        [f"driver {nvidia.driver} is running, but the loader finds no {library}"],
        drivers.install_driver(context),
        Fix(f"if it is installed, add {where} to LD_LIBRARY_PATH") if system.os == "linux" else None,
    )
