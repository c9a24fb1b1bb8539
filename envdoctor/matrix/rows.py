"""What the look-ups return.

Platforms are 'linux-x86_64', 'linux-aarch64', 'windows-x86_64', 'macos-arm64' and 'macos-x86_64'.
Pythons are '3.12', '3.13t' (free-threaded) or, for an abi3 or pure wheel, '3.9+'.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from envdoctor.model.variants import Backend, parse_variant
from envdoctor.model.versions import release, release_satisfies


class TorchRelease(NamedTuple):
    version: str
    cuda: str | None  # of the Linux wheel on PyPI
    triton: str | None  # a specifier
    triton_pythons: str | None  # the Pythons on which torch asks for that triton, such as '<3.13'; None for all
    numpy2: bool
    numpy2_windows: bool
    pythons: Mapping[str, tuple[str, ...]]  # by platform
    glibc: Mapping[str, str]  # by platform
    source: str

    def triton_for(self, python: str) -> str | None:
        """The triton that this release asks for on that Python, under Linux."""
        return self.triton if not self.triton_pythons or release_satisfies(python, self.triton_pythons) else None


class TorchBuild(NamedTuple):
    version: str
    variant: str  # 'cpu', 'cu126', 'rocm6.4'
    platform: str
    pythons: tuple[str, ...]
    glibc: str | None
    archs: tuple[str, ...]  # empty when unknown
    on_pypi: bool  # plain `pip install torch==VERSION` gives this build on this platform
    index_url: str | None  # None when on PyPI
    cuda: str | None
    verified: bool  # an unverified build is never suggested and never the ground of an error
    source: str
    channel: str | None = None  # the conda channel that has it; None for a wheel

    @property
    def backend(self) -> Backend:
        variant = parse_variant(self.variant)
        return variant.backend if variant else "cpu"


class PackageRelease(NamedTuple):
    name: str
    version: str
    torch: str | None  # the specifier that torch must meet
    declared: bool  # the wheel itself declares that specifier; otherwise it is a hand-kept rule
    pythons: Mapping[str, tuple[str, ...]]  # of the wheels on PyPI, by platform
    requires_python: str | None  # kept where the wheels' tags promise more than this allows
    glibc: Mapping[str, str]  # by platform
    pins: Mapping[str, str]  # specifiers for other packages of the stack
    per_variant: bool  # the PyTorch index has a build of this package for each variant
    variants: tuple[str, ...]  # those of the torch that it was released with; empty unless per_variant
    cuda: str | None  # of the Linux wheel on PyPI; a major alone where no more is known
    exact_cuda: bool  # it refuses a torch of another CUDA minor, not only one of another major
    oldest_arch: str | None  # of the NVIDIA GPUs that it runs on, where it asks for more than torch does
    newest_arch: str | None
    released_with: tuple[str, ...]  # pins on packages outside the matrix that must be of the same release
    note: str | None
    source: str
    chips: tuple[str, ...] = ()  # of those that this package drives, the ones that this release does; empty for all
    any_build: bool = False  # its wheels add a build number to the version, so a pin on it ends in `.*`

    def supports(self, python: str, platform: str, glibc: str | None = None) -> bool:
        """Whether PyPI has a wheel for this Python ('3.12', '3.12.7', '3.13t'), platform and glibc."""
        if self.requires_python and not release_satisfies(python, self.requires_python):
            return False
        if glibc and release(glibc) < release(self.glibc.get(platform, "")):
            return False
        return any(_serves(offered, python) for offered in self.pythons.get(platform, ()))


def _serves(offered: str, python: str) -> bool:
    if offered.endswith("t") != python.endswith("t"):
        return False
    wanted = release(python)[:2]
    return wanted >= release(offered) if offered.endswith("+") else wanted == release(offered)


class TritonRelease(NamedTuple):
    version: str  # the minor: '3.1'
    ptxas: tuple[str, ...]  # the CUDA releases of the bundled ptxas programs, oldest first
    oldest_arch: str
    newest_arch: str  # that its compiler generates code for, given a ptxas that knows it
    missing_archs: tuple[str, ...]  # below newest_arch, yet out of its reach with any ptxas
    source: str


class CudaRelease(NamedTuple):
    version: str
    driver_linux: str | None  # the driver it was released with, which PTX needs; see Matrix.minimum_driver
    driver_windows: str | None
    ptx: str | None
    archs: tuple[str, ...]  # that its ptxas knows
    max_gcc: str | None  # a major version
    max_clang: str | None
    ptxas_wheel: str | None
    ptxas_path: str | None  # inside site-packages
    source: str


class DriverBranch(NamedTuple):
    branch: int
    cuda: str
    oldest_arch: str
    compat_on: tuple[str, ...]  # the kernel branches that its cuda-compat runs on; empty if not known
    source: str


class GpuModel(NamedTuple):
    name: str
    vendor: str  # 'nvidia' or 'amd'
    arch: str
    datacenter: bool | None  # forward compatibility is allowed; None where that depends on the card
    source: str


class Table(NamedTuple):
    name: str
    description: str
    rows: list[dict[str, Any]]  # JSON-able; the first item of a row is its key, and the last its source
