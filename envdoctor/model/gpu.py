"""Accelerators, real or imagined."""

import re
from collections.abc import Iterable, Sequence

from envdoctor import catalogue
from envdoctor.frozen import frozen
from envdoctor.model.fact import HostName


@frozen
class Gpu:
    name: str
    # `nvidia`, `amd`, ...
    vendor: str = "nvidia"
    # `sm_89`, `gfx942`; None when it could not be told.
    arch: str | None = None
    index: int | None = None
    memory: int | None = None
    memory_free: int | None = None
    # False when a variable such as CUDA_VISIBLE_DEVICES hides it from torch.
    visible: bool = True

    @property
    def is_integrated(self) -> bool:
        vendor = catalogue.vendors().get(self.vendor)
        return bool(vendor and self.arch and re.fullmatch(vendor.integrated, self.arch))

    @property
    def is_incidental(self) -> bool:
        """Whether its presence says nothing of what the user means to compute on."""
        return self.is_integrated and self.arch != catalogue.vendors()[self.vendor].integrated_for_compute

    def __str__(self) -> str:
        return f"{self.name} ({self.arch})" if self.arch and self.arch != self.name else self.name


@frozen
class Target:
    """The machine to judge for, in place of this one. Either part may be left open."""

    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    name: HostName | None = None

    def __str__(self) -> str:
        driver = [f"driver {self.driver}"] if self.driver else []
        return ", ".join([*map(str, self.gpus), *driver])


def without_spare_integrated(gpus: Iterable[Gpu]) -> tuple[Gpu, ...]:
    """An integrated GPU counts only where there is no other."""
    everyone = tuple(gpus)
    return tuple(gpu for gpu in everyone if not gpu.is_integrated) or everyone


def source_build(gpus: Sequence[Gpu]) -> str | None:
    """The advice for GPUs that no wheel suits."""
    for vendor in catalogue.vendors().values():
        archs = ";".join(sorted({gpu.arch for gpu in gpus if gpu.arch and gpu.vendor == vendor.name}))
        if archs and vendor.arch_variable:
            return f'no known wheel suits: build torch from source, with {vendor.arch_variable}="{archs}"'
    return None
