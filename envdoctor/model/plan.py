"""One set of changes for all of a report's findings."""

from envdoctor.frozen import frozen
from envdoctor.model.capability import Basis
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Step


@frozen
class Repair:
    finding: Finding
    summary: str


@frozen
class Plan:
    repairs: tuple[Repair, ...] = ()
    # In the order to run them, with exact versions.
    steps: tuple[Step, ...] = ()
    commands: tuple[str, ...] = ()
    # What it costs the user: "changes 1 variable".
    cost: str = "nothing"
    # How we know that it works, and the same in words.
    basis: Basis = "inspected"
    trial: str = ""
    # Errors and warnings that it leaves. Their fixes say what only the user can do, or which constraints collide.
    left: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    # For a uv project: what pyproject.toml must say, or the next sync undoes the steps.
    pyproject: str | None = None
    # False when the commands leave a project's file as it is, and a person has to edit that.
    lasts: bool = True
