"""A driver or NVSwitch fabric that is installed, but not in working order."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, Manual, NotChecked, check
from envdoctor.sdk.facts import Nvidia, Snapshot
from envdoctor_checks.common.devices import as_risk, system_of
from envdoctor_checks.nvidia.checks.common import cuda_failed_with, cuda_ran, device_fault, judged_gpus, this_machine
from envdoctor_checks.nvidia.checks.drivers import REBOOT
from envdoctor_checks.nvidia.checks.obstacles import LOST, Obstacle, obstacle, unreachable_gpus

ID = "driver-unresponsive"
_START_FABRIC_MANAGER = Manual("sudo systemctl enable --now nvidia-fabricmanager")
_KERNEL_LOG = Manual("sudo dmesg | grep NVRM")


@check(
    ID,
    what="A GPU has fallen off the bus; or NVML or nvidia-smi outlasts `--timeout`, crashes or answers nonsense.",
    why="A lost GPU fails every CUDA program. The rest prove nothing about CUDA: a healthy driver is slow to wake "
    "without persistence mode, and NVML crashes in some releases for WSL while CUDA works.",
    fix="Read the kernel's Xid messages. Reboot if a GPU is lost, and turn persistence mode on if the driver is slow.",
    sources=(
        "https://docs.nvidia.com/deploy/xid-errors/analyzing-xid-catalog.html",
        "https://github.com/Azure/aks-gpu/pull/105",
        "https://github.com/microsoft/WSL/issues/11277",
    ),
    guards=("device",),
)
def driver_unresponsive(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if not (nvidia := this_machine(context)):
        return
    found = obstacle(context, nvidia)
    if found is Obstacle.TIMED_OUT:
        yield _slow(snapshot, nvidia)
        raise NotChecked("the NVIDIA driver did not answer in time")
    if found is Obstacle.LOST:
        yield _lost(snapshot, nvidia)
    elif nvidia.failure and found in (None, Obstacle.GARBLED):
        yield _garbled(snapshot, nvidia.failure)
        if found:
            raise NotChecked("the NVIDIA driver gave no usable answer")


def _is_native_linux(snapshot: Snapshot) -> bool:
    system = system_of(snapshot)
    return system.os == "linux" and not system.wsl


def _slow(snapshot: Snapshot, nvidia: Nvidia) -> Finding:
    fixes = [Fix("give it longer with --timeout")]
    if _is_native_linux(snapshot):
        persist = Manual("sudo nvidia-smi -pm 1")
        fixes.append(Fix("turn persistence mode on: without it, each program wakes every GPU anew", (persist,)))
        fixes.append(Fix("if nvidia-smi never answers either, look for Xid messages", (_KERNEL_LOG,)))
    title = "the NVIDIA driver did not answer in time, so no GPU was tested"
    return Finding(ID, "warning", "observed", title, (nvidia.failure or "NVML gave no answer",), tuple(fixes))


def _garbled(snapshot: Snapshot, failure: str) -> Finding:
    fix = Fix("update or reinstall the NVIDIA driver" + ("" if _is_native_linux(snapshot) else " in Windows"))
    if cuda_ran(snapshot):
        title = "CUDA works, but nvidia-smi and other clients of NVML may fail"
        return Finding(ID, "info", "observed", title, (failure,), (fix,))
    title = "the NVIDIA driver's tools fail, though CUDA may work"
    return Finding(ID, "warning", "observed", title, (failure,), (fix,), explains=("devices:cuda",))


def _lost(snapshot: Snapshot, nvidia: Nvidia) -> Finding:
    errors = unreachable_gpus(nvidia)
    evidence = [f"NVML cannot reach GPU {index} (error {error})" for index, error in errors.items()]
    affected = [gpu.index in errors for gpu in nvidia.gpus if gpu.visible]
    if any(error in LOST for error in (nvidia.nvml_error, *errors.values())):
        title, fix = "the driver has lost a GPU", _reset(snapshot)
        stands_in_the_way = not errors or any(affected)
    else:
        title, fix = "the driver cannot reach a GPU, and does not say why", _read_the_log(snapshot)
        stands_in_the_way = bool(affected) and all(affected)
    evidence = evidence or [f"NVML fails with error {nvidia.nvml_error}"]
    finding = device_fault(snapshot, ID, title, evidence, fix, basis="observed")
    # Work on the GPUs that are left does not refute it.
    risk = as_risk(finding)
    return replace(risk, severity=finding.severity, blocks=finding.blocks) if stands_in_the_way else risk


def _reset(snapshot: Snapshot) -> Fix:
    """Only where NVML itself says that the GPU is lost, or needs a reset."""
    if not _is_native_linux(snapshot):
        return Fix("restart Windows; if it comes back, reinstall the driver")
    machine = " the host" if system_of(snapshot).container else ""
    return Fix(f"read the kernel's Xid messages, then reboot{machine}", (_KERNEL_LOG, REBOOT))


def _read_the_log(snapshot: Snapshot) -> Fix:
    if not _is_native_linux(snapshot):
        return Fix("look at the GPU's status in Windows' Device Manager")
    return Fix("read the kernel's messages: Xid 79 means that the GPU has fallen off the bus", (_KERNEL_LOG,))


@check(
    "fabric-manager",
    what="The GPUs are joined by NVSwitches, and Fabric Manager has not set the fabric up.",
    why="CUDA then fails to start with error 802, though nvidia-smi looks fine. The service's version must be "
    "exactly the driver's, so it often stops after a driver upgrade.",
    fix="Install the Fabric Manager of the driver's own version on the host, and start it.",
    advice=Fix("install the fabric manager of exactly the driver's version, and start it", (_START_FABRIC_MANAGER,)),
    sources=(
        "https://docs.nvidia.com/datacenter/tesla/fabric-manager-user-guide/",
        "https://github.com/NVIDIA/NVSentinel/issues/883",
    ),
    guards=("device",),
)
def fabric_manager(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    nvidia = this_machine(context)
    if not nvidia or not judged_gpus(snapshot) or obstacle(context, nvidia):
        return
    evidence = _fabric_trouble(nvidia)
    if evidence or cuda_failed_with(snapshot, 802):
        version = f"version {nvidia.driver}" if nvidia.driver else "the driver's version"
        yield device_fault(
            snapshot,
            "fabric-manager",
            "CUDA will not start (error 802): the NVSwitch fabric is not ready",
            evidence,
            Fix(f"on the host, install Fabric Manager of exactly {version}, and start it", (_START_FABRIC_MANAGER,)),
            Fix("if it does not stay up, read why", (Manual("journalctl -u nvidia-fabricmanager -n 20"),)),
        )


def _fabric_trouble(nvidia: Nvidia) -> list[str]:
    visible = {gpu.index for gpu in nvidia.gpus if gpu.visible}
    # MIG instances use no NVLink.
    states = [state for state in nvidia.states if state.index in visible and state.mig_instances is None]
    if (nvidia.states and not states) or (states and all(state.fabric == "ready" for state in states)):
        return []
    evidence = []
    if waiting := [str(state.index) for state in states if state.fabric in ("pending", "failed")]:
        evidence.append(f"NVML says that GPU {', '.join(waiting)} has not joined the fabric")
    if nvidia.fabric_manager is False:
        evidence.append(f"the machine has {nvidia.nvswitches} NVSwitches, but nv-fabricmanager is not running")
    return evidence
