"""The installed Triton, and what it will do with each ptxas within its reach."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import INCIDENTAL, NOT_PROBED, FilePath, Unknown
from envdoctor.model.variants import VENDOR_TRITONS
from envdoctor.model.versions import release

# Every one of these installs the module `triton`.
TRITON_DISTRIBUTIONS = ("triton", "triton-windows", *VENDOR_TRITONS, "triton-nightly", "triton-cpu")
# torch.compile refuses GPUs below this compute capability.
OLDEST_CAPABILITY = 70

# `variable`: named by the route's variable. `torch`: shipped in torch, which names it for torch.compile.
# `bundled`: shipped in Triton. `path`: found on PATH. `toolkit`: elsewhere on the machine.
# `activation`: in the environment's own bin folder, and so on PATH once the environment is activated.
PtxasOrigin = Literal["variable", "torch", "bundled", "path", "toolkit", "activation"]
# `unmapped`: ptx_get_version has no answer for this release. `unrunnable`: Triton raises when it starts the file.
PtxasVerdict = Literal["accepted", "ptx-rejected", "unmapped", "arch-rejected", "unrunnable"]


@frozen
class PtxasTrial:
    """One ptxas, asked to assemble the header that this Triton would write for one architecture."""

    path: FilePath
    origin: PtxasOrigin
    verdict: PtxasVerdict | Unknown
    # Its CUDA release: `12.6`.
    release: str | None = None
    # The PTX version that Triton asks for and, where that is too new, the newest that ptxas takes.
    asked: str | None = None
    limit: str | None = field(default=None, metadata=INCIDENTAL)
    # What ptxas or Triton says when it refuses.
    message: str = field(default="", metadata=INCIDENTAL)

    @property
    def gets_wrong_ptx(self) -> bool:
        return self.verdict in ("ptx-rejected", "unmapped")


@frozen
class PtxasRoute:
    """How Triton comes by a ptxas for one architecture."""

    arch: str
    # The program that it looks for, and the variable that overrides the search.
    program: str = "ptxas"
    variable: str = "TRITON_PTXAS_PATH"
    # Whether Triton's own code generator knows the architecture; None when its files do not tell.
    generates: bool | None = True
    # None when the search finds nothing.
    used: PtxasTrial | None = None
    # What it would use with the variable unset, where the variable decides now.
    fallback: PtxasTrial | None = field(default=None, metadata=INCIDENTAL)
    # Those that the variable could name.
    others: tuple[PtxasTrial, ...] = field(default=(), metadata=INCIDENTAL)

    @property
    def lost_its_own(self) -> bool:
        """Triton finds no ptxas, or cannot run the one in its own folder."""
        return self.used is None or (self.used.origin, self.used.verdict) == ("bundled", "unrunnable")


@frozen
class PtxMapping:
    """The installed `ptx_get_version`."""

    file: FilePath
    # From CUDA release to PTX version, for the releases that have a ptxas wheel, except those for which it raises.
    answers: Mapping[str, str] | Unknown = field(default_factory=dict)


@frozen
class LibcudaLink:
    """A driver library that is there, but that the link of Triton's launcher will miss."""

    folder: FilePath
    # `name`: it links with -lcuda and there is no libcuda.so. `folder`: it does not look there.
    lacks: Literal["name", "folder"]


@frozen
class LauncherTools:
    """Triton compiles a small C module before it runs its first kernel."""

    # `import triton` imports setuptools, which is absent.
    lacks_setuptools: bool = False
    # The compilers that it looks for in vain: the value of CC, or gcc and clang.
    missing_compilers: tuple[FilePath, ...] = ()
    libcuda: LibcudaLink | None = None


@frozen
class Triton:
    version: str
    folder: FilePath | None = None
    # The installed distributions that provide it. More than one have overwritten each other.
    distributions: tuple[str, ...] = ()
    mapping: PtxMapping | None = field(default=None, metadata=INCIDENTAL)
    # One for each NVIDIA architecture judged.
    routes: tuple[PtxasRoute, ...] | Unknown = NOT_PROBED
    tools: LauncherTools | Unknown = NOT_PROBED


def setuptools_pin(python_version: str | None) -> str:
    """For a Triton before 3.3, which imports it undeclared. These have the pkg_resources that its torch imports."""
    return "setuptools==75.3.2" if python_version and release(python_version) < (3, 9) else "setuptools==79.0.1"
