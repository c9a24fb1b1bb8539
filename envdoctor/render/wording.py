"""What every format for people says alike: a verdict's words, the order of evidence, and what is only counted."""

import re
from collections.abc import Sequence

from envdoctor.model.capability import Verdict
from envdoctor.model.fact import known
from envdoctor.model.finding import Finding
from envdoctor.model.python import Packages
from envdoctor.model.report import Gap, Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.phrases import counted, listed

SHOULD_WORK = "should work"
# In the Itanium ABI's or Microsoft's mangling.
_MANGLED = re.compile(r"\b_?_Z[A-Z\d]\w{6}|\?\w+@[\w@]*@@")
_MOST_IMPORTS_EXPLAINED = 3
_MOST_NAMED = 12


def state_of(verdict: Verdict) -> str:
    """Only what ran is said to work."""
    return SHOULD_WORK if verdict.state == "works" and verdict.basis != "observed" else verdict.state.replace("-", " ")


def grounds_of(verdict: Verdict, report: Report) -> str:
    """How we know. A note that is only counted lends its title, since its id would lead nowhere."""
    if verdict.state != "unavailable":
        return f"{verdict.basis}: {verdict.detail}" if verdict.basis else verdict.detail
    blockers = (each for each in report.findings if each.id in verdict.detail and verdict.capability in each.blocks)
    return next((each.title for each in blockers if _is_a_note(each, report)), verdict.detail)


def _is_a_note(finding: Finding, report: Report) -> bool:
    """It needs nothing done. Whoever pastes a text may be asking about just such a finding."""
    return finding.severity == "info" and report.snapshot.paste is None


def shown_findings(report: Report, verbose: bool) -> list[Finding]:
    """Most important first."""
    return [finding for finding in report.findings if verbose or not _is_a_note(finding, report)]


def remarks_on(report: Report, verbose: bool) -> list[str]:
    """What the report leaves out, and how to get it."""
    of_the_lock = report.snapshot.lock.remarks if report.snapshot.lock else ()
    remarks = (*of_the_lock, _limits_of(report), masking_of(report.snapshot), "" if verbose else counted_notes(report))
    return list(filter(None, remarks))


def _limits_of(report: Report) -> str:
    """Where an examination that found no error has left something out on purpose."""
    snapshot, imports = report.snapshot, report.snapshot.known_imports
    if snapshot.abridged:
        return "A short report holds only the facts that its findings rest on."
    if report.count("error") or snapshot.origin != "live":
        return ""
    if snapshot.depth == "quick":
        return "--quick reads files and imports nothing, so a package may still fail to import."
    if imports.imported and imports.dependencies and snapshot.depth != "deep":
        others = counted(imports.dependencies, "other package")
        return f"{others} ran only as far as these import them; --deep tries each."
    return ""


def masking_of(snapshot: Snapshot) -> str:
    packages, imports = known(snapshot.packages) or Packages(), snapshot.known_imports
    names = [*(each.name for each in packages.distributions), *(each.module for each in imports.failures)]
    if snapshot.redacted and (packages.omitted or any(name.startswith("<") for name in names)):
        return "Lesser-known packages are masked; `envdoctor report --include NAME` shows one."
    return ""


def counted_notes(report: Report) -> str:
    count = sum(_is_a_note(finding, report) for finding in report.findings)
    if count == 1:
        return "1 note needs nothing done; --verbose shows it."
    return f"{count} notes need nothing done; --verbose shows them." if count else ""


def evidence_of(finding: Finding) -> list[str]:
    """A mangled symbol comes after the sentences that a person can act on."""
    return sorted(finding.evidence, key=lambda line: _MANGLED.search(line) is not None)


def omissions_of(report: Report, verbose: bool) -> tuple[list[str], list[str], list[str]]:
    """What failed in envdoctor itself, what was not checked, and what was ignored."""
    reasons = {ignore.id: f": {ignore.reason}" for ignore in report.policy.ignore if ignore.reason}
    return (
        [f"{crash.part}: {crash.reason}" for crash in report.crashes],
        _gaps(report.not_checked, verbose),
        [f"{finding.severity}[{finding.id}]{reasons.get(finding.id, '')}" for finding in report.ignored],
    )


def unused_ignores_of(report: Report) -> list[str]:
    return [f"{ignore.id} matches nothing here; the ignore can go" for ignore in report.unused_ignores]


def _gaps(gaps: Sequence[Gap], verbose: bool) -> list[str]:
    """One line for each reason. The reasons of many packages are left to `verbose`."""
    of_imports = {gap for gap in gaps if gap.check.startswith("import:")}
    are_many = not verbose and len({gap.reason for gap in of_imports}) > _MOST_IMPORTS_EXPLAINED
    checks_by_reason: dict[str, list[str]] = {}
    for gap in gaps:
        reason = "--verbose says why for each" if are_many and gap in of_imports else gap.reason
        checks_by_reason.setdefault(reason, []).append(gap.check)
    return [
        f"{', '.join(checks) if verbose else listed(checks, _MOST_NAMED)}: {why}"
        for why, checks in checks_by_reason.items()
    ]
