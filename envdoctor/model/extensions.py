"""Compiled packages that link to torch, and what their files say of the torch and NumPy that they need."""

import re
from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import FilePath, PackageName
from envdoctor.model.loading import LoadFault
from envdoctor.model.variants import BACKENDS, Backend

AbiDifference = Literal["version", "variant", "cxx11-abi"]


@frozen
class Unlinkable:
    """A library that the loader will refuse beside the installed torch."""

    difference: AbiDifference
    library: FilePath
    # The first library or symbol that it lacks.
    missing: str
    more_missing: int = 0


@frozen
class BuiltFor:
    # `2.4.0`, or only `2.4`.
    torch: str
    # Completes "says ...": `its cpp_lib.json`.
    source: str


@frozen
class Extension:
    """One distribution's libraries that link to torch."""

    name: PackageName
    unlinkable: Unlinkable | None = None
    built_for: BuiltFor | None = None
    backend: Backend | None = None
    # `12.1`, or only `12`.
    cuda: str | None = None
    # How much of torch's CUDA version its import insists on.
    cuda_check: Literal["major", "minor"] | None = None
    # It uses only torch's C interface, which later releases keep.
    stable_abi: bool = False
    # It registers kernels under dispatch keys, whose numbers change between releases.
    registers_kernels: bool = False
    # The package carries on without the library that is at fault.
    optional: bool = False


@frozen
class AbsentFfmpeg:
    """None of torchcodec's libraries finds the FFmpeg that it was built for."""

    # The major releases that would do.
    releases: tuple[str, ...]
    # What the newest of them lacks.
    missing: str
    needed_to_import: bool = True


@frozen
class AbsentBinary:
    """bitsandbytes has no binary for the CUDA that it will ask for. Releases are written as it does: `124`."""

    wanted: str
    shipped: tuple[str, ...]


@frozen
class Extensions:
    packages: tuple[Extension, ...] = ()
    # Failures to load that have nothing to do with torch's ABI, also of packages that do not link to torch.
    faults: tuple[LoadFault, ...] = ()
    ffmpeg: AbsentFfmpeg | None = None
    bitsandbytes: AbsentBinary | None = None
    # The major release of NumPy that each distribution was compiled against. Read only beside NumPy 2 or later.
    numpy_builds: Mapping[PackageName, int] = field(default_factory=dict)

    def get(self, name: str) -> Extension | None:
        return next((package for package in self.packages if package.name == name), None)


def exact_pin(specifier: str, source: str) -> BuiltFor | None:
    pin = re.fullmatch(r"==(\d+\.\d+(?:\.\d+)?)[^,]*", specifier)
    return BuiltFor(pin[1], source) if pin else None


def tagged_torch(version: str, source: str) -> BuiltFor | None:
    """From a local version such as `+cu12torch2.4cxx11abiFALSE` or `+pt24cu121`."""
    local = version.partition("+")[2].lower()
    found = re.search(r"(?:torch|pt)([12])\.(\d{1,2})(?![\d.]*\W?and)", local) or re.search(
        r"(?<![a-z])pt([12])(\d{1,2})(?:cu|cpu)", local
    )
    return BuiltFor(f"{found[1]}.{found[2]}", source) if found else None


def tagged_build(version: str) -> tuple[Backend | None, str | None]:
    """The backend and the CUDA release in a local version such as `+cu121`, `+cu12torch2.4` or `+pt24cpu`."""
    local = version.partition("+")[2].lower()
    if cuda := re.search(r"cu(1\d)\.?(\d)?", local):
        return "cuda", ".".join(filter(None, cuda.groups()))
    return next((backend for backend in BACKENDS if backend != "cuda" and backend in local), None), None
