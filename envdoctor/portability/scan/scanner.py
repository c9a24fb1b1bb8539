"""A scan, end to end."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from envdoctor.frozen import frozen
from envdoctor.portability.scan.files import File, find_files
from envdoctor.portability.scan.findings import ScanFinding, judge
from envdoctor.portability.scan.python import siblings
from envdoctor.portability.scan.python.values import Compound
from envdoctor.portability.scan.readers import FileReading, Task
from envdoctor.portability.scan.rules import BackendProfile, table
from envdoctor.portability.scan.workers import read_files
from envdoctor.source_files import Unparsed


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

    def read_all(tasks: Iterable[Task]) -> None:
        readings.update((reading.path, reading) for reading in read_files(list(tasks), backend))

    read_all(map(Task, files))
    receivers = _receivers(files, readings)
    read_all(Task(file, receivers=names) for file, names in receivers.items())
    # A package passes on what it imports, so it goes before those that import it.
    packages = [file for file in files if os.path.basename(file.path) == "__init__.py"]
    others = [file for file in files if os.path.basename(file.path) != "__init__.py"]
    for group in (packages, others):
        read_all(Task(file, modules, receivers.get(file, frozenset())) for file, modules in _importers(group, readings))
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
            (readings[path],) = read_files([Task(File(path, "requirements"))], backend)
            pending += readings[path].includes
    return missing


def _receivers(files: Sequence[File], readings: Mapping[str, FileReading]) -> dict[File, frozenset[str]]:
    """`utils.move(x, "cuda")` is a tie only if utils.py, which may never mention CUDA, places something there."""
    wanted: dict[str, set[str]] = {}
    for dotted in {dotted for each in readings.values() for dotted in each.handed_to}:
        for module, name in pairwise(dotted.split(".")):
            wanted.setdefault(module, set()).add(name)
    modules = ((file, siblings.module_parts(file.path)[-1]) for file in files if file.kind == "python")
    return {file: frozenset(wanted[module]) for file, module in modules if module in wanted}


def _importers(
    files: Sequence[File], readings: Mapping[str, FileReading]
) -> Iterator[tuple[File, dict[str, Compound]]]:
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
            yield file, modules
