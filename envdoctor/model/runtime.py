"""What torch, other frameworks and packages with GPU code are built for. Checks ask a `Runtime`, and never torch."""

from dataclasses import field
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import FATAL, INCIDENTAL, NOT_PROBED, FilePath, PackageName, Unknown
from envdoctor.model.variants import Backend, is_official, variant_of
from envdoctor.model.versions import minor

_INDEXES_WITH_A_PATCH = ("rocm5.4.2", "rocm6.2.4")


@frozen
class Runtime:
    # That of its pack, and the one by which findings call it.
    name: str
    version: str
    backend: Backend | Unknown = NOT_PROBED
    # The name of its wheel index: `cu124`.
    variant: str | None = None
    cuda: str | None = None
    # `sm_86` for machine code, `compute_90` for PTX, `gfx942`.
    archs: tuple[str, ...] | Unknown = NOT_PROBED
    folder: FilePath | None = None
    # Patterns of its smoke tests on a CUDA device, beside torch's.
    gpu_tests: tuple[str, ...] = ()
    # For the head of a report: its language, and what it is.
    headline: tuple[str, str] | None = None
    # The version of its PTX, where that was read. Otherwise it follows from `cuda`.
    ptx: str | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@frozen
class Torch:
    # As `torch.__version__` gives it: `2.5.1+cu124`.
    version: str = field(metadata=FATAL)
    backend: Backend | Unknown = field(default=NOT_PROBED, metadata=FATAL)
    cuda: str | None = field(default=None, metadata=FATAL)
    hip: str | None = field(default=None, metadata=FATAL)
    # `sm_86` for machine code, `compute_90` for PTX, `gfx942`.
    archs: tuple[str, ...] | Unknown = NOT_PROBED
    # The Pythons that its `_C` modules are built for: `3.12`.
    pythons: tuple[str, ...] = field(default=(), metadata=INCIDENTAL)
    # The first Python that its torch.compile refuses.
    compile_below: str | None = field(default=None, metadata=INCIDENTAL)
    cxx11_abi: bool | None = None
    debug: bool | None = None
    git: str | None = field(default=None, metadata=INCIDENTAL)
    folder: FilePath | None = None

    @property
    def variant(self) -> str | None:
        """The name of its wheel index: `cpu`, `cu124`, `rocm6.4`."""
        if self.backend == "cuda":
            return "cu" + minor(self.cuda).replace(".", "") if self.cuda else None
        if self.backend == "rocm":
            tag = variant_of(self.version)
            if tag and tag.name in _INDEXES_WITH_A_PATCH and is_official(self.version):
                return tag.name
            return "rocm" + minor(tag.release if tag and tag.backend == "rocm" else self.hip)
        return None if isinstance(self.backend, Unknown) else self.backend

    @property
    def runtime(self) -> Runtime:
        return Runtime("torch", self.version, self.backend, self.variant, self.cuda, self.archs, self.folder)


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
