"""From each environment's report to one for all nodes, with each finding once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.comparison.drift import Judged, drift_finding, groups_of
from envdoctor.model.capability import Verdict, worst_of
from envdoctor.model.cluster import Absence, ClusterReport
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Fix
from envdoctor.model.report import Gap
from envdoctor.model.smoke import SmokeResult
from envdoctor.phrases import name_ranges

_Concern = tuple[Finding, tuple[str, ...]]
_MOST_REASONS = 5


def overview(
    judged: Sequence[Judged],
    *,
    expected: int | None = None,
    missing: Sequence[Absence] = (),
    unreadable: Sequence[Absence] = (),
    all_reduce: SmokeResult | None = None,
) -> ClusterReport:
    groups, policy = groups_of(judged), judged[0].report.policy
    reported = sum(len(each.nodes) for each in judged)
    between = [
        *_missing(missing, reported, expected),
        *((drift_finding(group, groups[-1]), group.nodes) for group in groups[:-1]),
    ]
    ignored_ids = {ignore.id for ignore in policy.ignore}
    concerns = [each for each in between if each[0].id not in ignored_ids] + _shared(judged, reported)
    concerns.sort(key=lambda each: each[0].rank)
    ignored = [*(f for f, _ in between if f.id in ignored_ids), *(f for each in judged for f in each.report.ignored)]
    gaps = [gap for each in judged for gap in each.report.not_checked]
    if all_reduce and all_reduce.outcome not in ("passed", "failed"):
        gaps = [gap for gap in gaps if gap.check != f"smoke:{all_reduce.key}"] + [Gap("all-reduce", all_reduce.detail)]
    return ClusterReport(
        snapshot=groups[-1].snapshot,
        policy=policy,
        capabilities=tuple(_capabilities(judged, [finding for finding, _ in between])),
        findings=tuple(finding for finding, _ in concerns),
        ignored=tuple({(finding.id, finding.severity): finding for finding in ignored}.values()),
        not_checked=(*(Gap(each.name, each.reason) for each in unreadable), *dict.fromkeys(gaps)),
        crashes=tuple(dict.fromkeys(crash for each in judged for crash in each.report.crashes)),
        groups=groups,
        concerns=tuple(nodes for _, nodes in concerns),
        expected=expected,
        missing=tuple(missing),
        unreadable=tuple(unreadable),
        unfinished=tuple(node for each in judged if each.report.incomplete for node in each.nodes),
        all_reduce=all_reduce,
    )


def _missing(missing: Sequence[Absence], reported: int, expected: int | None) -> Iterator[_Concern]:
    count = len(missing) or (expected or 0) - reported
    if count <= 0:
        return
    by_reason: dict[str, list[str]] = {}
    for each in missing:
        by_reason.setdefault(each.reason, []).append(each.name)
    evidence = [f"{name_ranges(names)}: {reason}" for reason, names in by_reason.items()][:_MOST_REASONS]
    finding = Finding(
        "cluster-node-missing",
        "error",
        "observed",
        f"{count} of {expected} nodes {'is' if count == 1 else 'are'} missing",
        tuple(evidence or [f"usable reports: {reported}"]),
        (Fix("read the stderr of each missing node, and run `envdoctor check` there"),),
        blocks=("distributed",),
    )
    yield finding, tuple(each.name for each in missing)


def _shared(judged: Sequence[Judged], reported: int) -> list[_Concern]:
    """The evidence is that of the first node."""
    holders: dict[tuple[str, ...], tuple[Finding, dict[str, None]]] = {}
    for each in judged:
        for finding in each.report.findings:
            nodes = holders.setdefault((finding.id, finding.severity, finding.title), (finding, {}))[1]
            nodes.update(dict.fromkeys(each.nodes))
    concerns = []
    for finding, nodes in holders.values():
        where = f"all {reported} nodes" if len(nodes) == reported > 1 else name_ranges(nodes)
        concerns.append((replace(finding, evidence=(f"on {where}", *finding.evidence)), tuple(nodes)))
    return concerns


def _capabilities(judged: Sequence[Judged], between: Sequence[Finding]) -> Iterator[Verdict]:
    for verdicts in zip(*(each.report.capabilities for each in judged), strict=True):
        worst = worst_of(verdicts)
        blockers = [finding for finding in between if worst.capability in finding.blocks]
        if blockers and worst.state != "broken":
            ids = ", ".join(dict.fromkeys(finding.id for finding in blockers))
            yield replace(worst, state="broken", basis=blockers[0].basis, detail=ids)
        elif all(verdict.state == worst.state for verdict in verdicts):
            yield worst
        else:
            having = (each.nodes for each, own in zip(judged, verdicts, strict=True) if own.state == worst.state)
            yield replace(worst, detail=f"{worst.detail} on {name_ranges(n for nodes in having for n in nodes)}")
