"""The first thing that stands between this process and this machine's GPUs.

One fault has many symptoms: without a kernel module there are no device nodes either. So the order is decided here,
once, and the check whose id the finding bears reports it.
"""

import re
from dataclasses import replace
from shlex import quote

from envdoctor.sdk.checking import Context, Finding, Fix, SetVariable, UnsetVariable, by_hand, info, warning
from envdoctor.sdk.facts import Libcuda, Nvidia, Nvml, Snapshot, Unknown, closed_files, gpus_on_bus, known
from envdoctor.sdk.tables import has_dropped
from envdoctor.sdk.versions import is_older
from envdoctor_checks.common.devices import RELEASE_FROM_VFIO, as_risk, be_given_the_device, names, refusal, ways_in
from envdoctor_checks.common.system_packages import as_root
from envdoctor_checks.nvidia.checks import drivers
from envdoctor_checks.nvidia.checks.drivers import REBOOT, device_fault, install_driver

UNRESPONSIVE = "driver-unresponsive"
MISSING = "driver-missing"
MISMATCH = "driver-library-mismatch"
NOT_EXPOSED = "gpu-not-exposed"
_KERNEL_LOG = "sudo dmesg | grep NVRM"
_DOCKER = "docker run --gpus all"
_CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"
_OPEN_TO_ALL = by_hand(
    "open the devices to all, as they are unless a module option such as NVreg_DeviceFileMode closes them",
    "sudo chmod a+rw /dev/nvidiactl /dev/nvidia-uvm /dev/nvidia[0-9]*",
    "grep -r NVreg_DeviceFile /etc/modprobe.d",
)


def obstacle(context: Context, nvidia: Nvidia) -> Finding | None:
    snapshot = context.snapshot
    if nvidia.timed_out:
        return _slow(snapshot, nvidia)
    found = None
    if _shows_a_gpu(snapshot, nvidia) and not (snapshot.known_system.jetson or nvidia.gpus_source == "device-tree"):
        found = _in_kernel(context, nvidia) or _in_nodes(snapshot, nvidia) or _in_libraries(context, nvidia)
    if nvidia.failure and not nvidia.lists_gpus:
        return found or garbled(snapshot, nvidia.failure)
    return found or _lost(snapshot, nvidia) or _withheld(snapshot, nvidia)


def _shows_a_gpu(snapshot: Snapshot, nvidia: Nvidia) -> bool:
    """The driver's libraries alone do not: many machines without a GPU have them."""
    if nvidia.gpus or nvidia.nvml_error in (Nvml.VERSION_MISMATCH, *Nvml.LOSSES, *Nvml.REFUSALS):
        return True
    return snapshot.origin == "pasted" and nvidia.nvml_error == Nvml.DRIVER_NOT_LOADED


def _in_kernel(context: Context, nvidia: Nvidia) -> Finding | None:
    snapshot = context.snapshot
    if nvidia.nvml_error == Nvml.VERSION_MISMATCH:
        return _nvml_mismatch(snapshot, nvidia)
    if nvidia.lists_gpus:
        return None
    if nvidia.gpus_source is None:
        is_unloaded = nvidia.nvml_error == Nvml.DRIVER_NOT_LOADED and not nvidia.module
        return _not_loaded(context, nvidia) if is_unloaded else None
    if unsuited := _wrong_branch(context) or _wrong_module(context, nvidia):
        return unsuited
    if nvidia.gpus_source == "pci" and all(each.driver != "nvidia" for each in gpus_on_bus(snapshot.pci)):
        return _not_loaded(context, nvidia)
    return _not_in_container(snapshot, nvidia) if not nvidia.driver and snapshot.known_system.container else None


def _nvml_mismatch(snapshot: Snapshot, nvidia: Nvidia) -> Finding:
    libcuda = known(nvidia.libcuda)
    evidence = ['NVML says "Driver/library version mismatch"']
    if nvidia.driver and nvidia.nvml_version:
        evidence.append(f"the kernel runs driver {nvidia.driver}, but libnvidia-ml is from {nvidia.nvml_version}")
    if _cuda_ran(snapshot) or (libcuda and libcuda.version and libcuda.version == nvidia.driver):
        title = "nvidia-smi and NCCL will fail: NVML does not match the running driver"
        fix = Fix("remove the stray libnvidia-ml.so.1 from the loader's path")
        return warning(title, evidence, fix, id=MISMATCH, basis="observed", blocks=("distributed",))
    if snapshot.known_system.container:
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
            by_hand("reboot, to load the kernel module of the upgraded driver", REBOOT),
            Fix("if that does not help, two drivers are installed: remove both, and install one"),
        ]
    title = "torch cannot use the GPU: the driver's libraries do not match its kernel module"
    finding = device_fault(snapshot, MISMATCH, title, evidence, *fixes, basis="observed")
    return replace(finding, blocks=("device", "distributed"))


def _reboot_is_no_use(nvidia: Nvidia) -> bool:
    """It loads the module that is on disk. Where that is not known, newer libraries are the sign of an upgrade."""
    if not (nvidia.nvml_version and nvidia.driver):
        return False
    if nvidia.module_on_disk:
        return nvidia.module_on_disk != nvidia.nvml_version
    return is_older(nvidia.nvml_version, nvidia.driver)


def _not_loaded(context: Context, nvidia: Nvidia) -> Finding:
    snapshot = context.snapshot
    on_bus = gpus_on_bus(snapshot.pci)
    evidence = [
        f"NVIDIA GPU {device.vendor:04x}:{device.device:04x} is on the PCI bus, with "
        + (f"the {device.driver} driver" if device.driver else "no driver")
        for device in on_bus
    ] or ["NVML cannot reach the kernel module"]
    holders = {device.driver for device in on_bus}
    installed, numbers = nvidia.nvml_version, drivers.generations(snapshot)
    fix = None
    if "vfio-pci" in holders:
        fix = RELEASE_FROM_VFIO
    elif installed and numbers and has_dropped(context.matrix, installed, max(numbers)):
        evidence.append(f"driver {installed} is installed, but no longer supports this GPU")
    elif installed and "nouveau" in holders:
        evidence.append(f"driver {installed} is installed, but nouveau took the GPU first")
        blacklist = "echo 'blacklist nouveau' | sudo tee /etc/modprobe.d/blacklist-nouveau.conf"
        debian = {"debian", "ubuntu"}.intersection(snapshot.known_system.family)
        rebuild = "sudo update-initramfs -u" if debian else "sudo dracut --force"
        fix = by_hand("keep nouveau from loading", blacklist, rebuild, REBOOT)
    elif installed:
        evidence.append(f"driver {installed} is installed, but its kernel module does not hold the GPU")
        summary = "load the module; after a kernel update it needs rebuilding, and under Secure Boot, signing"
        fix = by_hand(summary, "sudo modprobe nvidia", "sudo dmesg | grep -i -e nvrm -e nvidia")
    title = "torch cannot use the GPU: the NVIDIA driver is not running"
    return device_fault(snapshot, MISSING, title, dict.fromkeys(evidence), fix, install_driver(context))


def _wrong_branch(context: Context) -> Finding | None:
    """The driver has dropped every GPU, or predates them all."""
    newer = [drivers.newer_than_driver(context, [gpu]) for gpu in context.snapshot.gpus_of("nvidia")]
    return newer[0] if newer and all(newer) else drivers.dropped_by_driver(context)


def _wrong_module(context: Context, nvidia: Nvidia) -> Finding | None:
    numbers, is_open = drivers.generations(context.snapshot), nvidia.module.is_open if nvidia.module else None
    if numbers and is_open and max(numbers) < drivers.TURING:
        loaded, needed = "open", "proprietary"
    elif numbers and is_open is False and min(numbers) >= drivers.BLACKWELL:
        loaded, needed = "proprietary", "open"
    else:
        return None
    evidence = [f"driver {nvidia.driver} uses the {loaded} modules", f"{names(nvidia.gpus)} needs the {needed} ones"]
    title = "the loaded kernel modules cannot drive this GPU"
    return device_fault(context.snapshot, MISSING, title, evidence, install_driver(context))


def _not_in_container(snapshot: Snapshot, nvidia: Nvidia) -> Finding:
    evidence = f"the host has {names(nvidia.gpus) or 'a GPU'}, but there is no /dev/nvidiactl here"
    title = "torch cannot use the GPU: this container was started without it"
    fix = by_hand("start the container with GPUs (in Kubernetes, set a limit for nvidia.com/gpu)", f"{_DOCKER} IMAGE")
    finding = device_fault(snapshot, NOT_EXPOSED, title, evidence, fix)
    if snapshot.variable("NVIDIA_VISIBLE_DEVICES") == "none":
        return replace(finding, severity="info").with_evidence("NVIDIA_VISIBLE_DEVICES=none")
    return finding


def _in_nodes(snapshot: Snapshot, nvidia: Nvidia) -> Finding | None:
    system, title = snapshot.known_system, "torch cannot use the GPU: this user may not open it"
    if isinstance(nvidia.nodes, Unknown):
        if nvidia.nvml_error != Nvml.NO_PERMISSION:
            return None
        look = by_hand("see who may open the devices", "ls -l /dev/nvidia*")
        return device_fault(snapshot, NOT_EXPOSED, title, 'NVML says "Insufficient Permissions"', look, _OPEN_TO_ALL)
    if missing := _missing_nodes(snapshot, nvidia, [node.name for node in nvidia.nodes]):
        return missing
    # A scheduler may close the nodes of the GPUs that belong to other jobs.
    some_gpu_is_open = any(node.accessible and node.name[-1].isdigit() for node in nvidia.nodes)
    needed = (node for node in nvidia.nodes if not (some_gpu_is_open and node.name[-1].isdigit()))
    files = closed_files((f"/dev/{node.name}" for node in needed if not node.accessible), nvidia.refusals)
    if not files:
        return None
    denied = [file for file in files if file.state == "denied"]
    title = title if denied else "torch cannot use the GPU: this process was not given it"
    fixes = ways_in(system, files, _DOCKER, _OPEN_TO_ALL)
    return device_fault(snapshot, NOT_EXPOSED, title, map(refusal, (denied or files)[:2]), *fixes)


def _missing_nodes(snapshot: Snapshot, nvidia: Nvidia, present: list[str]) -> Finding | None:
    """On a host, nvidia-modprobe makes nodes on demand, so their absence counts only after NVML has failed."""
    if snapshot.known_system.container:
        if "nvidiactl" not in present:
            return _not_in_container(snapshot, nvidia)
        needed, then = "nvidia-uvm", ", then start a new container"
    elif nvidia.nvml_error in (None, Nvml.LIBRARY_NOT_FOUND):
        return None
    else:
        needed, then = "nvidiactl", ""
    if needed in present:
        return None
    title = "torch cannot use the GPU: device nodes are missing"
    fix = by_hand(f"create them on the host{then}", "sudo nvidia-modprobe -u -c 0")
    return device_fault(snapshot, NOT_EXPOSED, title, f"there is no /dev/{needed}", fix)


def _in_libraries(context: Context, nvidia: Nvidia) -> Finding | None:
    snapshot, libcuda = context.snapshot, known(nvidia.libcuda)
    if nvidia.libcuda is None and nvidia.driver:
        return libcuda_not_mounted(snapshot) if snapshot.known_system.container else _no_libcuda(context, nvidia)
    if libcuda and libcuda.version and snapshot.known_system.wsl and libcuda.kind == "driver":
        return device_fault(
            snapshot,
            MISMATCH,
            "torch cannot use the GPU: a Linux driver hides WSL's own libcuda",
            f"{libcuda.path} is from Linux driver {libcuda.version}; WSL needs the one from Windows",
            drivers.put_on_path(snapshot, "/usr/lib/wsl/lib"),
            Fix("uninstall the Linux NVIDIA driver inside WSL"),
        )
    if clashes(context, libcuda, nvidia.driver) or cuda_failed_with(snapshot, 803, 804):
        return libcuda_mismatch(context, libcuda, nvidia.driver)
    return None


def _no_libcuda(context: Context, nvidia: Nvidia) -> Finding:
    system = context.snapshot.known_system
    library = "nvcuda.dll" if system.os == "windows" else "libcuda.so.1"
    where = "/usr/lib/wsl/lib" if system.wsl else "its folder"
    title = f"torch cannot use the GPU: the driver's {library} is missing"
    evidence = f"driver {nvidia.driver} is running, but the loader finds no {library}"
    add = Fix(f"if it is installed, add {where} to LD_LIBRARY_PATH") if system.os == "linux" else None
    return device_fault(context.snapshot, MISSING, title, evidence, install_driver(context), add)


def lacks_compute(snapshot: Snapshot) -> bool:
    value = snapshot.variable(_CAPABILITIES) or "all"
    return {"compute", "all"}.isdisjoint(re.findall(r"\w+", value))


def libcuda_not_mounted(snapshot: Snapshot) -> Finding:
    title = "torch cannot use the GPU: the container is not given libcuda"
    with_compute = by_hand(
        f"start the container with the compute capability, or set {_CAPABILITIES} so in the image",
        f"{_DOCKER} -e {_CAPABILITIES}=compute,utility IMAGE",
    )
    if lacks_compute(snapshot):
        evidence = f"{_CAPABILITIES}={snapshot.variable(_CAPABILITIES)} lacks `compute`"
        return device_fault(snapshot, NOT_EXPOSED, title, evidence, with_compute)
    mounted = Fix("if the driver is mounted at /usr/local/nvidia, add its lib64 to LD_LIBRARY_PATH")
    return device_fault(snapshot, NOT_EXPOSED, title, "the loader finds no libcuda.so.1", with_compute, mounted)


def clashes(context: Context, libcuda: Libcuda | None, driver: str | None) -> bool:
    """An older libcuda never works. A newer one is forward compatibility, which depends on the GPU."""
    if not (libcuda and libcuda.version and driver):
        return False
    if is_older(driver, libcuda.version):
        return drivers.allows_compat(context.matrix, context.snapshot.gpus_of("nvidia")) is False
    return is_older(libcuda.version, driver)


def libcuda_mismatch(context: Context, libcuda: Libcuda | None, driver: str | None) -> Finding:
    snapshot = context.snapshot
    title = "torch cannot use the GPU: libcuda does not match the running driver"
    if not (libcuda and libcuda.version and driver and libcuda.version != driver):
        reboot = Fix("reboot after a driver upgrade; otherwise take cuda-compat off the loader's path")
        return device_fault(snapshot, MISMATCH, title, [f"the loader picks {libcuda.path}"] if libcuda else [], reboot)
    evidence = [f"the loader picks {libcuda.path}, from driver {libcuda.version}; the kernel runs {driver}"]
    fixes: list[Fix | None] = [take_off_path(snapshot, libcuda)]
    if is_older(driver, libcuda.version):
        gpus = names(snapshot.gpus_of("nvidia"))
        evidence.append(f"a newer libcuda works only on data-centre GPUs, not on {gpus} (CUDA error 804)")
        fixes.append(install_driver(context, libcuda.version))
    else:
        evidence.append("a libcuda that is older than the kernel module never works (CUDA error 803)")
    return device_fault(snapshot, MISMATCH, title, evidence, *fixes)


def take_off_path(snapshot: Snapshot, libcuda: Libcuda) -> Fix:
    folder = libcuda.path.rpartition("/")[0]
    for name, culprit in (("LD_PRELOAD", libcuda.path), ("LD_LIBRARY_PATH", folder)):
        entries = (snapshot.variable(name) or "").split(":")
        if culprit and len(kept := [entry for entry in entries if entry.rstrip("/") != culprit]) < len(entries):
            step = SetVariable(name, ":".join(kept)) if any(kept) else UnsetVariable(name)
            return Fix(f"take {culprit} out of {name}", (step,))
    system = snapshot.known_system
    refresh = as_root(system, "ldconfig")
    if marker := next((name for name in ("stubs", "compat") if name in folder.split("/")), None):
        unlist = as_root(system, f"sed -i '/\\/{marker}/d' /etc/ld.so.conf.d/*.conf")
        return Fix(f"take {folder} out of the loader's configuration", (unlist, refresh))
    if libcuda.kind == "stub":
        return Fix("remove this link to the stub", (as_root(system, f"rm -- {quote(libcuda.path)}"), refresh))
    return Fix(f"uninstall the package that brought {libcuda.path}, and run ldconfig")


def _slow(snapshot: Snapshot, nvidia: Nvidia) -> Finding:
    fixes = [Fix("give it longer with --timeout")]
    if _is_native_linux(snapshot):
        persist = "turn persistence mode on: without it, each program wakes every GPU anew"
        fixes.append(by_hand(persist, "sudo nvidia-smi -pm 1"))
        fixes.append(by_hand("if nvidia-smi never answers either, look for Xid messages", _KERNEL_LOG))
    title = "the NVIDIA driver did not answer in time, so no GPU was tested"
    return warning(title, nvidia.failure or "NVML gave no answer", *fixes, id=UNRESPONSIVE, basis="observed")


def garbled(snapshot: Snapshot, failure: str) -> Finding:
    """NVML or nvidia-smi crashed, or answered nonsense."""
    fix = Fix("update or reinstall the NVIDIA driver" + ("" if _is_native_linux(snapshot) else " in Windows"))
    if _cuda_ran(snapshot):
        title = "CUDA works, but nvidia-smi and other clients of NVML may fail"
        return info(title, failure, fix, id=UNRESPONSIVE, basis="observed")
    title = "the NVIDIA driver's tools fail, though CUDA may work"
    return warning(title, failure, fix, id=UNRESPONSIVE, basis="observed", explains=("devices:cuda",))


def _lost(snapshot: Snapshot, nvidia: Nvidia) -> Finding | None:
    """A reboot is advised only where NVML itself says that the GPU is lost, or needs a reset."""
    errors = {state.index: state.error for state in nvidia.states if state.error in (*Nvml.LOSSES, Nvml.UNKNOWN_ERROR)}
    affected = [gpu.index in errors for gpu in nvidia.visible_gpus]
    if any(error in Nvml.LOSSES for error in (nvidia.nvml_error, *errors.values())):
        title, stands_in_the_way = "the driver has lost a GPU", not errors or any(affected)
        machine = " the host" if snapshot.known_system.container else ""
        on_linux = by_hand(f"read the kernel's Xid messages, then reboot{machine}", _KERNEL_LOG, REBOOT)
        on_windows = Fix("restart Windows; if it comes back, reinstall the driver")
    elif errors:
        title = "the driver cannot reach a GPU, and does not say why"
        stands_in_the_way = bool(affected) and all(affected)
        on_linux = by_hand("read the kernel's messages: Xid 79 means that the GPU has fallen off the bus", _KERNEL_LOG)
        on_windows = Fix("look at the GPU's status in Windows' Device Manager")
    else:
        return None
    evidence = [f"NVML cannot reach GPU {index} (error {error})" for index, error in errors.items()]
    evidence = evidence or [f"NVML fails with error {nvidia.nvml_error}"]
    fix = on_linux if _is_native_linux(snapshot) else on_windows
    finding = device_fault(snapshot, UNRESPONSIVE, title, evidence, fix, basis="observed")
    # Work on the GPUs that are left does not refute it.
    risk = as_risk(finding)
    return replace(risk, severity=finding.severity, blocks=finding.blocks) if stands_in_the_way else risk


def _withheld(snapshot: Snapshot, nvidia: Nvidia) -> Finding | None:
    system = snapshot.known_system
    counted_none = nvidia.driver_source == "nvml" and nvidia.gpus and not nvidia.lists_gpus
    refused_all = nvidia.states and all(state.error in Nvml.REFUSALS for state in nvidia.states)
    if system.jetson or not (counted_none or refused_all or nvidia.nvml_error in Nvml.REFUSALS):
        return None
    fixes = be_given_the_device(system, _DOCKER)
    if system.wsl and not system.container:
        fixes = [by_hand("update and restart WSL, from Windows", "wsl --update", "wsl --shutdown")]
    elif not system.container:
        fixes.append(by_hand("otherwise, see why the driver did not start it", _KERNEL_LOG))
    title = "torch cannot use the GPU: the driver does not offer it to this process"
    evidence = f"NVML fails with error {nvidia.nvml_error}" if nvidia.nvml_error else "NVML can open no GPU"
    return device_fault(snapshot, NOT_EXPOSED, title, evidence, *fixes, basis="observed")


def _is_native_linux(snapshot: Snapshot) -> bool:
    return snapshot.known_system.os == "linux" and not snapshot.known_system.wsl


def _cuda_ran(snapshot: Snapshot) -> bool:
    return any(result.key.startswith("matmul:cuda:") for result in snapshot.ran)


def cuda_failed_with(snapshot: Snapshot, *codes: int) -> bool:
    """torch words a failed start as "Unexpected error from cudaGetDeviceCount() ... Error 803: ..."."""
    failures = [result.detail + result.output for result in snapshot.smoke if result.outcome == "failed"]
    return any(f"Error {code}:" in text for text in failures for code in codes)
