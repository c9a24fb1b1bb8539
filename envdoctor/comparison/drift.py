"""Sorts nodes into groups of one environment, and weighs how each group differs from the largest."""

import re
from collections.abc import Sequence
from dataclasses import replace

from envdoctor.comparison.differences import differences_between
from envdoctor.comparison.view import ABSENT, View, drift_of, key_of, view_of
from envdoctor.frozen import frozen
from envdoctor.model.cluster import Deviation, Group
from envdoctor.model.fact import known
from envdoctor.model.finding import SEVERITIES, Finding, Severity
from envdoctor.model.fix import Fix
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.phrases import name_ranges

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
class Judged:
    """One report that stands for all these nodes."""

    nodes: tuple[str, ...]
    report: Report


def groups_of(judged: Sequence[Judged]) -> tuple[Group, ...]:
    """The largest comes last. Among equals, that is the one with the fewest errors and then the most GPUs."""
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
    groups = []
    for places in others:
        deviations = _deviations(views[places[0]], views[largest[0]])
        if deviations:
            groups.append(Group(nodes(places), judged[places[0]].report.snapshot, deviations))
        else:
            # They only say less, or more, of the same environment.
            largest += places
    usual = Group(nodes(largest), judged[largest[0]].report.snapshot)
    weighed = [(_gravest_first(group, usual), group) for group in groups]
    weighed.sort(key=lambda each: (SEVERITIES.index(_severity(each[0][0], each[1], usual)), len(each[1].nodes)))
    return (*(replace(group, deviations=deviations) for deviations, group in weighed), usual)


def drift_finding(group: Group, usual: Group) -> Finding:
    severity = _severity(group.deviations[0], group, usual)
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


def _remedy(deviation: Deviation, usual: Group) -> Fix:
    section, _, name = deviation.fact.partition(".")
    torch = known(usual.snapshot.torch)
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
        if entry.key is not None and drift_of(label) != "per-node":
            text = _FOLDER.sub(lambda found: "/HOST" if found[1] in hosts else found[0], entry.text)
            kept[label] = entry if text == entry.text else entry._replace(key=key_of(label, text))
    return replace(view, entries=kept)


def _deviations(own: View, usual: View) -> tuple[Deviation, ...]:
    differences = differences_between([own, usual])
    # The driver's parts carry its version.
    echoes = {each.values for each in differences if each.label == "nvidia.driver"}
    return tuple(
        Deviation(each.label, *map(str, each.values))
        for each in differences
        if each.label == "nvidia.driver" or each.values not in echoes
    )


def _gravest_first(group: Group, usual: Group) -> tuple[Deviation, ...]:
    return tuple(sorted(group.deviations, key=lambda each: SEVERITIES.index(_severity(each, group, usual))))


def _severity(deviation: Deviation, group: Group, usual: Group) -> Severity:
    fact = deviation.fact
    lacks_a_gpu = fact == "gpus" and _gpu_count(group.snapshot) != _gpu_count(usual.snapshot)
    if drift_of(fact) == "fatal" or lacks_a_gpu or _LOADED_NCCL.fullmatch(fact):
        return "error"
    if _NCCL_PACKAGE.fullmatch(fact) and ABSENT.text not in (deviation.value, deviation.usual):
        return "warning" if loaded_nccl(group.snapshot) else "error"
    same_branch = _DRIVER.fullmatch(fact) and deviation.value.split(".")[0] == deviation.usual.split(".")[0]
    return "info" if same_branch or drift_of(fact) == "harmless" else "warning"


def loaded_nccl(snapshot: Snapshot) -> str | None:
    loading = known(snapshot.loading)
    copies = loading.libraries if loading else ()
    return next((copy.version for copy in copies if copy.name.startswith(("libnccl.", "librccl."))), None)


def _gpu_count(snapshot: Snapshot) -> int:
    return sum(gpu.visible for gpu in known(snapshot.host_gpus) or ())
