"""The NVIDIA driver and its GPUs."""

from dataclasses import field
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import HARMLESS, INCIDENTAL, NOT_PROBED, PER_NODE, FilePath, Unknown, known
from envdoctor.model.gpu import Gpu
from envdoctor.model.system import DeviceFile, PciDevice

PCI_VENDOR = 0x10DE
NvidiaSource = Literal["nvml", "nvidia-smi", "procfs", "sysfs", "pci", "device-tree"]
ComputeMode = Literal["default", "exclusive", "prohibited"]


class Nvml:
    """Its error codes."""

    NO_PERMISSION = 4
    DRIVER_NOT_LOADED = 9
    LIBRARY_NOT_FOUND = 12
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
    BLOCKED_BY_SYSTEM = 17
    VERSION_MISMATCH = 18
    UNKNOWN_ERROR = 999
    LOSSES = (GPU_IS_LOST, RESET_REQUIRED)
    REFUSALS = (NO_PERMISSION, BLOCKED_BY_SYSTEM, UNKNOWN_ERROR)


@frozen
class KernelModule:
    version: str
    # The open modules, or the proprietary ones; None when it could not be told.
    is_open: bool | None = field(default=None, metadata=HARMLESS)


@frozen
class Libcuda:
    """The driver's user-space half."""

    path: FilePath
    kind: Literal["driver", "compat", "stub"] = "driver"
    # The driver release in the name of its file: `575.57.08`.
    version: str | None = None
    # The newest CUDA that it implements: `12.9`.
    cuda: str | None = None


@frozen
class DeviceNode:
    # Under /dev: `nvidiactl`, `nvidia0`, `nvidia-uvm`.
    name: str
    # Whether this user may read and write it.
    accessible: bool = True


@frozen
class GpuState:
    """What the driver says of the GPU with this index."""

    index: int
    # NVML's code, when it could not reach the GPU.
    error: int | None = None
    # The number of MIG instances; None when MIG is off.
    mig_instances: int | None = None
    compute_mode: ComputeMode | None = None
    # Its registration with an NVSwitch fabric; None when it reports none.
    fabric: Literal["pending", "ready", "failed"] | None = None


@frozen
class Nvidia:
    # `560.35.03`; None when no driver is loaded.
    driver: str | None = None
    gpus: tuple[Gpu, ...] = field(default=(), metadata=INCIDENTAL)
    # The driver did not answer in time, so nothing else should call into it.
    hung: bool = False
    # How NVML or nvidia-smi timed out, crashed or answered nonsense: "NVML gave no answer in 300 s".
    failure: str | None = None
    timed_out: bool = False
    driver_source: NvidiaSource | None = field(default=None, metadata=INCIDENTAL)
    gpus_source: NvidiaSource | None = field(default=None, metadata=INCIDENTAL)
    # The newest CUDA that the driver implements, as nvidia-smi's header shows it.
    cuda: str | None = None
    # Why NVML, or nvidia-smi, could not start.
    nvml_error: int | None = None
    # The driver release in the name of libnvidia-ml's file.
    nvml_version: str | None = None
    states: tuple[GpuState, ...] = ()
    module: KernelModule | None = None
    nodes: tuple[DeviceNode, ...] | Unknown = field(default=NOT_PROBED, metadata=PER_NODE)
    # The one that the examined interpreter loads.
    libcuda: Libcuda | Unknown | None = NOT_PROBED
    # An installed cuda-compat, on the loader's path or not.
    compat: Libcuda | None = None
    nvswitches: int = 0
    # Whether nv-fabricmanager runs; None without NVSwitches, or where the host's processes cannot be seen.
    fabric_manager: bool | None = None
    # Why each node that is not accessible is closed.
    refusals: tuple[DeviceFile, ...] = ()
    # The version of the kernel module on disk, which a reboot would load. Read only when NVML does not match.
    module_on_disk: str | None = None

    @property
    def lists_gpus(self) -> bool:
        """Whether the driver itself named the GPUs, which proves that this process can reach it."""
        return self.gpus_source in ("nvml", "nvidia-smi")

    @property
    def visible_gpus(self) -> tuple[Gpu, ...]:
        return tuple(gpu for gpu in self.gpus if gpu.visible)

    @property
    def visible_states(self) -> list[GpuState]:
        return [state for state in self.states if any(gpu.index == state.index for gpu in self.visible_gpus)]


def gpus_on_bus(pci: tuple[PciDevice, ...] | Unknown) -> list[PciDevice]:
    return [each for each in known(pci) or () if each.vendor == PCI_VENDOR and each.is_display]
