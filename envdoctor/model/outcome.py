"""What `fix --apply` or `fix --undo` did."""

from dataclasses import dataclass, field
from typing import Literal

from envdoctor.model.report import Report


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
