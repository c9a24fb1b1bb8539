"""Exceptions as data, and whose fault they are."""

from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import FilePath, PackageName


@frozen
class Frame:
    path: FilePath
    line: int = 0
    # `<module>` while its file is being imported.
    function: str = ""
    code: str = ""
    # The distribution that installed it. None for the user's own code.
    package: PackageName | None = None


@frozen
class Raised:
    """One exception. The standard library's frames are left out."""

    type: str
    message: str
    frames: tuple[Frame, ...] = ()
    # The module that the exception's own data names: the one that lacks a name, or that defines what was called.
    module: str = ""
    # It was raised `from` the next in its chain, and not merely while that was being handled.
    has_cause: bool = False

    def __str__(self) -> str:
        return " ".join(f"{self.type}: {self.message}".split()).removesuffix(":")


Fault = Literal[
    # The provider lacks a name or a module, does not take a call, or is refused by the asker for its version.
    "name",
    "module",
    "call",
    "version",
    # No installed distribution has the module.
    "absent",
    # This Python lacks the name or the module, or does not take the syntax.
    "python",
    # A shared library was not found, or did not load.
    "library",
    "link",
    "numpy-abi",
    "damaged",
    "shadowed",
    "crash",
    # It imports, but has switched its use of torch off.
    "disabled",
    # It wants something of the machine that no package gives.
    "needs-gpu",
    "needs-display",
    "needs-setup",
    "unknown",
]


@frozen
class Unmet:
    """A declared requirement that is violated."""

    holder: PackageName
    name: PackageName
    specifier: str = ""


@frozen
class Blame:
    fault: Fault
    # The exception that says most, in one line.
    error: str
    # The distribution whose line failed. None for the user's program.
    asker: PackageName | None = None
    # The distribution that was asked, installed or not. None if there is none, or it is not known.
    provider: PackageName | None = None
    # What was asked for: a module and perhaps a name in it, or a shared library as `name`.
    module: str = ""
    name: str = ""
    # The asker's line.
    path: FilePath = ""
    line: int = 0
    # The file that is damaged, or that hides the provider's.
    file: FilePath = ""
    unmet: Unmet | None = None
    # The versions of the provider that the asker's error asks for: `>=0.26.0`.
    specifier: str = ""
