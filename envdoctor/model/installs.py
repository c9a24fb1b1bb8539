"""What went wrong in an installer's run, as its output shows it."""

from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import Identifier, PackageName

Tool = Literal["pip", "uv", "poetry", "conda", "compiler"]
InstallFailureKind = Literal["no-wheel", "conflict", "build", "replaced"]
InstallReason = Literal[
    "other",
    # No release suits this Python, system or glibc; `detail` has what would. Also a build that fails on this Python.
    "python",
    "platform",
    "glibc",
    # The index lacks the pin's local tag, has only empty releases, lacks that version, or did not answer.
    "tag",
    "placeholder",
    "version",
    "unreachable",
    # The build lacked this; `detail` names the header, library, program or module.
    "compiler",
    "python-headers",
    "header",
    "program",
    "module",
    "isolation",
    "sources",
    "memory",
    # The text has the installer's verdict on a build, and none of the build's own errors.
    "unshown",
]


@frozen
class InstallFailure:
    kind: InstallFailureKind
    tool: Tool
    # The one that failed comes first.
    packages: tuple[PackageName, ...] = ()
    reason: InstallReason = "other"
    detail: str = ""
    # The first package's specifier. For `replaced`, the version that was there before.
    wanted: str = ""
    # The nearest release that the index offered. For `replaced`, the version that was installed.
    offered: str = ""
    # The installer's or the compiler's own words.
    quotes: tuple[str, ...] = ()
    # The known messages in its output, which may name a more specific cause.
    signatures: tuple[Identifier, ...] = ()
    # Whether the package that failed to build is known to have been asked for by its name.
    is_from_an_index: bool = False
