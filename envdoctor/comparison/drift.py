"""One report for many nodes: their groups, how each differs from the largest, and each finding once."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.comparison.differences import differences_between
from envdoctor.comparison.view import ABSENT, View, key_of, view_of
from envdoctor.frozen import frozen
from envdoctor.model.capability import Verdict, worst_of
from envdoctor.model.fact import Drift, known
from envdoctor.model.finding import SEVERITIES, Finding, Severity
from envdoctor.model.fix import Fix
from envdoctor.model.report import Gap, Report
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.phrases import name_ranges

_Concern = tuple[Finding, tuple[str, ...]]
_MOST_REASONS = 5
_LOADED_NCCL = re.compile(r"loading\.libraries\[lib[nr]ccl[^]]*\]\.version")
_DRIVER = re.compile(r"nvidia\.(driver|nvml_version|(module|libcuda|compat)\.version)")
_NCCL_PACKAGE = re.compile(r"packages\.nvidia-nccl.*")
_FOLDER = re.compile(r"/([\w.-]+)")
_MOST_FACTS = 6
_TITLES = {
    "error": "a job will hang or fail: {} from the other nodes",
    "warning": "{} from the other nodes",
    "info": "{} from the other nodes, in ways that are usually harmless",
}


@frozen
class Deviation:
    """A fact in which a group differs from the largest."""

    fact: str
    value: str
    usual: str


@frozen
class Group:
    """Nodes whose environments differ in nothing that matters."""

    nodes: tuple[str, ...]
    snapshot: Snapshot
    deviations: tuple[Deviation, ...] = ()


@frozen
class Absence:
    """A node that did not see the job through, or a report that cannot be read."""

    name: str
    reason: str


@frozen
class ClusterReport(Report):
    """`snapshot` is that of the largest group, and each capability is at its worst."""

    # The largest comes last.
    groups: tuple[Group, ...] = ()
    expected: int | None = None
    missing: tuple[Absence, ...] = ()
    unreadable: tuple[Absence, ...] = ()
    # The nodes whose own diagnosis is incomplete.
    unfinished: tuple[str, ...] = ()
    all_reduce: SmokeResult | None = None

    @property
    def reported(self) -> int:
        return sum(len(group.nodes) for group in self.groups)

    @property
    def incomplete(self) -> bool:
        too_late = self.all_reduce is not None and self.all_reduce.outcome == "timeout"
        return bool(self.crashes or self.unreadable or self.unfinished or too_late)


@frozen
class Judged:
    """One report that stands for all these nodes."""

    nodes: tuple[str, ...]
    report: Report


def overview(
    judged: Sequence[Judged],
    *,
    expected: int | None = None,
    missing: Sequence[Absence] = (),
    unreadable: Sequence[Absence] = (),
    all_reduce: SmokeResult | None = None,
) -> ClusterReport:
    (usual, odd), policy = _groups_of(judged), judged[0].report.policy
    reported = sum(len(each.nodes) for each in judged)
    between = [*_missing(missing, reported, expected), *((finding, group.nodes) for finding, group in odd)]
    ignored_ids = {ignore.id for ignore in policy.ignore}
    concerns = [each for each in between if each[0].id not in ignored_ids] + _shared(judged, reported)
    concerns.sort(key=lambda each: each[0].rank)
    ignored = [*(f for f, _ in between if f.id in ignored_ids), *(f for each in judged for f in each.report.ignored)]
    gaps = [gap for each in judged for gap in each.report.not_checked]
    if all_reduce and all_reduce.outcome not in ("passed", "failed"):
        gaps = [gap for gap in gaps if gap.check != f"smoke:{all_reduce.key}"] + [Gap("all-reduce", all_reduce.detail)]
    return ClusterReport(
        snapshot=usual.snapshot,
        policy=policy,
        capabilities=tuple(_capabilities(judged, [finding for finding, _ in between])),
        findings=tuple(finding for finding, _ in concerns),
        ignored=tuple({(finding.id, finding.severity): finding for finding in ignored}.values()),
        not_checked=(*(Gap(each.name, each.reason) for each in unreadable), *dict.fromkeys(gaps)),
        crashes=tuple(dict.fromkeys(crash for each in judged for crash in each.report.crashes)),
        groups=(*(group for _, group in odd), usual),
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


def _groups_of(judged: Sequence[Judged]) -> tuple[Group, list[tuple[Finding, Group]]]:
    """The largest (among equals, that with the fewest errors and then the most GPUs), and the others, gravest first."""
    hosts = {node for each in judged for node in each.nodes}
    views = [_without_per_node_facts(view_of(each.report.snapshot), hosts) for each in judged]
    members: dict[frozenset[tuple[str, str | None]], list[int]] = {}
    for place, view in enumerate(views):
        members.setdefault(frozenset((label, entry.key) for label, entry in view.entries.items()), []).append(place)

    def nodes(places: list[int]) -> tuple[str, ...]:
        return tuple(node for place in places for node in judged[place].nodes)

    def standing(places: list[int]) -> tuple[int, ...]:
        report = judged[places[0]].report
        return len(nodes(places)), -report.count("error"), _gpu_count(report.snapshot)

    largest, *others = sorted(members.values(), key=standing, reverse=True)
    usual, odd = judged[largest[0]].report.snapshot, []
    for places in others:
        snapshot = judged[places[0]].report.snapshot
        if deviations := _deviations(views[places[0]], views[largest[0]], snapshot, usual):
            group = Group(nodes(places), snapshot, tuple(deviations))
            odd.append((_drift_finding(group, deviations[group.deviations[0]], usual), group))
        else:
            # They only say less, or more, of the same environment.
            largest += places
    return Group(nodes(largest), usual), sorted(odd, key=lambda each: (each[0].rank, len(each[1].nodes)))


def _drift_finding(group: Group, severity: Severity, usual: Snapshot) -> Finding:
    names, more = name_ranges(group.nodes), len(group.deviations) - _MOST_FACTS
    evidence = [f"{each.fact}: {each.value}; the others have {each.usual}" for each in group.deviations[:_MOST_FACTS]]
    return Finding(
        "cluster-drift",
        severity,
        "inspected",
        _TITLES[severity].format(f"{names} differs" if len(group.nodes) == 1 else f"{names} differ"),
        (*evidence, *([f"and {more} more differences"] if more > 0 else [])),
        (_remedy(group.deviations[0], usual),),
        blocks=("distributed",) if severity == "error" else (),
    )


def _remedy(deviation: Deviation, usual: Snapshot) -> Fix:
    section, _, name = deviation.fact.partition(".")
    torch = known(usual.torch)
    if section == "gpus":
        change = "compare `nvidia-smi -L` and the GPUs that the job was given there with another node's"
    elif section == "variables":
        change = f"unset {name} there" if deviation.usual == ABSENT.text else f"set {name}={deviation.usual} there"
    elif section == "torch" and torch:
        change = f"install torch=={torch.version} there, or run the same image as the others"
    else:
        change = f"bring {deviation.fact} there to {deviation.usual}"
    return Fix(f"{change}; until then, leave those nodes out of the job")


def _without_per_node_facts(view: View, hosts: set[str]) -> View:
    """A folder that is named after a host is the same folder on every node."""
    kept = {}
    for label, entry in view.entries.items():
        if entry.key is not None and entry.drift != "per-node":
            text = _FOLDER.sub(lambda found: "/HOST" if found[1] in hosts else found[0], entry.text)
            kept[label] = entry if text == entry.text else entry._replace(key=key_of(label, text))
    return replace(view, entries=kept)


def _deviations(own: View, others: View, snapshot: Snapshot, usual: Snapshot) -> dict[Deviation, Severity]:
    """Gravest first."""
    differences = differences_between([own, others])
    # The driver's parts carry its version.
    echoes = {each.values for each in differences if each.label == "nvidia.driver"}
    weighed = {}
    for each in differences:
        if each.label == "nvidia.driver" or each.values not in echoes:
            deviation = Deviation(each.label, *map(str, each.values))
            entry = own.entries.get(each.label) or others.entries[each.label]
            weighed[deviation] = _severity(deviation, entry.drift, snapshot, usual)
    return dict(sorted(weighed.items(), key=lambda each: SEVERITIES.index(each[1])))


def _severity(deviation: Deviation, drift: Drift, snapshot: Snapshot, usual: Snapshot) -> Severity:
    fact = deviation.fact
    lacks_a_gpu = fact == "gpus" and _gpu_count(snapshot) != _gpu_count(usual)
    if drift == "fatal" or lacks_a_gpu or _LOADED_NCCL.fullmatch(fact):
        return "error"
    if _NCCL_PACKAGE.fullmatch(fact) and ABSENT.text not in (deviation.value, deviation.usual):
        return "warning" if loaded_nccl(snapshot) else "error"
    same_branch = _DRIVER.fullmatch(fact) and deviation.value.split(".")[0] == deviation.usual.split(".")[0]
    return "info" if same_branch or drift == "harmless" else "warning"


def loaded_nccl(snapshot: Snapshot) -> str | None:
    loading = known(snapshot.loading)
    copies = loading.libraries if loading else ()
    return next((copy.version for copy in copies if copy.name.startswith(("libnccl.", "librccl."))), None)


def _gpu_count(snapshot: Snapshot) -> int:
    return sum(gpu.visible for gpu in known(snapshot.host_gpus) or ())
