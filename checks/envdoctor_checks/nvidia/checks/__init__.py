"""This machine's NVIDIA driver, and whether it lets this process reach the GPUs."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, NotChecked, UnsetVariable, by_hand, check
from envdoctor.sdk.facts import Nvidia, Snapshot, known
from envdoctor_checks.common.devices import as_risk, names
from envdoctor_checks.nvidia.checks import drivers, obstacles
from envdoctor_checks.nvidia.checks.compatibility import driver_ptx_too_new, driver_too_old, gpu_arch_unsupported
from envdoctor_checks.nvidia.checks.drivers import device_fault, for_another_vendor
from envdoctor_checks.nvidia.checks.obstacles import MISMATCH, MISSING, NOT_EXPOSED, UNRESPONSIVE, obstacle

_START_FABRIC_MANAGER = "sudo systemctl enable --now nvidia-fabricmanager"


def _this_machine(context: Context) -> Nvidia | None:
    """This machine's driver and GPUs, unless they do not count."""
    snapshot = context.snapshot
    return None if snapshot.target or for_another_vendor(snapshot) else context.need(snapshot.nvidia)


def _own_obstacle(context: Context, id: str) -> list[Finding]:
    nvidia = _this_machine(context)
    found = obstacle(context, nvidia) if nvidia else None
    return [found] if found and found.id == id else []


@check(
    UNRESPONSIVE,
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
    if not (nvidia := _this_machine(context)):
        return
    found = obstacle(context, nvidia)
    if found is None and nvidia.failure:
        yield obstacles.garbled(context.snapshot, nvidia.failure)
    elif found and found.id == UNRESPONSIVE:
        yield found
        if nvidia.timed_out:
            raise NotChecked("the NVIDIA driver did not answer in time")
        if nvidia.failure and not nvidia.lists_gpus:
            raise NotChecked("the NVIDIA driver gave no usable answer")


@check(
    MISSING,
    what="The machine has an NVIDIA GPU, but no driver that can run it: none is loaded, nouveau or vfio-pci holds "
    "the GPU, the kernel modules are of the wrong kind, or libcuda is not installed. For an AMD GPU, amdgpu does not "
    "offer it for compute.",
    why="torch's wheels bring the CUDA libraries, but never the driver. Blackwell needs the open kernel modules, "
    "and GPUs before Turing need the proprietary ones.",
    fix="Install the NVIDIA driver for the running kernel and reboot; with Secure Boot, enrol its key.",
    sources=("https://github.com/NVIDIA/open-gpu-kernel-modules#compatible-gpus",),
    guards=("device",),
)
def driver_missing(context: Context) -> list[Finding]:
    return _own_obstacle(context, MISSING)


@check(
    MISMATCH,
    what="libcuda or NVML comes from another driver release than the kernel module: NVML's \"Driver/library version "
    'mismatch", and CUDA errors 803 and 804.',
    why="The two halves of the driver must match. They part after an upgrade without a reboot, or when a stray "
    "libcuda comes first. A newer one from cuda-compat is allowed, but only on data-centre GPUs.",
    fix="Reboot, if the driver was updated; in a container, take cuda/compat off the loader's path.",
    leads_to=("driver-missing", "gpu-not-exposed", "driver-too-old"),
    sources=(drivers.FORWARD_COMPATIBILITY,),
    guards=("device",),
)
def driver_library_mismatch(context: Context) -> Iterator[Finding]:
    snapshot, libcuda = context.snapshot, known(context.snapshot.known_nvidia.libcuda)
    yield from _own_obstacle(context, MISMATCH)
    if snapshot.target and libcuda and libcuda.kind == "compat" and not for_another_vendor(snapshot):
        driver = context.need(snapshot.driver) if libcuda.version else None
        if obstacles.clashes(context, libcuda, driver):
            yield obstacles.libcuda_mismatch(context, libcuda, driver)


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
    snapshot, libcuda = context.snapshot, known(context.snapshot.known_nvidia.libcuda)
    if libcuda and libcuda.kind == "stub" and not (drivers.has_no_gpu(snapshot) or for_another_vendor(snapshot)):
        title = "torch cannot use the GPU: a stub libcuda hides the driver"
        evidence = f"the loader picks {libcuda.path}, which is only for linking (CUDA error 34)"
        yield device_fault(snapshot, "driver-stub", title, evidence, obstacles.take_off_path(snapshot, libcuda))


@check(
    NOT_EXPOSED,
    what="The machine has a GPU and a driver, but this process cannot reach it: a container started without it or "
    "without libcuda, device nodes that are missing or closed, by their mode or by a cgroup, CUDA_VISIBLE_DEVICES, "
    "an empty MIG layout, or the compute mode Prohibited.",
    why="torch sees no GPU, and many programs then run on the CPU without a word. Hiding the GPUs on purpose is "
    "only noted, unless `device` is required.",
    fix="Pass the GPU in (`--gpus all`, with the NVIDIA Container Toolkit, or the scheduler's GPU option), and check "
    "CUDA_VISIBLE_DEVICES.",
    sources=(
        "https://docs.nvidia.com/datacenter/cloud-native/container-toolkit/latest/docker-specialized.html",
        "https://docs.nvidia.com/cuda/cuda-programming-guide/05-appendices/environment-variables.html",
    ),
    guards=("device",),
)
def gpu_not_exposed(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if snapshot.target and obstacles.lacks_compute(snapshot) and not for_another_vendor(snapshot):
        # The command that starts the container may still override it.
        yield replace(obstacles.libcuda_not_mounted(snapshot), severity="warning")
    if nvidia := _this_machine(context):
        yield from _own_obstacle(context, NOT_EXPOSED) or _hidden(snapshot, nvidia) or _closed_by_mode(snapshot, nvidia)


def _hidden(snapshot: Snapshot, nvidia: Nvidia) -> list[Finding]:
    if nvidia.visible_gpus or not nvidia.gpus:
        return []
    title = "torch sees no GPU: CUDA_VISIBLE_DEVICES hides them all"
    evidence = (
        f"CUDA_VISIBLE_DEVICES={snapshot.variable('CUDA_VISIBLE_DEVICES')!r} selects none of: {names(nvidia.gpus)}"
    )
    fix = Fix("show every GPU", (UnsetVariable("CUDA_VISIBLE_DEVICES"),))
    finding = device_fault(snapshot, NOT_EXPOSED, title, evidence, fix)
    rule = f"indexes here go from 0 to {len(nvidia.gpus) - 1}; an invalid entry ends the list, and a repeat voids it"
    return [replace(finding, severity="info") if drivers.hidden_on_purpose(snapshot) else finding.with_evidence(rule)]


def _closed_by_mode(snapshot: Snapshot, nvidia: Nvidia) -> Iterator[Finding]:
    evidence, commands = [], []
    for state in nvidia.visible_states:
        if state.compute_mode == "prohibited":
            evidence.append(f"GPU {state.index} is in the compute mode Prohibited")
            commands.append(f"sudo nvidia-smi -i {state.index} -c DEFAULT")
        elif state.mig_instances == 0:
            evidence.append(f"GPU {state.index} has MIG on, but no instance")
            commands.append(f"sudo nvidia-smi -i {state.index} -mig 0")
    if evidence:
        fix = by_hand("return to the default mode", *commands)
        finding = device_fault(snapshot, NOT_EXPOSED, "a GPU's mode lets no process use it", evidence, fix)
        yield finding if len(evidence) == len(nvidia.visible_states) else as_risk(finding)


@check(
    "fabric-manager",
    what="The GPUs are joined by NVSwitches, and Fabric Manager has not set the fabric up.",
    why="CUDA then fails to start with error 802, though nvidia-smi looks fine. The service's version must be "
    "exactly the driver's, so it often stops after a driver upgrade.",
    fix="Install the Fabric Manager of the driver's own version on the host, and start it.",
    advice=by_hand("install the fabric manager of exactly the driver's version, and start it", _START_FABRIC_MANAGER),
    sources=(
        "https://docs.nvidia.com/datacenter/tesla/fabric-manager-user-guide/",
        "https://github.com/NVIDIA/NVSentinel/issues/883",
    ),
    guards=("device",),
)
def fabric_manager(context: Context) -> Iterator[Finding]:
    snapshot, nvidia = context.snapshot, _this_machine(context)
    if not nvidia or not snapshot.gpus_of("nvidia") or obstacle(context, nvidia):
        return
    evidence = _fabric_trouble(nvidia)
    if evidence or obstacles.cuda_failed_with(snapshot, 802):
        title = "CUDA will not start (error 802): the NVSwitch fabric is not ready"
        version = f"version {nvidia.driver}" if nvidia.driver else "the driver's version"
        start = by_hand(
            f"on the host, install Fabric Manager of exactly {version}, and start it", _START_FABRIC_MANAGER
        )
        read_why = by_hand("if it does not stay up, read why", "journalctl -u nvidia-fabricmanager -n 20")
        yield device_fault(snapshot, "fabric-manager", title, evidence, start, read_why)


def _fabric_trouble(nvidia: Nvidia) -> list[str]:
    # MIG instances use no NVLink.
    states = [state for state in nvidia.visible_states if state.mig_instances is None]
    if nvidia.states and all(state.fabric == "ready" for state in states):
        return []
    evidence = []
    if waiting := [str(state.index) for state in states if state.fabric in ("pending", "failed")]:
        evidence.append(f"NVML says that GPU {', '.join(waiting)} has not joined the fabric")
    if nvidia.fabric_manager is False:
        evidence.append(f"the machine has {nvidia.nvswitches} NVSwitches, but nv-fabricmanager is not running")
    return evidence


CHECKS = (
    driver_unresponsive,
    driver_missing,
    driver_library_mismatch,
    driver_stub,
    gpu_not_exposed,
    gpu_arch_unsupported,
    driver_too_old,
    driver_ptx_too_new,
    fabric_manager,
)
