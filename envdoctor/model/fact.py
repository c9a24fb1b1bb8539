"""How facts are typed.

A fact is known (a value), known to be absent (`None`, or empty) or `Unknown`, with a reason.
Strings are typed for redaction: a plain `str` counts as free text.
"""

from enum import Enum
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from envdoctor.frozen import frozen

T = TypeVar("T")


@frozen
class Unknown:
    """A fact that could not be established. `reason` completes "not checked: ..."."""

    reason: str


NOT_PROBED = Unknown("the input does not say")


def known(fact: T | Unknown) -> T | None:
    """The fact, or None: for places where unknown and absent lead to the same silence."""
    return None if isinstance(fact, Unknown) else fact


class TextKind(Enum):
    PATH = "path"
    HOST = "host"
    USER = "user"
    PACKAGE = "package"
    ID = "id"


FilePath: TypeAlias = Annotated[str, TextKind.PATH]
HostName: TypeAlias = Annotated[str, TextKind.HOST]
UserName: TypeAlias = Annotated[str, TextKind.USER]
# A distribution or a top-level module.
PackageName: TypeAlias = Annotated[str, TextKind.PACKAGE]
# One of envdoctor's own, such as a finding id. It is never redacted.
Identifier: TypeAlias = Annotated[str, TextKind.ID]
Json: TypeAlias = Any


# What a difference between two machines means. A field says so in its metadata, for all beneath it. Others warn.
Drift = Literal["incidental", "per-node", "harmless", "notable", "fatal"]
# Where or when a snapshot was taken, what follows from a version, and what the findings state better.
INCIDENTAL = {"drift": "incidental"}
# A scheduler hands it out differently to equal nodes.
PER_NODE = {"drift": "per-node"}
HARMLESS = {"drift": "harmless"}
# A job whose nodes differ in it hangs or fails.
FATAL = {"drift": "fatal"}
