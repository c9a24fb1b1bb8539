"""What the look-ups return, and how the compact rows of torch and its companions expand to it.

Platforms are 'linux-x86_64', 'linux-aarch64', 'windows-x86_64', 'macos-arm64' and 'macos-x86_64'.
Pythons are '3.12', '3.13t' (free-threaded) or, for an abi3 or pure wheel, '3.9+'.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from envdoctor import catalogue
from envdoctor.matrix.archs import expand_archs
from envdoctor.matrix.schema import PLATFORMS, Row, Rows
from envdoctor.model.fix import TORCH_INDEX
from envdoctor.model.variants import Backend, parse_variant, release_of_variant
from envdoctor.model.versions import minor, release, release_satisfies
from envdoctor.validation import words

Record = TypeVar("Record", bound=NamedTuple)

# PyPI's aarch64 wheel was a CPU build until its METADATA began to ask for NVIDIA's libraries.
_PYPI_AARCH64_HAS_CUDA_FROM = (2, 11)


def record(kind: type[Record], row: Row, **derived: object) -> Record:
    """Each field as it is derived, or else as the row has it. One that neither gives has its default, or is None."""
    fields = kind._field_defaults | row | derived
    return kind._make(map(fields.get, kind._fields))


def pythons_of(row: Row) -> dict[str, tuple[str, ...]]:
    return {platform: words(pythons) for platform, pythons in row.get("pythons", {}).items()}


class TorchRelease(NamedTuple):
    version: str
    cuda: str | None  # of the Linux wheel on PyPI
    triton: str | None  # a specifier
    triton_pythons: str | None  # the Pythons on which torch asks for that triton, such as '<3.13'; None for all
    pythons: Mapping[str, tuple[str, ...]]  # by platform
    glibc: Mapping[str, str] = {}  # by platform
    libraries: tuple[str, ...] = ()  # the exact pins on NVIDIA's wheels that PyPI's wheel for linux-x86_64 has

    def triton_for(self, python: str) -> str | None:
        """The triton that this release asks for on that Python, under Linux."""
        return self.triton if not self.triton_pythons or release_satisfies(python, self.triton_pythons) else None

    def builds(self, table: Mapping[str, Row]) -> Iterator["TorchBuild"]:
        """The CPU build and PyPI's build on each platform, and the variants listed for this minor or this patch."""
        variants: Rows = {}
        for version in (minor(self.version), self.version):
            for key, row in table.items():
                built, _, variant = key.partition("+")
                if built == version:
                    variants[variant] = variants.get(variant, {}) | row
        for platform in (platform for platform in PLATFORMS if platform in self.pythons):
            listed = [variant for variant, row in variants.items() if platform in row]
            for variant in dict.fromkeys(["cpu", *listed, self._variant_on_pypi(platform)]):
                yield self._build(platform, variant, variants.get(variant, {}))

    def _variant_on_pypi(self, platform: str) -> str:
        has_cuda = platform == "linux-x86_64" or (
            platform == "linux-aarch64" and release(self.version) >= _PYPI_AARCH64_HAS_CUDA_FROM
        )
        return f"cu{self.cuda.replace('.', '')}" if has_cuda and self.cuda else "cpu"

    def _build(self, platform: str, variant: str, row: Row) -> "TorchBuild":
        pythons = tuple(each for each in self.pythons[platform] if release_satisfies(each, row.get("pythons", "")))
        build = TorchBuild.of(self.version, variant, platform, pythons, {"glibc": self.glibc.get(platform), **row})
        if variant == self._variant_on_pypi(platform):
            return build._replace(on_pypi=True)
        return build._replace(index_url=row.get("index_url", f"{TORCH_INDEX}/{variant}"))


class TorchBuild(NamedTuple):
    version: str
    variant: str  # 'cpu', 'cu126', 'rocm6.4'
    platform: str
    pythons: tuple[str, ...]
    glibc: str | None
    archs: tuple[str, ...]  # empty when unknown
    cuda: str | None
    verified: bool  # an unverified build is never suggested and never the ground of an error
    on_pypi: bool = False  # plain `pip install torch==VERSION` gives this build on this platform
    index_url: str | None = None  # None when on PyPI
    channel: str | None = None  # the conda channel that has it; None for a wheel

    @classmethod
    def of(cls, version: str, variant: str, platform: str, pythons: tuple[str, ...], row: Row) -> "TorchBuild":
        glibc = row.get("glibc") if platform.startswith("linux") else None
        archs, verified = expand_archs(words(row.get(platform))), platform not in words(row.get("unverified"))
        return cls(version, variant, platform, pythons, glibc, archs, release_of_variant(variant, "cuda"), verified)

    @property
    def name(self) -> str:
        return f"{self.version}+{self.variant}"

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
    per_variant: bool  # the PyTorch index has a build of this package for each variant
    variants: tuple[str, ...]  # those of the torch that it was released with; empty unless per_variant
    cuda: str | None  # of the Linux wheel on PyPI; a major alone where no more is known
    oldest_arch: str | None  # of the NVIDIA GPUs that it runs on, where it asks for more than torch does
    newest_arch: str | None
    released_with: tuple[str, ...]  # pins on packages outside the matrix that must be of the same release
    note: str | None
    source: str
    chips: tuple[str, ...]  # of those that this package drives, the ones that this release does; empty for all
    pins: Mapping[str, str] = {}  # specifiers for other packages of the stack
    exact_cuda: bool = False  # it refuses a torch of another CUDA minor, not only one of another major
    any_build: bool = False  # its wheels add a build number to the version, so a pin on it ends in `.*`

    @classmethod
    def of(
        cls, name: str, version: str, row: Row, rule: Row, builds_of: Callable[[str], Sequence[TorchBuild]]
    ) -> "PackageRelease":
        """`rule` is the hand-kept row of `companions`, which comes before what the wheel says."""
        traits, pythons = catalogue.released_packages()[name], pythons_of(row)
        # Unless a rule says otherwise, it was released beside the oldest torch that it accepts.
        oldest = re.search(r"(?:==|>=|~=) ?([0-9]+(?:\.[0-9]+)*)", row.get("torch") or rule.get("torch", ""))
        torch = builds_of(rule.get("built_with") or (oldest[1] if oldest else ""))
        # A Linux wheel that names no glibc is pure Python: one file serves every variant.
        is_pure = "glibc" not in row and any(python.endswith("+") for python in pythons.get("linux-x86_64", ()))
        kinds = () if is_pure else traits.indexed
        pypi_cuda = next((build.cuda for build in torch if build.on_pypi and build.cuda), None)
        usual = {"cuda": pypi_cuda if traits.follows_pypi_cuda and not is_pure else None}
        return record(
            cls,
            {**usual, "oldest_arch": traits.oldest_arch, **row, **rule},
            name=name,
            version=version,
            declared="torch" in row and "torch" not in rule,
            pythons=pythons,
            glibc={platform: rule.get("glibc", tagged) for platform, tagged in row.get("glibc", {}).items()},
            per_variant=bool(kinds),
            variants=tuple(dict.fromkeys(b.variant for b in torch if b.verified and b.backend in kinds)),
            released_with=words(row.get("released_with")),
            chips=words(row.get("chips")),
            source=f"{row['source']}; {rule['source']}" if rule else row["source"],
        )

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


class DriverBranch(NamedTuple):
    branch: int
    cuda: str
    oldest_arch: str
    compat_on: tuple[str, ...]  # the kernel branches that its cuda-compat runs on; empty if not known


class GpuModel(NamedTuple):
    name: str
    vendor: str  # 'nvidia' or 'amd'
    arch: str
    datacenter: bool | None  # forward compatibility is allowed; None where that depends on the card


class Table(NamedTuple):
    name: str
    description: str
    rows: list[dict[str, Any]]  # JSON-able; the first item of a row is its key, and the last its source
