"""From one snapshot to each target's view of it, and from their reports back to one."""

from collections.abc import Sequence
from dataclasses import replace

from envdoctor.model.capability import Verdict
from envdoctor.model.fact import Unknown, known
from envdoctor.model.finding import SEVERITIES, Finding
from envdoctor.model.gate import GateReport
from envdoctor.model.gpu import Target
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.targets import combined

_WORST_FIRST = ("broken", "unavailable", "not-checked", "works")


def narrowed(snapshot: Snapshot, target: Target) -> Snapshot:
    """For this target, without what was tried only for the GPUs of other targets."""
    wanted = {gpu.arch for gpu in target.gpus}
    probed = {gpu.arch for gpu in known(snapshot.gpus) or ()}
    others = probed - wanted
    smoke = tuple(result for result in snapshot.smoke if result.subject not in others)
    triton = known(snapshot.triton)
    if triton and isinstance(triton.routes, tuple) and triton.routes:
        routes = tuple(route for route in triton.routes if route.arch not in others)
        untried = not routes and not wanted <= probed
        triton = replace(triton, routes=Unknown("Triton's ptxas was not tried for this target") if untried else routes)
    return replace(snapshot, target=target, targets=(), triton=triton or snapshot.triton, smoke=smoke)


def merged(reports: Sequence[Report]) -> GateReport:
    """The worst of each capability, and each finding once, with the targets that it concerns."""
    targets = [report.snapshot.target or Target() for report in reports]
    names = [target.name or str(target) for target in targets]
    concerns: dict[Finding, list[str]] = {}
    for name, report in zip(names, reports, strict=True):
        for finding in report.findings:
            concerns.setdefault(finding, []).append(name)
    findings = sorted(concerns, key=lambda finding: SEVERITIES.index(finding.severity))
    return GateReport(
        snapshot=_widened([report.snapshot for report in reports], targets),
        policy=reports[0].policy,
        capabilities=tuple(_worst(each, names) for each in zip(*(r.capabilities for r in reports), strict=True)),
        findings=tuple(replace(f, evidence=(*f.evidence, f"targets: {', '.join(concerns[f])}")) for f in findings),
        ignored=tuple(dict.fromkeys(finding for report in reports for finding in report.ignored)),
        not_checked=tuple(dict.fromkeys(gap for report in reports for gap in report.not_checked)),
        crashes=tuple(dict.fromkeys(crash for report in reports for crash in report.crashes)),
        by_target=tuple(reports),
        concerns=tuple(tuple(concerns[finding]) for finding in findings),
    )


def _widened(snapshots: Sequence[Snapshot], targets: Sequence[Target]) -> Snapshot:
    first = snapshots[0]
    triton = known(first.triton)
    if triton and isinstance(triton.routes, tuple):
        routes = (route for each in snapshots if (own := known(each.triton)) for route in known(own.routes) or ())
        first = replace(first, triton=replace(triton, routes=tuple(dict.fromkeys(routes))))
    smoke = tuple(dict.fromkeys(result for each in snapshots for result in each.smoke))
    return replace(first, target=combined(targets), targets=tuple(targets), smoke=smoke)


def _worst(verdicts: Sequence[Verdict], names: Sequence[str]) -> Verdict:
    if len(set(verdicts)) == 1:
        return verdicts[0]
    worst = min(verdicts, key=lambda verdict: (_WORST_FIRST.index(verdict.state), verdict.basis == "observed"))
    details = (f"{name}: {v.detail}" for name, v in zip(names, verdicts, strict=True) if v.state == worst.state)
    return replace(worst, detail="; ".join(details))
