"""One set of changes for all of a report's findings, and what `fix --apply` or `fix --undo` did."""

from dataclasses import dataclass, field
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.capability import Basis
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Step
from envdoctor.model.report import Report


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
    # For a lock or requirements file that no command changes: what a person has to write, and where.
    edits: tuple[str, ...] = ()


@dataclass
class Outcome:
    result: Literal["applied", "undone", "unchanged", "declined", "failed", "interrupted"] = "unchanged"
    # Whether this run has left anything in the environment different.
    changed: bool = False
    done: list[str] = field(default_factory=list)
    # What failed, or could not be restored.
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Commands that only the user can run.
    for_you: list[str] = field(default_factory=list)
    # The commands of the project's manager that make its next sync keep the repair.
    to_keep: list[str] = field(default_factory=list)
    # Commands that would move the packages which an undo left alone.
    by_hand: list[str] = field(default_factory=list)
    # The check afterwards, in the shell as it is, and with the plan's variables changed.
    check: Report | None = None
    check_with_variables: Report | None = None
    # The command that takes back the newest repair in the journal.
    undo: str | None = None

    @property
    def exit_code(self) -> int:
        return 1 if self.problems else self.check.exit_code if self.check else 0
