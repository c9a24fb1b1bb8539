"""One cause, one finding: smoke results, error messages and less specific findings become evidence of their cause."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from envdoctor.model.capability import Basis, Capability
from envdoctor.model.finding import ANY_CAUSE, Finding
from envdoctor.model.smoke import SmokeResult
from envdoctor.plugin import Check

# Its findings stand for failures that nothing else accounts for.
LAST_RESORT = "smoke-failed"


def fold(findings: Sequence[Finding], smoke: Sequence[SmokeResult], checks: Sequence[Check]) -> list[Finding]:
    last_resorts = [finding for finding in findings if finding.id == LAST_RESORT and not finding.could_be]
    standing = [finding for finding in findings if finding not in last_resorts and not _refuted(finding, smoke)]
    causes = [finding for finding in standing if not finding.could_be]
    readings = [finding for finding in standing if finding.could_be]
    for reading in (reading for reading in readings if not reading.predicts):
        _attach_reading(causes, reading)
    causes = _absorb_less_specific(causes, checks)
    unexplained = _attach_failures(causes, smoke)
    # A smoke test's message is the last word only where no check foresaw the failure.
    for reading in readings:
        if unexplained.intersection(reading.predicts):
            _attach_reading(causes, reading)
            unexplained.difference_update(reading.predicts)
    return causes + [finding for finding in last_resorts if unexplained.intersection(finding.predicts)]


def _refuted(finding: Finding, smoke: Sequence[SmokeResult]) -> bool:
    """Where a prediction and a test of the same thing disagree, what ran wins."""
    tested = [result for result in smoke if finding.expects(result) and result.outcome != "skipped"]
    return bool(tested) and all(result.outcome == "passed" for result in tested)


def _basis_after(cause: Finding, seen_to_fail: Sequence[Capability]) -> Basis:
    """A finding's claim is about the first capability that it blocks: a failed compile shows nothing of a device."""
    is_its_claim = not cause.blocks or not seen_to_fail or cause.blocks[0] in seen_to_fail or "import" in seen_to_fail
    return "observed" if is_its_claim else cause.basis


def _attach_reading(causes: list[Finding], reading: Finding) -> None:
    """Add what a message says to the finding from facts that accounts for it, or else as a cause of its own."""

    def accounts(cause: Finding) -> bool:
        # A failed import says whose fault it is. A message may not.
        if cause.could_be or (reading.packages and set(cause.subjects).isdisjoint(reading.subjects)):
            return False
        if cause.id == reading.id or (cause.id in reading.could_be and cause.severity != "info"):
            return True
        return ANY_CAUSE in reading.could_be and cause.severity == "error" and reading.blocks[0] in cause.blocks

    def likelihood(at: int) -> tuple[int, int, bool]:
        cause = causes[at]
        order = (*reading.could_be, cause.id).index(cause.id)
        return cause.rank, order, set(cause.subjects).isdisjoint(reading.subjects)

    best = min((at for at, cause in enumerate(causes) if accounts(cause)), key=likelihood, default=None)
    if best is None:
        causes.append(reading)
        return
    cause = causes[best]
    raised = reading.rank < cause.rank
    if reading.packages and raised:
        # What the files showed as a mere risk has happened.
        cause = replace(cause, title=reading.title, evidence=(*reading.evidence, *cause.evidence[:1]))
    causes[best] = replace(
        cause,
        packages=tuple(dict.fromkeys(cause.packages + reading.packages)),
        severity=reading.severity if raised else cause.severity,
        basis="observed" if cause.id == reading.id else _basis_after(cause, reading.blocks),
        title=reading.title if raised and cause.severity == "info" else cause.title,
        evidence=tuple(dict.fromkeys((*cause.evidence, *reading.evidence[:1]))),
        fixes=cause.fixes if any(fix.steps for fix in cause.fixes) else (*reading.fixes, *cause.fixes),
        blocks=tuple(dict.fromkeys(cause.blocks + reading.blocks)),
    )


def _absorb_less_specific(findings: list[Finding], checks: Sequence[Check]) -> list[Finding]:
    outranks: dict[str, set[str]] = {}
    for check in checks:
        outranks.setdefault(check.id, set()).update(check.outranks)
    remaining = dict(enumerate(findings))
    # The positions of the findings that would absorb one of this id and subject.
    absorbers: dict[tuple[str, str], list[int]] = {}
    for position, finding in remaining.items():
        for absorbed in product(outranks.get(finding.id, ()), finding.subjects):
            absorbers.setdefault(absorbed, []).append(position)
    # The least specific go first, so that a chain of symptoms ends up in the cause at its head.
    for position in sorted(remaining, key=lambda at: len(outranks.get(findings[at].id, ()))):
        symptom = remaining[position]
        causes = (at for subject in symptom.subjects for at in absorbers.get((symptom.id, subject), ()))
        standing = (at for at in causes if at != position and at in remaining)
        winner = min((at for at in standing if remaining[at].rank <= symptom.rank), default=None)
        if winner is not None:
            remaining[winner] = _merged(remaining[winner], remaining.pop(position))
    return list(remaining.values())


def _merged(cause: Finding, symptom: Finding) -> Finding:
    return replace(
        cause,
        basis=_basis_after(cause, symptom.blocks) if symptom.could_be else cause.basis,
        evidence=tuple(dict.fromkeys((*cause.evidence, *symptom.evidence[:1]))),
        blocks=tuple(dict.fromkeys(cause.blocks + symptom.blocks)),
        packages=tuple(dict.fromkeys(cause.packages + symptom.packages)),
        explains=tuple(dict.fromkeys(cause.explains + symptom.explains + symptom.predicts)),
    )


def _attach_failures(causes: list[Finding], smoke: Sequence[SmokeResult]) -> set[str]:
    """Add each failure to the cause that best accounts for it. Returns the keys of those that none does."""
    unexplained = set()
    a_device_works = any(r.test == "matmul" and r.outcome == "passed" and r.subject != "cpu" for r in smoke)
    for failure in (result for result in smoke if result.outcome == "failed"):
        candidates = [at for at, cause in enumerate(causes) if cause.accounts_for(failure)]
        if not candidates:
            unexplained.add(failure.key)
            continue
        best = min(candidates, key=lambda at: (causes[at].rank, not causes[at].expects(failure)))
        observed = _observed(causes[best], failure)
        # A display card that torch cannot use stays a mere risk beside a GPU that works.
        mere_risk = a_device_works and failure.subject.startswith("cuda:") and not causes[best].blocks
        causes[best] = replace(observed, severity=causes[best].severity, blocks=()) if mere_risk else observed
    return unexplained


def _observed(cause: Finding, failure: SmokeResult) -> Finding:
    line = f"observed: {failure.action} failed: {failure.detail}"
    repeats = any(seen.startswith("observed: ") and seen.endswith(failure.detail) for seen in cause.evidence)
    # A failed import is an error whatever its cause was thought to risk; other tests may need optional tooling.
    severity = "error" if failure.capability in ("import", "device") else cause.severity
    return replace(
        cause,
        severity=severity,
        basis="observed" if cause.expects(failure) else _basis_after(cause, (failure.capability,)),
        evidence=cause.evidence if repeats else (*cause.evidence, line),
        blocks=tuple(dict.fromkeys((*cause.blocks, failure.capability))),
    )
