"""The libtorch that `--libtorch` names."""

from collections.abc import Mapping
from dataclasses import field, replace

from envdoctor.sdk.facts import FilePath, Runtime, Torch, frozen


@frozen
class OtherLibtorch:
    """One of another release, which a variable puts in its place."""

    variable: str
    folder: FilePath
    version: str | None = None
    # The variable's value without it; None if nothing is left.
    remainder: FilePath | None = None


@frozen
class Libtorch:
    build: Torch
    cxx_standard: int | None = None
    # By family, the oldest compilers that its headers take.
    oldest_compilers: Mapping[str, str] = field(default_factory=dict)
    # The oldest CUDA toolkit that its CMake files take.
    oldest_toolkit: str | None = None
    # What the compiler gives a CMake project that links to it: `cxx11`, `pre-cxx11` or `libc++`.
    compiler_abi: str | None = None
    # The parts of CXXFLAGS that bear on that.
    abi_flags: tuple[str, ...] = ()
    displaced_by: tuple[OtherLibtorch, ...] = ()
    # Libraries that it needs and the loader does not find, and the loader's other complaints.
    absent_libraries: tuple[str, ...] = ()
    load_errors: tuple[str, ...] = ()

    @property
    def abi(self) -> str | None:
        return {True: "cxx11", False: "pre-cxx11", None: None}[self.build.cxx11_abi]

    @property
    def runtime(self) -> Runtime:
        standard = f"C++{self.cxx_standard}" if self.cxx_standard else None
        traits = filter(None, (self.build.variant, self.abi and f"{self.abi} ABI", standard))
        headline = ("C++", f"{self} ({', '.join(traits)}) in {self.build.folder}")
        return replace(self.build.runtime, name="libtorch", gpu_tests=("libtorch-run:cuda*",), headline=headline)

    def __str__(self) -> str:
        return f"libtorch {self.build.version}"
