"""The compiled GPU code of the packages beside torch."""

from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import PackageName
from envdoctor.model.runtime import Runtime
from envdoctor.model.variants import Backend

# `optional`: the package is made to work without it. `unused`: nothing in the package loads it, or it cannot be loaded.
Use = Literal["needed", "optional", "unused"]


@frozen
class KernelGroup:
    """The source files that were compiled for the same architectures."""

    # `sm_86` for machine code, `compute_90` for PTX, `gfx942`.
    archs: tuple[str, ...]
    count: int = 1


@frozen
class GpuCode:
    """That of one distribution. Of several builds, only the one that it will load."""

    name: PackageName
    version: str
    backend: Backend = "cuda"
    groups: tuple[KernelGroup, ...] = ()
    # `12.4`, or only `12`.
    cuda: str | None = None
    # The newest version of PTX in it.
    ptx: str | None = None
    use: Use = "needed"
    # It links to torch, or picks its build by torch's.
    follows_torch: bool = False
    # The variable that made it pick this build.
    chosen_by: str | None = None
    # False for a checkout, a file or a conda package.
    from_index: bool = True
    # Why some of its code could not be read. Completes "a library ...".
    unread: str | None = None

    @property
    def archs(self) -> tuple[str, ...]:
        return in_order({arch for group in self.groups for arch in group.archs})

    @property
    def runtime(self) -> Runtime:
        return Runtime(self.name, self.version, self.backend, cuda=self.cuda, archs=self.archs, ptx=self.ptx)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def in_order(archs: set[str]) -> tuple[str, ...]:
    """From old to new, and PTX last."""
    return tuple(sorted(archs, key=lambda arch: (arch.startswith("compute"), len(arch.rstrip("af")), arch)))
