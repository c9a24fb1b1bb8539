"""What a user wants to know first, and how we know it."""

from collections.abc import Iterable
from typing import Literal, get_args

from envdoctor.frozen import frozen

Capability = Literal["import", "device", "compile", "build", "distributed"]
CAPABILITIES: tuple[Capability, ...] = get_args(Capability)
# Those that a libtorch has by itself.
WITHOUT_PYTHON: tuple[Capability, ...] = ("device", "build")

Basis = Literal["observed", "inspected", "documented"]
State = Literal["works", "broken", "unavailable", "not-checked"]
_WORST_FIRST: tuple[State, ...] = ("broken", "unavailable", "not-checked", "works")


@frozen
class Verdict:
    capability: Capability
    state: State
    basis: Basis | None
    detail: str
    required: bool = False


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    """Among equals, one that was not observed, since that claims least."""
    return min(verdicts, key=lambda verdict: (_WORST_FIRST.index(verdict.state), verdict.basis == "observed"))
