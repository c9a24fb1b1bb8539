"""CUDA toolkits and host compilers."""

from collections.abc import Mapping
from dataclasses import field

from envdoctor.frozen import frozen
from envdoctor.model.fact import INCIDENTAL, FilePath


@frozen
class Compiler:
    # `gcc`, `clang`, `msvc` or `other`.
    family: str
    version: str | None = None
    path: FilePath | None = None
    # The variable that names it; None when it was found on PATH.
    chosen_by: str | None = field(default=None, metadata=INCIDENTAL)

    def __str__(self) -> str:
        return f"{self.family} {self.version}" if self.version else self.family


@frozen
class Toolkit:
    # nvcc's release: `12.6`. None when there is no nvcc, or it does not say.
    version: str | None = None
    home: FilePath | None = None
    ptxas: FilePath | None = None
    nvcc: FilePath | None = None
    # Why torch takes it: `CUDA_HOME`, `CUDA_PATH`, `PATH` or `default`. None for the others.
    chosen_by: str | None = field(default=None, metadata=INCIDENTAL)
    # Whether cuda_runtime.h is there.
    has_headers: bool | None = None
    # The newest host compilers that its host_config.h accepts, by family: `13` for gcc, `19.39` for msvc.
    newest_compilers: Mapping[str, str] = field(default_factory=dict)
    # nvcc was too slow to give its version.
    timed_out: bool = False


@frozen
class Toolchain:
    # The toolkit that torch builds extensions with.
    toolkit: Toolkit | None = None
    other_toolkits: tuple[Toolkit, ...] = field(default=(), metadata=INCIDENTAL)
    c_compiler: Compiler | None = None
    cxx_compiler: Compiler | None = None
    # What nvcc hands host code to, when torch runs it.
    nvcc_compiler: Compiler | None = None
    # Variables such as CXX that name a compiler which does not run.
    broken_variables: tuple[str, ...] = ()
    # The C++ standard that the installed torch compiles extensions as, and the oldest compilers that its headers take.
    cxx_standard: int | None = field(default=None, metadata=INCIDENTAL)
    oldest_compilers: Mapping[str, str] = field(default_factory=dict, metadata=INCIDENTAL)
    cmake: FilePath | None = None
    ninja: FilePath | None = None
