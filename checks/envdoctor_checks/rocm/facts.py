"""AMD GPUs as the kernel shows them, and the ROCm that torch would use."""

import re
from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from envdoctor.sdk.facts import INCIDENTAL, DeviceFile, FilePath, Gpu, Torch, frozen
from envdoctor.sdk.versions import release, release_of_variant

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
RUNTIME_FILTER = "ROCR_VISIBLE_DEVICES"
# They choose among what the runtime's filter leaves. The first that is set counts.
HIP_FILTERS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_NO_KFD = DeviceFile("/dev/kfd")


@frozen
class Rocm:
    # With their real targets, whatever an override says. The visible ones come first, in torch's order.
    gpus: tuple[Gpu, ...] = field(default=(), metadata=INCIDENTAL)
    # Where they were found. The bus gives no targets.
    gpus_source: Literal["kfd", "pci"] | None = field(default=None, metadata=INCIDENTAL)
    # The number in each GPU's own HSA_OVERRIDE_GFX_VERSION_n, in the order of `Gpu.index`.
    node_ids: tuple[int, ...] = ()
    kfd: DeviceFile = _NO_KFD
    render_nodes: tuple[DeviceFile, ...] = ()
    # How many nodes of the topology may not be read, as in a container that was not given them.
    withheld: int = 0
    # The variable that leaves no GPU visible.
    hidden_by: str | None = None
    # The targets that torch's rocBLAS has files for; empty if its files were not found.
    blas_targets: tuple[str, ...] = ()
    # Where torch's own kernels come in `amd-torch-device-*` packages: those that its metadata names for each target.
    device_packages: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The release of the ROCm that is installed outside the environment.
    system_release: str | None = None
    # Under WSL: the wheel's HSA runtime, and the system's that it hides.
    wsl_runtimes: Mapping[str, FilePath] = field(default_factory=dict)
    # Under WSL: librocdxg is installed, and torch's own runtime is new enough to load it.
    uses_rocdxg: bool = False

    @property
    def is_reachable(self) -> bool:
        return self.kfd.state == "usable" and any(node.state == "usable" for node in self.render_nodes)

    @property
    def offers_a_gpu(self) -> bool:
        """Whether a ROCm build of torch ought to find one."""
        under_wsl = bool(self.wsl_runtimes) or self.uses_rocdxg
        return under_wsl or (self.is_reachable and any(gpu.visible for gpu in self.gpus))


def rocm_release(torch: Torch) -> tuple[int, ...]:
    return release(release_of_variant(torch.variant, "rocm"))


def target_name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def overridden_target(value: str) -> str | None:
    """The target that a value of the override names; None if the runtime's sscanf would reject it."""
    found = re.fullmatch(r"\s*\+?(\d{1,9})\.\s*(\d{1,9})\.\s*(\d{1,9})", value, re.ASCII)
    if not found:
        return None
    major, minor, stepping = map(int, found.groups())
    return target_name(major, minor, stepping) if major < 64 and max(minor, stepping) < 256 else None


def override_for(target: str) -> str:
    return f"{target[3:-2]}.{int(target[-2], 16)}.{int(target[-1], 16)}"
