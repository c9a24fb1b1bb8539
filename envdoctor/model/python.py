"""The examined interpreter and its packages."""

import sys
from collections.abc import Mapping
from dataclasses import field
from functools import cached_property
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import INCIDENTAL, FilePath, PackageName

STANDARD_MODULES = sys.stdlib_module_names


@frozen
class Interpreter:
    """Only `version` is certain to be there: pasted text gives little else."""

    version: str
    executable: FilePath | None = None
    chosen_by: str = field(default="", metadata=INCIDENTAL)
    kind: Literal["venv", "conda", "system"] | None = None
    implementation: str = "cpython"
    free_threaded: bool = False
    prefix: FilePath | None = None
    base_prefix: FilePath | None = None
    base_executable: FilePath | None = None
    site_packages: FilePath | None = None
    user_site: FilePath | None = None
    sys_path: tuple[FilePath, ...] = ()
    include_dir: FilePath | None = None
    has_headers: bool | None = None
    externally_managed: bool = field(default=False, metadata=INCIDENTAL)
    made_by_uv: bool = field(default=False, metadata=INCIDENTAL)
    # Those on PATH: `uv`, `conda`, `mamba`, `micromamba`.
    installers: tuple[str, ...] = field(default=(), metadata=INCIDENTAL)
    # Where conda's torch came from: `conda-forge` or `pytorch`.
    conda_channel: str | None = None
    # The pyproject.toml that `uv sync` makes this environment match.
    uv_project: FilePath | None = None
    # Windows' embeddable Python: a `._pth` file fixes its path, and it has no `venv` or `ensurepip`.
    embedded: bool = field(default=False, metadata=INCIDENTAL)
    # For an embedded Python without pip: another Python, whose pip can install into this one.
    pip_lender: FilePath | None = field(default=None, metadata=INCIDENTAL)
    # Where the interpreter would import the stack's top-level modules from: a package's folder, or a file.
    modules: Mapping[str, FilePath] = field(default_factory=dict)

    @property
    def tag(self) -> str:
        """As the matrix writes it: `3.12`, `3.13t`."""
        return ".".join(self.version.split(".")[:2]) + ("t" if self.free_threaded else "")


@frozen
class Unreadable:
    """A file or folder on the interpreter's path that is closed to this user."""

    path: FilePath
    # False where the diagnosis can do without it.
    needed: bool = True

    @property
    def reason(self) -> str:
        return f"this user may not read {self.path}"


@frozen
class Requirement:
    """A declared requirement that applies to this interpreter."""

    name: str
    specifier: str = ""

    def __str__(self) -> str:
        return self.name + self.specifier


@frozen
class Distribution:
    name: PackageName
    version: str
    # Its .dist-info or .egg-info.
    metadata: FilePath | None = None
    installer: str | None = None
    editable: bool = False
    # Only requirements on the accelerator stack are kept.
    requires: tuple[Requirement, ...] = ()
    requires_python: str | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def requirement_on(self, name: str) -> Requirement | None:
        return next((requirement for requirement in self.requires if requirement.name == name), None)


@frozen
class Packages:
    """Distributions in import order, under canonical names. A list that is not `complete` proves no absence."""

    distributions: tuple[Distribution, ...] = ()
    complete: bool = True
    # How many that play no part in the diagnosis were left out of a report.
    omitted: int = 0

    @cached_property
    def _first_by_name(self) -> dict[str, Distribution]:
        return {distribution.name: distribution for distribution in reversed(self.distributions)}

    def get(self, name: str) -> Distribution | None:
        return self._first_by_name.get(name)

    def requiring(self, name: str) -> list[Distribution]:
        return [each for each in self.distributions if each.requires and each.requirement_on(name)]
