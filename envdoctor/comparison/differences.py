"""The differences that matter between reports, with those that explain a finding first."""

import re
from collections.abc import Sequence

from envdoctor.comparison.view import ABSENT, FactValue, View, section_of, view_of
from envdoctor.frozen import frozen
from envdoctor.model.finding import Finding
from envdoctor.model.report import Report
from envdoctor.redaction.vocabulary import is_public_package

_SECTIONS = ("variables", "torch", "packages", "triton", "gpus", "nvidia", "python", "loading")
# The facts that a family of findings rests on, whether or not its words name them.
_GROUNDS = {
    "driver-": r"nvidia\.(driver|cuda|libcuda|module|nvml).*|torch\.(version|cuda)",
    "gpu-": r"gpus|torch\.(version|archs)|variables\.\w+_VISIBLE_DEVICES",
    "torch-": r"torch\.(version|backend)",
    "triton-ptx": r"gpus|triton\.(version|routes\[\w+\]\.used\.(release|origin))",
    "triton-gpu": "gpus",
    "toolkit-": r"toolchain\.toolkit\.version|torch\.cuda",
    "shm-": r"resources\.shm",
}


@frozen
class Difference:
    label: str
    # One for each report; None where it does not say.
    values: tuple[str | None, ...]
    # The ids of the findings that it bears on.
    explains: tuple[str, ...] = ()


@frozen
class UnsharedFinding:
    finding: Finding
    # The positions of the reports that have it.
    sides: tuple[int, ...]


@frozen
class Comparison:
    names: tuple[str, ...]
    reports: tuple[Report, ...]
    differences: tuple[Difference, ...]
    findings: tuple[UnsharedFinding, ...]
    # Sections that some of the reports say nothing of.
    not_compared: tuple[str, ...]


def compare(names: Sequence[str], reports: Sequence[Report]) -> Comparison:
    views = [view_of(report.snapshot) for report in reports]
    findings = _unshared(reports)
    differences = differences_between(views, findings)
    labels = _labels(views)
    compared = {section_of(label) for label in labels if all(view.get(label) for view in views)}
    gaps = tuple(section for section in dict.fromkeys(map(section_of, labels)) if section not in compared)
    return Comparison(tuple(names), tuple(reports), differences, findings, gaps)


def differences_between(views: Sequence[View], findings: Sequence[UnsharedFinding] = ()) -> tuple[Difference, ...]:
    differences = []
    for label in _labels(views):
        entries = [view.get(label) for view in views]
        if len({entry.key for entry in entries if entry}) > 1:
            explains = dict.fromkeys(each.finding.id for each in findings if _explains(label, entries, each))
            differences.append(Difference(label, tuple(entry and entry.text for entry in entries), tuple(explains)))
    order = [each.finding.id for each in findings]
    differences.sort(key=lambda each: (min(map(order.index, each.explains), default=len(order)), _rank(each.label)))
    return _without_echoes(differences)


def _labels(views: Sequence[View]) -> list[str]:
    return list(dict.fromkeys(k for view in views for k, entry in view.entries.items() if entry.key is not None))


def _unshared(reports: Sequence[Report]) -> tuple[UnsharedFinding, ...]:
    holders: dict[tuple[object, ...], dict[int, Finding]] = {}
    for side, report in enumerate(reports):
        for finding in report.findings:
            subjects = frozenset(filter(is_public_package, finding.subjects))
            holders.setdefault((finding.id, finding.severity, subjects), {}).setdefault(side, finding)
    unshared = [
        UnsharedFinding(next(iter(held.values())), tuple(held)) for held in holders.values() if len(held) < len(reports)
    ]
    return tuple(sorted(unshared, key=lambda each: each.finding.rank))


def _explains(label: str, entries: Sequence[FactValue | None], unshared: UnsharedFinding) -> bool:
    finding, (section, _, name) = unshared.finding, label.partition(".")
    if finding.severity == "info" or section == "smoke":
        return False
    if any(finding.id.startswith(family) and re.fullmatch(facts, label) for family, facts in _GROUNDS.items()):
        return True
    words = " ".join((finding.title, *finding.evidence, *finding.subjects))
    if section in ("variables", "packages", "other_packages"):
        return _mentions(words, name)
    if label.startswith("loading.libraries["):
        return _mentions(words, label.partition("[")[2].rpartition("]")[0])
    entry = entries[unshared.sides[0]]
    return entry is not None and bool(re.search(r"\d\.\d", entry.text)) and _mentions(words, entry.text)


def _mentions(words: str, term: str) -> bool:
    return re.search(rf"(?<![\w./-]){re.escape(term)}(?![\w/-]|\.\w)", words) is not None


def _rank(label: str) -> int:
    return (*_SECTIONS, section_of(label)).index(section_of(label))


def _without_echoes(differences: list[Difference]) -> tuple[Difference, ...]:
    """What one side lacks as a whole is one difference, and so is a version that two facts state."""
    by_label = {each.label: each for each in differences}

    def is_echo(each: Difference) -> bool:
        is_of_the_backend = each.label.startswith(("loading.", "packages.nvidia-")) and ABSENT.text in each.values
        if is_of_the_backend and "torch.backend" in by_label:
            return not each.explains
        if each.label.startswith("packages."):
            own = by_label.get(f"{each.label.partition('.')[2]}.version")
            return own is not None and (bool(own.explains) or not each.explains)
        owners = (each.label[: dot.start()] for dot in re.finditer(r"[.\[]", each.label))
        versions = filter(None, (by_label.get(f"{owner}.version") for owner in owners))
        return any(version is not each and ABSENT.text in version.values for version in versions)

    return tuple(each for each in differences if not is_echo(each))
