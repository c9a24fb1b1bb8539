"""The result of a diagnosis."""

from collections.abc import Iterator
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.capability import Capability, Verdict
from envdoctor.model.fact import Identifier, known
from envdoctor.model.finding import Finding
from envdoctor.model.snapshot import Crash, Snapshot

SCHEMA_VERSION = 1

Status = Literal["ok", "warning", "error", "incomplete"]
FailOn = Literal["error", "warning"]


@frozen
class Ignore:
    id: Identifier
    reason: str = ""


@frozen
class Policy:
    """What counts as failure."""

    require: tuple[Capability, ...] = ()
    ignore: tuple[Ignore, ...] = ()
    fail_on: FailOn = "error"


@frozen
class Gap:
    """Something that was not checked."""

    check: str
    reason: str
    # The capabilities that cannot be vouched for because of it.
    undermines: tuple[Capability, ...] = ()


@frozen
class Report:
    snapshot: Snapshot
    policy: Policy
    capabilities: tuple[Verdict, ...]
    # Most important first.
    findings: tuple[Finding, ...]
    ignored: tuple[Finding, ...] = ()
    not_checked: tuple[Gap, ...] = ()
    crashes: tuple[Crash, ...] = ()
    # One for each named target, when there are several. The other fields then hold the worst of them all.
    by_target: tuple["Report", ...] = ()
    # The names of the targets, or of the nodes, that each of `findings` concerns.
    concerns: tuple[tuple[str, ...], ...] = ()
    # The configuration file that was used.
    configuration: str | None = None

    @property
    def incomplete(self) -> bool:
        return any(True for _ in self.shortfalls())

    def shortfalls(self) -> Iterator[str]:
        """Why the doctor could not finish: a part crashed, timed out or was denied, or a question is left open."""
        yield from (f"{crash.part} failed" for crash in self.crashes)
        yield from (f"cannot tell: {reason}" for reason in self.snapshot.unsettled)
        if self.unexplained and not self.count("error"):
            yield f'cannot tell what caused "{self.unexplained}"'
        if self.snapshot.is_unrecognised:
            yield "nothing in the input was recognised"
        yield from self.snapshot.hindrances
        unchecked = [each.capability for each in self.capabilities if each.required and each.state == "not-checked"]
        if unchecked:
            yield f"{', '.join(unchecked)} is required but could not be checked"
        for report in self.by_target:
            yield from report.shortfalls()
        # Whoever names a target asks whether the environment runs there, so no answer is no pass.
        if self.snapshot.target and not self.count("error"):
            lead = "cannot tell whether it runs on the target"
            if not self.snapshot.runtimes and not known(self.snapshot.triton):
                yield f"{lead}: there is no torch"
            yield from (f"{lead}: {gap.reason}" for gap in self.not_checked if "device" in gap.undermines)

    @property
    def unexplained(self) -> str | None:
        """A pasted failure that is not known to be the program's own, and whose cause was not seen."""
        paste = self.snapshot.paste
        seen = (each for each in (*self.findings, *self.ignored) if each.basis == "observed")
        return paste.failure if paste and paste.failure and not any(each.severity == "error" for each in seen) else None

    @property
    def status(self) -> Status:
        if self.count("error"):
            return "error"
        if self.incomplete:
            return "incomplete"
        return "warning" if self.count("warning") else "ok"

    @property
    def exit_code(self) -> int:
        if self.count("error") or (self.policy.fail_on == "warning" and self.count("warning")):
            return 1
        return 3 if self.incomplete else 0

    @property
    def problems(self) -> list[Finding]:
        """The errors and warnings."""
        return [finding for finding in self.findings if finding.severity != "info"]

    def count(self, severity: str) -> int:
        return sum(finding.severity == severity for finding in self.findings)
