"""A driver that is absent, or whose libraries do not belong to its kernel module."""

from collections.abc import Iterator
from dataclasses import replace
from shlex import quote

from envdoctor.sdk.checking import Context, Finding, Fix, Manual, SetVariable, UnsetVariable, check
from envdoctor.sdk.facts import Libcuda, Nvidia, Snapshot, known
from envdoctor.sdk.tables import has_dropped
from envdoctor.sdk.versions import is_older
from envdoctor_checks.common.device_access import RELEASE_FROM_VFIO
from envdoctor_checks.common.devices import first_on_path, names, system_of
from envdoctor_checks.common.system_packages import as_root
from envdoctor_checks.nvidia.checks import drivers
from envdoctor_checks.nvidia.checks.common import (
    cuda_ran,
    device_fault,
    for_another_vendor,
    has_no_gpu,
    judged_gpus,
    this_machine,
)
from envdoctor_checks.nvidia.checks.obstacles import Obstacle, clashes, obstacle

_MISSING = "driver-missing"
_KERNEL_LOG = Manual("sudo dmesg | grep -i -e nvrm -e nvidia")
_MISMATCH = "driver-library-mismatch"
FORWARD_COMPATIBILITY = "https://docs.nvidia.com/deploy/cuda-compatibility/forward-compatibility.html"


@check(
    _MISSING,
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
            yield _wrong_module(context, nvidia)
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
        fixes.insert(0, RELEASE_FROM_VFIO)
    elif installed and numbers and has_dropped(context.matrix, installed, max(numbers)):
        evidence.append(f"driver {installed} is installed, but no longer supports this GPU")
    elif installed and "nouveau" in holders:
        blacklist = Manual("echo 'blacklist nouveau' | sudo tee /etc/modprobe.d/blacklist-nouveau.conf")
        debian = {"debian", "ubuntu"}.intersection(system_of(context.snapshot).family)
        rebuild = Manual("sudo update-initramfs -u" if debian else "sudo dracut --force")
        evidence.append(f"driver {installed} is installed, but nouveau took the GPU first")
        fixes.insert(0, Fix("keep nouveau from loading", (blacklist, rebuild, drivers.REBOOT)))
    elif installed:
        evidence.append(f"driver {installed} is installed, but its kernel module does not hold the GPU")
        summary = "load the module; after a kernel update it needs rebuilding, and under Secure Boot, signing"
        fixes.insert(0, Fix(summary, (Manual("sudo modprobe nvidia"), _KERNEL_LOG)))
    title = "torch cannot use the GPU: the NVIDIA driver is not running"
    return device_fault(context.snapshot, _MISSING, title, dict.fromkeys(evidence), *fixes)


def _wrong_module(context: Context, nvidia: Nvidia) -> Finding:
    loaded, needed = ("open", "proprietary") if nvidia.module and nvidia.module.is_open else ("proprietary", "open")
    evidence = [f"driver {nvidia.driver} uses the {loaded} modules", f"{names(nvidia.gpus)} needs the {needed} ones"]
    title = "the loaded kernel modules cannot drive this GPU"
    return device_fault(context.snapshot, _MISSING, title, evidence, drivers.install_driver(context))


def _no_libcuda(context: Context, nvidia: Nvidia) -> Finding:
    system = system_of(context.snapshot)
    library = "nvcuda.dll" if system.os == "windows" else "libcuda.so.1"
    where = "/usr/lib/wsl/lib" if system.wsl else "its folder"
    return device_fault(
        context.snapshot,
        _MISSING,
        f"torch cannot use the GPU: the driver's {library} is missing",
        [f"driver {nvidia.driver} is running, but the loader finds no {library}"],
        drivers.install_driver(context),
        Fix(f"if it is installed, add {where} to LD_LIBRARY_PATH") if system.os == "linux" else None,
    )


@check(
    _MISMATCH,
    what="libcuda or NVML comes from another driver release than the kernel module: NVML's \"Driver/library version "
    'mismatch", and CUDA errors 803 and 804.',
    why="The two halves of the driver must match. They part after an upgrade without a reboot, or when a stray "
    "libcuda comes first. A newer one from cuda-compat is allowed, but only on data-centre GPUs.",
    fix="Reboot, if the driver was updated; in a container, take cuda/compat off the loader's path.",
    leads_to=("driver-missing", "gpu-not-exposed", "driver-too-old"),
    sources=(FORWARD_COMPATIBILITY,),
    guards=("device",),
)
def driver_library_mismatch(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if snapshot.target:
        libcuda = _libcuda(snapshot)
        if libcuda and libcuda.kind == "compat" and libcuda.version:
            driver = context.need(snapshot.driver)
            if driver and clashes(context, libcuda.version, driver):
                yield _libcuda_mismatch(context, libcuda, driver)
    elif nvidia := this_machine(context):
        libcuda = known(nvidia.libcuda)
        match obstacle(context, nvidia):
            case Obstacle.NVML_MISMATCH:
                yield _nvml_mismatch(snapshot, nvidia)
            case Obstacle.LIBCUDA_MISMATCH:
                yield _libcuda_mismatch(context, libcuda, nvidia.driver)
            case Obstacle.LINUX_DRIVER_IN_WSL if libcuda:
                evidence = [f"{libcuda.path} is from Linux driver {libcuda.version}; WSL needs the one from Windows"]
                title = "torch cannot use the GPU: a Linux driver hides WSL's own libcuda"
                remove = Fix("uninstall the Linux NVIDIA driver inside WSL")
                yield device_fault(
                    snapshot, _MISMATCH, title, evidence, put_on_path(snapshot, "/usr/lib/wsl/lib"), remove
                )


@check(
    "driver-stub",
    what="The libcuda.so.1 that the loader picks is the toolkit's stub.",
    why="The stub is only for linking: every call returns error 34. It hides the real driver, in a container too.",
    fix="Take the stubs folder off the loader's path, or remove the link to the stub.",
    # The comment on error 34 in CUDA's driver_types.h.
    sources=(
        "https://docs.rs/crseo-sys/latest/aarch64-unknown-linux-gnu/constant.cudaError_cudaErrorStubLibrary.html",
    ),
    guards=("device",),
)
def driver_stub(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    libcuda = _libcuda(snapshot)
    if libcuda and libcuda.kind == "stub" and not has_no_gpu(snapshot):
        title = "torch cannot use the GPU: a stub libcuda hides the driver"
        evidence = [f"the loader picks {libcuda.path}, which is only for linking (CUDA error 34)"]
        yield device_fault(snapshot, "driver-stub", title, evidence, _take_off_path(snapshot, libcuda))


def put_on_path(snapshot: Snapshot, folder: str) -> Fix:
    return Fix(f"put {folder} first on the loader's path", (first_on_path(snapshot, folder),))


def _libcuda(snapshot: Snapshot) -> Libcuda | None:
    nvidia = known(snapshot.nvidia)
    return known(nvidia.libcuda) if nvidia and not for_another_vendor(snapshot) else None


def _take_off_path(snapshot: Snapshot, libcuda: Libcuda) -> Fix:
    folder = libcuda.path.rpartition("/")[0]
    for name, culprit in (("LD_PRELOAD", libcuda.path), ("LD_LIBRARY_PATH", folder)):
        entries = (snapshot.variable(name) or "").split(":")
        if culprit and len(kept := [entry for entry in entries if entry.rstrip("/") != culprit]) < len(entries):
            step = SetVariable(name, ":".join(kept)) if any(kept) else UnsetVariable(name)
            return Fix(f"take {culprit} out of {name}", (step,))
    system = system_of(snapshot)
    refresh = as_root(system, "ldconfig")
    if marker := next((name for name in ("stubs", "compat") if name in folder.split("/")), None):
        unlist = as_root(system, f"sed -i '/\\/{marker}/d' /etc/ld.so.conf.d/*.conf")
        return Fix(f"take {folder} out of the loader's configuration", (unlist, refresh))
    if libcuda.kind == "stub":
        return Fix("remove this link to the stub", (as_root(system, f"rm -- {quote(libcuda.path)}"), refresh))
    return Fix(f"uninstall the package that brought {libcuda.path}, and run ldconfig")


def _nvml_mismatch(snapshot: Snapshot, nvidia: Nvidia) -> Finding:
    libcuda = known(nvidia.libcuda)
    evidence = ['NVML says "Driver/library version mismatch"']
    if nvidia.driver and nvidia.nvml_version:
        evidence.append(f"the kernel runs driver {nvidia.driver}, but libnvidia-ml is from {nvidia.nvml_version}")
    if cuda_ran(snapshot) or (libcuda and libcuda.version and libcuda.version == nvidia.driver):
        title = "nvidia-smi and NCCL will fail: NVML does not match the running driver"
        fix = Fix("remove the stray libnvidia-ml.so.1 from the loader's path")
        return Finding(_MISMATCH, "warning", "observed", title, tuple(evidence), (fix,), blocks=("distributed",))
    if system_of(snapshot).container:
        fixes = [
            Fix("if the host's driver was upgraded, reboot the host and start a new container"),
            Fix("remove driver packages from the image: the container runtime mounts the host's"),
        ]
    elif _reboot_is_no_use(nvidia):
        on_disk = f"the kernel module on disk is from driver {nvidia.module_on_disk}"
        evidence += [on_disk] if nvidia.module_on_disk else []
        fixes = [Fix("parts of two drivers are installed, or on the loader's path: remove both, and install one")]
    else:
        fixes = [
            Fix("reboot, to load the kernel module of the upgraded driver", (drivers.REBOOT,)),
            Fix("if that does not help, two drivers are installed: remove both, and install one"),
        ]
    title = "torch cannot use the GPU: the driver's libraries do not match its kernel module"
    finding = device_fault(snapshot, _MISMATCH, title, evidence, *fixes, basis="observed")
    return replace(finding, blocks=("device", "distributed"))


def _reboot_is_no_use(nvidia: Nvidia) -> bool:
    """It loads the module that is on disk. Where that is not known, newer libraries are the sign of an upgrade."""
    if not (nvidia.nvml_version and nvidia.driver):
        return False
    if nvidia.module_on_disk:
        return nvidia.module_on_disk != nvidia.nvml_version
    return is_older(nvidia.nvml_version, nvidia.driver)


def _libcuda_mismatch(context: Context, libcuda: Libcuda | None, driver: str | None) -> Finding:
    snapshot = context.snapshot
    title = "torch cannot use the GPU: libcuda does not match the running driver"
    if not (libcuda and libcuda.version and driver and libcuda.version != driver):
        reboot = Fix("reboot after a driver upgrade; otherwise take cuda-compat off the loader's path")
        return device_fault(snapshot, _MISMATCH, title, [f"the loader picks {libcuda.path}"] if libcuda else [], reboot)
    evidence = [f"the loader picks {libcuda.path}, from driver {libcuda.version}; the kernel runs {driver}"]
    fixes: list[Fix | None] = [_take_off_path(snapshot, libcuda)]
    if is_older(driver, libcuda.version):
        gpus = names(judged_gpus(snapshot))
        evidence.append(f"a newer libcuda works only on data-centre GPUs, not on {gpus} (CUDA error 804)")
        fixes.append(drivers.install_driver(context, libcuda.version))
    else:
        evidence.append("a libcuda that is older than the kernel module never works (CUDA error 803)")
    return device_fault(snapshot, _MISMATCH, title, evidence, *fixes)
