"""The first thing that stands between this process and this machine's GPUs.

One fault has many symptoms: without a kernel module there are no device nodes either. So the order is decided here,
once, and each check reports only the obstacles that are its own.
"""

from enum import Enum, auto

from envdoctor.sdk.checking import Context
from envdoctor.sdk.facts import DeviceFile, Nvidia, Snapshot, Unknown, closed_files, known
from envdoctor.sdk.facts import nvidia as facts
from envdoctor.sdk.tables import first_driver, has_dropped
from envdoctor.sdk.versions import is_older
from envdoctor_checks.common.devices import system_of
from envdoctor_checks.nvidia.checks import drivers
from envdoctor_checks.nvidia.checks.common import cuda_failed_with, judged_gpus

LOST = (facts.NVML_GPU_IS_LOST, facts.NVML_RESET_REQUIRED)
_REFUSALS = (facts.NVML_NO_PERMISSION, facts.NVML_BLOCKED_BY_SYSTEM, facts.NVML_UNKNOWN_ERROR)


class Obstacle(Enum):
    TIMED_OUT = auto()
    # NVML crashed or answered nonsense, before it had listed the GPUs.
    GARBLED = auto()
    LOST = auto()
    NOT_LOADED = auto()
    WRONG_MODULE = auto()
    # The driver predates the GPU, or has dropped it.
    WRONG_BRANCH = auto()
    LIBCUDA_NOT_INSTALLED = auto()
    LIBCUDA_NOT_MOUNTED = auto()
    NVML_MISMATCH = auto()
    LIBCUDA_MISMATCH = auto()
    LINUX_DRIVER_IN_WSL = auto()
    NOT_IN_CONTAINER = auto()
    NODES_MISSING = auto()
    NODES_CLOSED = auto()
    WITHHELD = auto()


def obstacle(context: Context, nvidia: Nvidia) -> Obstacle | None:
    snapshot = context.snapshot
    if nvidia.timed_out:
        return Obstacle.TIMED_OUT
    found = None
    if _shows_a_gpu(snapshot, nvidia) and not (system_of(snapshot).jetson or nvidia.gpus_source == "device-tree"):
        found = _in_kernel(context, nvidia) or _in_devices(snapshot, nvidia) or _in_libraries(context, nvidia)
    return found or _in_answer(snapshot, nvidia)


def closed_nodes(nvidia: Nvidia) -> list[DeviceFile]:
    """Those that matter: a scheduler may close the nodes of the GPUs that belong to other jobs."""
    nodes = known(nvidia.nodes) or ()
    some_gpu_is_open = any(node.accessible and node.name[-1].isdigit() for node in nodes)
    names = [node.name for node in nodes if not node.accessible and not (some_gpu_is_open and node.name[-1].isdigit())]
    return closed_files((f"/dev/{name}" for name in names), nvidia.refusals)


def missing_nodes(snapshot: Snapshot, nvidia: Nvidia) -> list[str]:
    """On a host, nvidia-modprobe makes nodes on demand, so their absence counts only after NVML has failed."""
    if isinstance(nvidia.nodes, Unknown):
        return []
    if system_of(snapshot).container:
        needed = ["nvidiactl", "nvidia-uvm"]
    else:
        needed = ["nvidiactl"] if nvidia.nvml_error not in (None, facts.NVML_LIBRARY_NOT_FOUND) else []
    return [name for name in needed if all(node.name != name for node in nvidia.nodes)]


def unreachable_gpus(nvidia: Nvidia) -> dict[int, int | None]:
    """NVML's error for each, by index."""
    return {state.index: state.error for state in nvidia.states if state.error in (*LOST, facts.NVML_UNKNOWN_ERROR)}


def _needs_other_module(snapshot: Snapshot, nvidia: Nvidia) -> bool:
    numbers = drivers.generations(snapshot)
    if not numbers or nvidia.module is None or nvidia.module.is_open is None:
        return False
    return max(numbers) < drivers.TURING if nvidia.module.is_open else min(numbers) >= drivers.BLACKWELL


def _shows_a_gpu(snapshot: Snapshot, nvidia: Nvidia) -> bool:
    """The driver's libraries alone do not: many machines without a GPU have them."""
    if nvidia.gpus or nvidia.nvml_error in (facts.NVML_VERSION_MISMATCH, *LOST, *_REFUSALS):
        return True
    return snapshot.origin == "pasted" and nvidia.nvml_error == facts.NVML_DRIVER_NOT_LOADED


def _in_kernel(context: Context, nvidia: Nvidia) -> Obstacle | None:
    snapshot = context.snapshot
    if nvidia.nvml_error == facts.NVML_VERSION_MISMATCH:
        return Obstacle.NVML_MISMATCH
    if nvidia.lists_gpus:
        return None
    if nvidia.gpus_source is None:
        not_loaded = nvidia.nvml_error == facts.NVML_DRIVER_NOT_LOADED and not nvidia.module
        return Obstacle.NOT_LOADED if not_loaded else None
    if nvidia.driver and _branch_suits_none(context, nvidia.driver):
        return Obstacle.WRONG_BRANCH
    if _needs_other_module(snapshot, nvidia):
        return Obstacle.WRONG_MODULE
    if nvidia.gpus_source == "pci" and all(device.driver != "nvidia" for device in drivers.bus_gpus(snapshot)):
        return Obstacle.NOT_LOADED
    return Obstacle.NOT_IN_CONTAINER if not nvidia.driver and system_of(snapshot).container else None


def _branch_suits_none(context: Context, driver: str) -> bool:
    numbers = drivers.generations(context.snapshot)
    floors = [first_driver(context.matrix, gpu) for gpu in judged_gpus(context.snapshot)]
    return bool(numbers) and (
        has_dropped(context.matrix, driver, max(numbers)) or all(floor and is_older(driver, floor) for floor in floors)
    )


def _in_devices(snapshot: Snapshot, nvidia: Nvidia) -> Obstacle | None:
    if missing := missing_nodes(snapshot, nvidia):
        whole = "nvidiactl" in missing and system_of(snapshot).container
        return Obstacle.NOT_IN_CONTAINER if whole else Obstacle.NODES_MISSING
    nodes_unseen = isinstance(nvidia.nodes, Unknown)
    if closed_nodes(nvidia) or (nodes_unseen and nvidia.nvml_error == facts.NVML_NO_PERMISSION):
        return Obstacle.NODES_CLOSED
    return None


def _in_libraries(context: Context, nvidia: Nvidia) -> Obstacle | None:
    system, libcuda = system_of(context.snapshot), nvidia.libcuda
    if libcuda is None and nvidia.driver:
        return Obstacle.LIBCUDA_NOT_MOUNTED if system.container else Obstacle.LIBCUDA_NOT_INSTALLED
    if libcuda and not isinstance(libcuda, Unknown) and libcuda.version:
        if system.wsl and libcuda.kind == "driver":
            return Obstacle.LINUX_DRIVER_IN_WSL
        if nvidia.driver and clashes(context, libcuda.version, nvidia.driver):
            return Obstacle.LIBCUDA_MISMATCH
    return Obstacle.LIBCUDA_MISMATCH if cuda_failed_with(context.snapshot, 803, 804) else None


def clashes(context: Context, libcuda: str, driver: str) -> bool:
    """An older libcuda never works. A newer one is forward compatibility, which depends on the GPU."""
    if is_older(driver, libcuda):
        return drivers.allows_compat(context.matrix, judged_gpus(context.snapshot)) is False
    return is_older(libcuda, driver)


def _in_answer(snapshot: Snapshot, nvidia: Nvidia) -> Obstacle | None:
    if nvidia.failure and not nvidia.lists_gpus:
        return Obstacle.GARBLED
    if nvidia.nvml_error in LOST or unreachable_gpus(nvidia):
        return Obstacle.LOST
    counted_none = nvidia.driver_source == "nvml" and nvidia.gpus and not nvidia.lists_gpus
    refused_all = nvidia.states and all(state.error in _REFUSALS for state in nvidia.states)
    refused = counted_none or refused_all or nvidia.nvml_error in _REFUSALS
    return Obstacle.WITHHELD if refused and not system_of(snapshot).jetson else None
