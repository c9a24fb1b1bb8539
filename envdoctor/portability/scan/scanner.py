"""A scan, end to end: the files are read into ties, and a backend's rules make one finding of each cause."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from envdoctor.frozen import frozen
from envdoctor.model.finding import SEVERITIES
from envdoctor.portability.scan.python import siblings
from envdoctor.portability.scan.python.values import Compound
from envdoctor.portability.scan.readers import File, FileReading, find_files
from envdoctor.portability.scan.rules import GROUPS, BackendProfile, Rule, table
from envdoctor.portability.scan.ties import AVAILABLE, CHOSEN, NEVER, OPTIONAL, Site, Tie
from envdoctor.portability.scan.workers import read_files
from envdoctor.source_files.text import Unparsed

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


@frozen
class Scan:
    backend: BackendProfile
    findings: Sequence[ScanFinding]
    unparsed: Sequence[Unparsed]
    ignored: int
    # Those that were read, in whole or in part.
    files: int
    lines: int

    def count(self, severity: str) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    @property
    def status(self) -> str:
        """What was not scanned is as good as a warning."""
        return "error" if self.count("error") else "warning" if self.count("warning") or self.unparsed else "ok"


def scan(paths: Sequence[str], backend: str, ignored: Collection[str] = ()) -> Scan:
    """Every file is read alone. Those between which a device passes are then read again, knowing of each other."""
    profile = table().backends[backend]
    files, unparsed = find_files(paths)
    readings: dict[str, FileReading] = {}

    def read_all(chosen: Iterable[File]) -> None:
        readings.update((reading.path, reading) for reading in read_files(list(chosen), backend))

    read_all(files)
    files = _with_receivers(files, readings)
    read_all(file for file in files if file.receivers)
    # A package passes on what it imports, so it goes before those that import it.
    read_all(_importers([file for file in files if os.path.basename(file.path) == "__init__.py"], readings))
    read_all(_importers([file for file in files if os.path.basename(file.path) != "__init__.py"], readings))
    unparsed += _follow_includes(readings, backend)
    findings, ignored_count = judge(readings, profile, ignored)
    unparsed += [failure for reading in readings.values() for failure in reading.unparsed]
    read = [reading for reading in readings.values() if reading.was_read]
    return Scan(profile, findings, sorted(unparsed), ignored_count, len(read), sum(each.lines for each in read))


def _follow_includes(readings: dict[str, FileReading], backend: str) -> list[Unparsed]:
    """Reads what `-r` names, whatever it is called. `-c` installs nothing."""
    pending = [include for each in readings.values() for include in each.includes]
    seen = set(map(os.path.realpath, readings)) if pending else set()
    missing = []
    while pending:
        include = pending.pop()
        path = os.path.normpath(os.path.join(os.path.dirname(include.place.file), include.path))
        if include.constraint:
            continue
        if not os.path.isfile(path):
            missing.append(Unparsed(include.place.file, "the file that it includes is not here", 0, include.place.line))
        elif (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            (readings[path],) = read_files([File(path, "requirements")], backend)
            pending += readings[path].includes
    return missing


def _with_receivers(files: Sequence[File], readings: Mapping[str, FileReading]) -> list[File]:
    """`utils.move(x, "cuda")` is a tie only if utils.py, which may never mention CUDA, places something there."""
    wanted: dict[str | None, set[str]] = {}
    for dotted in {dotted for each in readings.values() for dotted in each.handed_to}:
        for module, name in pairwise(dotted.split(".")):
            wanted.setdefault(module, set()).add(name)
    modules = ((file, siblings.module_parts(file.path)[-1] if file.kind == "python" else None) for file in files)
    return [file._replace(receivers=frozenset(wanted.get(module, ()))) for file, module in modules]


def _importers(files: Sequence[File], readings: Mapping[str, FileReading]) -> Iterator[File]:
    """The files that import a device or a test for CUDA from the project's own modules, each with those by name."""
    exporters: dict[str, list[tuple[list[str], Compound]]] = {}
    for path, each in sorted(readings.items()):
        if each.exports.fields:
            parts = siblings.module_parts(path)
            exporters.setdefault(parts[-1], []).append((parts, each.exports))
    for file in files:
        imports = readings[file.path].imports
        words = {word for dotted in imports for word in dotted.split(".")}
        if any(dotted.startswith(".") for dotted in imports):
            # `from . import DEVICE` does not name its package.
            words.update(siblings.module_parts(file.path)[:-1])
        candidates = [
            (distance, name, exports)
            for word in exporters.keys() & words
            for parts, exports in exporters[word]
            for distance, name in siblings.names_for(parts, file.path)
            if siblings.draws_on(imports, name, exports)
        ]
        # The nearest module of a name wins.
        if modules := {name: exports for _, name, exports in sorted(candidates, key=lambda each: -each[0])}:
            yield file._replace(modules=modules)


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
