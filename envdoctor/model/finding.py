"""One cause, with its evidence and its fixes."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal, get_args

from envdoctor.frozen import frozen
from envdoctor.model.capability import Basis, Capability
from envdoctor.model.fix import Fix
from envdoctor.model.smoke import SmokeResult

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
# In `could_be`: any error that breaks the same capability.
ANY_CAUSE = "*"


@frozen
class Finding:
    id: str
    severity: Severity
    basis: Basis
    # The consequence, in one line.
    title: str
    evidence: tuple[str, ...] = ()
    # Best first.
    fixes: tuple[Fix, ...] = ()
    # The capabilities that it stands in the way of. Requiring one of them makes it an error.
    blocks: tuple[Capability, ...] = ()
    # What it is about, usually distribution names. It absorbs findings that it outranks on the same subject.
    subjects: tuple[str, ...] = ()
    # Smoke tests, as patterns of `test:subject`, that must fail if it is true. If they pass, it is withdrawn.
    predicts: tuple[str, ...] = ()
    # Further smoke tests whose failure it accounts for, though their passing would prove nothing.
    explains: tuple[str, ...] = ()
    # Set when it was read from an error message: the ids of the findings that would account for that message.
    could_be: tuple[str, ...] = ()
    # The distributions that it is about: those that fail, and the one that makes them. By default, those of `subjects`.
    packages: tuple[str, ...] = ()

    @property
    def rank(self) -> int:
        """0 for an error, so that the gravest sorts first."""
        return SEVERITIES.index(self.severity)

    def with_evidence(self, line: str) -> "Finding":
        return replace(self, evidence=(*self.evidence, line))

    def is_same_as(self, other: "Finding") -> bool:
        """Across two examinations: by id and packages, of which a repair may have cured some."""
        share_one = not set(self.packages).isdisjoint(other.packages) or not (self.packages and other.packages)
        return self.id == other.id and share_one

    def expects(self, result: SmokeResult) -> bool:
        """Whether it predicts that this test fails."""
        return any(fnmatchcase(result.key, pattern) for pattern in self.predicts)

    def accounts_for(self, result: SmokeResult) -> bool:
        return self.expects(result) or any(fnmatchcase(result.key, pattern) for pattern in self.explains)


def finding_of(
    severity: Severity,
    title: str,
    evidence: str | Iterable[str | None],
    *fixes: Fix | None,
    id: str = "",
    basis: Basis = "inspected",
    blocks: tuple[Capability, ...] = (),
    subjects: tuple[str, ...] = (),
    predicts: tuple[str, ...] = (),
    explains: tuple[str, ...] = (),
) -> Finding:
    """For the built-in checks. Evidence and fixes that are None are left out. Without an id it gets its check's."""
    lines = (evidence,) if isinstance(evidence, str) else tuple(filter(None, evidence))
    return Finding(id, severity, basis, title, lines, tuple(filter(None, fixes)), blocks, subjects, predicts, explains)


error = partial(finding_of, "error")
warning = partial(finding_of, "warning")
info = partial(finding_of, "info")
