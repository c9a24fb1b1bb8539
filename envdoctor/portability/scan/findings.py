"""From ties to findings: the backend's rules, guards, ignores, and one finding for one cause."""

from collections.abc import Collection, Mapping

from envdoctor.frozen import frozen
from envdoctor.model.finding import SEVERITIES
from envdoctor.portability.scan.readers import FileReading
from envdoctor.portability.scan.rules import GROUPS, BackendProfile, Rule, table
from envdoctor.portability.scan.ties import AVAILABLE, CHOSEN, NEVER, OPTIONAL, Site, Tie

_PLACEMENT, _, _LIBRARIES = GROUPS


@frozen
class ScanFinding:
    id: str
    severity: str
    group: str
    site: Site
    message: str
    replacement: str
    # The other places that the same cause reaches.
    uses: tuple[Site, ...]


def judge(
    readings: Mapping[str, FileReading], backend: BackendProfile, ignored: Collection[str]
) -> tuple[list[ScanFinding], int]:
    """The findings, and how many were ignored."""
    causes: dict[object, list[tuple[Rule, Tie]]] = {}
    followed = {site for reading in readings.values() for site in reading.followed}
    for reading in readings.values():
        for tie in (*reading.ties, *(each for each in reading.stored if each.origin not in followed)):
            if rule := _rule_for(tie, backend, readings):
                causes.setdefault(_cause(rule, tie), []).append((rule, tie))
    findings = []
    for judged in causes.values():
        kept = [(rule, tie) for rule, tie in judged if rule.id not in ignored and not _is_ignored(rule, tie, readings)]
        if kept:
            findings.append(_finding(kept, backend))
    findings.sort(key=lambda each: (SEVERITIES.index(each.severity), GROUPS.index(each.group), each.site, each.id))
    return findings, len(causes) - len(findings)


def _rule_for(tie: Tie, backend: BackendProfile, readings: Mapping[str, FileReading]) -> Rule | None:
    rules = table().rules
    rule = rules[tie.rule]
    guard = tie.guard & ~(AVAILABLE | CHOSEN) if backend.answers_as_cuda else tie.guard
    if not (severity := rule.severity_on(backend)) or guard & NEVER:
        return None
    if not guard:
        return rule
    if rule.group == _LIBRARIES:
        return None if severity == "info" or guard & CHOSEN else rules["optional"]
    if rule.key in ("step", "float64", "float64-placed") and guard == OPTIONAL:
        return rule
    knows_backend = readings[tie.origin.path].knows_backend or readings[tie.use.path].knows_backend
    falls_back = guard & AVAILABLE and rule.key != "required" and not knows_backend
    if falls_back and rule.group == _PLACEMENT and rules["fallback"].severity_on(backend):
        return rules["fallback"]
    return rules["skipped"] if falls_back and severity == "error" and rules["skipped"].severity_on(backend) else None


def _cause(rule: Rule, tie: Tie) -> object:
    """A library is one cause in a file, however often it is imported, and so are CUDA's headers."""
    if rule.group == _LIBRARIES:
        return tie.origin.path, tie.subject
    return tie.origin.path if rule.key == "source" else tie.origin


def _is_ignored(rule: Rule, tie: Tie, readings: Mapping[str, FileReading]) -> bool:
    for site in (tie.origin, tie.use):
        for place in ((0, 0), (site.cell, site.line)):
            ids = readings[site.path].ignores.get(place)
            if ids is not None and (not ids or rule.id in ids):
                return True
    return False


def _finding(judged: list[tuple[Rule, Tie]], backend: BackendProfile) -> ScanFinding:
    rule, tie = min(
        judged, key=lambda each: (SEVERITIES.index(each[0].severity_on(backend)), each[1].origin, each[1].use)
    )
    uses = {each.use for _, each in judged if each.use[:3] != tie.origin[:3]}
    message, replacement = rule.wording(backend, tie.subject)
    severity = rule.severity_on(backend) or "info"
    return ScanFinding(rule.id, severity, rule.group, tie.origin, message, replacement, tuple(sorted(uses)))
