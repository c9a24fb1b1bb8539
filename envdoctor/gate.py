"""One look at an environment, judged for each of the machines that it must run on, and their reports as one."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from envdoctor.diagnosis import Doctor, Request
from envdoctor.model.capability import Verdict, worst_of
from envdoctor.model.fact import Unknown, known
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Fix
from envdoctor.model.gpu import Target
from envdoctor.model.report import Gap, Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.targets import combined

_TOKEN = re.compile(r"[\w.+-]+|.")
# A title that differs by more words than a GPU's name has is another sentence.
_LONGEST_NAME = 4
_UNPROVEN = {
    "device": "that the runtime injects the driver and the devices, and that kernels run",
    "compile": "that a compiled kernel links with the driver and runs",
    "build": "that an extension built here runs",
    "distributed": "that /dev/shm is large enough, and that the GPUs and the network connect",
}


def gate_report(
    doctor: Doctor,
    snapshot: Snapshot,
    targets: Sequence[Target],
    request: Request | None = None,
    configuration: str | None = None,
) -> Report:
    targets = tuple(targets or snapshot.targets)
    if len(targets) > 1:
        whole = without_advice(doctor, replace(snapshot, targets=targets))
        return replace(_advised(doctor, whole, request), configuration=configuration)
    if targets and (snapshot.targets or targets[0] != snapshot.target):
        snapshot = _narrowed(snapshot, targets[0])
    return replace(_with_unproven(doctor.report(snapshot, request)), configuration=configuration)


def without_advice(doctor: Doctor, snapshot: Snapshot) -> Report:
    """The findings of `gate_report` for the snapshot's own targets, with their fixes still as the checks gave them."""
    if len(snapshot.targets) > 1:
        return merged([without_advice(doctor, _narrowed(snapshot, target)) for target in snapshot.targets])
    return _with_unproven(doctor.judge(snapshot))


def _advised(doctor: Doctor, whole: Report, request: Request | None) -> Report:
    """One environment serves all the targets, so a fix should suit them all. Failing that, it says whom it suits."""
    if not any(fix.steps for finding in whole.findings for fix in finding.fixes):
        return whole
    by_name = {_name_of(report): report for report in whole.by_target}
    advised = list(zip(doctor.advisor(whole, request).report().findings, whole.concerns, strict=True))
    advised = [(_or_alone(each, doctor, {name: by_name[name] for name in names}), names) for each, names in advised]
    by_target = tuple(
        replace(report, findings=tuple(finding for finding, names in advised if name in names))
        for name, report in by_name.items()
    )
    return replace(whole, findings=tuple(finding for finding, _ in advised), by_target=by_target)


def _or_alone(finding: Finding, doctor: Doctor, reports: Mapping[str, Report]) -> Finding:
    finding = replace(finding, fixes=tuple({(fix.summary, fix.commands): fix for fix in finding.fixes}.values()))
    if finding.severity != "error" or any(fix.commands for fix in finding.fixes):
        return finding
    cause = _cause_of(finding, next(iter(reports.values())))
    suited: dict[tuple[str, ...], tuple[Fix, list[str]]] = {}
    for name, report in reports.items():
        alike = (own for own in doctor.advisor(report).report().findings if _cause_of(own, report) == cause)
        alone = sorted(alike, key=lambda own: own.title != finding.title)
        if fix := next((fix for own in alone for fix in own.fixes if fix.commands), None):
            suited.setdefault(fix.commands, (fix, []))[1].append(name)
    fixes = [
        replace(fix, summary=f"in an environment for {' and '.join(names)} alone, {fix.summary}")
        for fix, names in suited.values()
    ]
    fixes[:1] = [replace(fix, summary=f"no one change suits every target; {fix.summary}") for fix in fixes[:1]]
    return replace(finding, fixes=(*fixes, *finding.fixes))


def _with_unproven(report: Report) -> Report:
    """What only the target itself can show, of each capability that is required there and seems to work."""
    unproven = (
        Gap(f"target:{verdict.capability}", f"unproven without the device: {_UNPROVEN[verdict.capability]}")
        for verdict in report.capabilities
        if report.snapshot.target and verdict.state == "works" and verdict.capability in _UNPROVEN
        if verdict.required or verdict.capability == "device"
    )
    return replace(report, not_checked=(*report.not_checked, *unproven))


def _narrowed(snapshot: Snapshot, target: Target) -> Snapshot:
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


def merged(reports: Sequence[Report]) -> Report:
    """The worst of each capability, and each cause once, with the targets that it concerns."""
    names = [_name_of(report) for report in reports]
    causes = sorted(_by_cause(reports, names), key=lambda cause: next(iter(cause.values())).rank)
    return Report(
        snapshot=_widened([report.snapshot for report in reports]),
        policy=reports[0].policy,
        capabilities=tuple(_worst(each, names) for each in zip(*(r.capabilities for r in reports), strict=True)),
        findings=tuple(map(_as_one, causes)),
        ignored=tuple(dict.fromkeys(finding for report in reports for finding in report.ignored)),
        not_checked=tuple(dict.fromkeys(gap for report in reports for gap in report.not_checked)),
        crashes=tuple(dict.fromkeys(crash for report in reports for crash in report.crashes)),
        by_target=tuple(reports),
        concerns=tuple(map(tuple, causes)),
    )


def _name_of(report: Report) -> str:
    target = report.snapshot.target or Target()
    return target.name or str(target)


def _cause_of(finding: Finding, report: Report) -> tuple[object, ...]:
    """What a finding has in common with its like on another target, whose GPU and driver it would name."""
    of_the_target = {name for gpu in known(report.snapshot.gpus) or () for name in (gpu.name, gpu.arch)}
    return finding.id, finding.severity, finding.packages, frozenset(finding.subjects) - of_the_target


def _by_cause(reports: Sequence[Report], names: Sequence[str]) -> list[dict[str, Finding]]:
    """Each cause's findings, by the name of their target."""
    keyed = [[(_cause_of(each, report), each) for each in report.findings] for report in reports]
    # Where one target has two findings alike, only their whole text tells which is which.
    ambiguous = {key for pairs in keyed for key, count in Counter(key for key, _ in pairs).items() if count > 1}
    causes: dict[object, dict[str, Finding]] = {}
    for name, pairs in zip(names, keyed, strict=True):
        for key, finding in pairs:
            causes.setdefault(finding if key in ambiguous else key, {})[name] = finding
    return list(causes.values())


def _as_one(findings: Mapping[str, Finding]) -> Finding:
    """A line that holds for only some of the targets names them."""
    first = next(iter(findings.values()))
    title = _joint_title(list(dict.fromkeys(finding.title for finding in findings.values())))
    holds_for: dict[str, list[str]] = {}
    for name, finding in findings.items():
        own_title = [finding.title] if title is None and finding.title != first.title else []
        for line in dict.fromkeys((*own_title, *finding.evidence)):
            holds_for.setdefault(line, []).append(name)
    shared = [line for line, names in holds_for.items() if len(names) == len(findings)]
    own = [f"{', '.join(names)}: {line}" for line, names in holds_for.items() if len(names) < len(findings)]
    return replace(
        first,
        title=title or first.title,
        evidence=(*shared, *own, f"targets: {', '.join(findings)}"),
        fixes=tuple(dict.fromkeys(fix for finding in findings.values() for fix in finding.fixes)),
        blocks=tuple(dict.fromkeys(each for finding in findings.values() for each in finding.blocks)),
    )


def _joint_title(titles: Sequence[str]) -> str | None:
    """`torch cannot use the H100, T4: ...`, if they differ by no more than such a name."""
    if len(titles) == 1:
        return titles[0]
    tokens = [_TOKEN.findall(title) for title in titles]
    start = _common_length(tokens)
    end = _common_length([each[start:][::-1] for each in tokens])
    names = ["".join(each[start : len(each) - end]) for each in tokens]
    if not start or not all(0 < len(name.split()) <= _LONGEST_NAME for name in names):
        return None
    return "".join([*tokens[0][:start], ", ".join(names), *tokens[0][len(tokens[0]) - end :]])


def _common_length(rows: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))))


def _widened(snapshots: Sequence[Snapshot]) -> Snapshot:
    first, targets = snapshots[0], tuple(each.target for each in snapshots if each.target)
    triton = known(first.triton)
    if triton and isinstance(triton.routes, tuple):
        routes = (route for each in snapshots if (own := known(each.triton)) for route in known(own.routes) or ())
        first = replace(first, triton=replace(triton, routes=tuple(dict.fromkeys(routes))))
    smoke = tuple(dict.fromkeys(result for each in snapshots for result in each.smoke))
    return replace(first, target=combined(targets), targets=targets, smoke=smoke)


def _worst(verdicts: Sequence[Verdict], names: Sequence[str]) -> Verdict:
    if len(set(verdicts)) == 1:
        return verdicts[0]
    worst = worst_of(verdicts)
    details = (f"{name}: {v.detail}" for name, v in zip(names, verdicts, strict=True) if v.state == worst.state)
    return replace(worst, detail="; ".join(details))
