"""A scan, end to end."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from envdoctor.frozen import frozen
from envdoctor.portability.scan.files import File, find_files
from envdoctor.portability.scan.findings import ScanFinding, judge
from envdoctor.portability.scan.python import siblings
from envdoctor.portability.scan.python.values import Compound
from envdoctor.portability.scan.readers import Examined, Task
from envdoctor.portability.scan.rules import BackendProfile, table
from envdoctor.portability.scan.workers import examine_all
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
    target = table().backends[backend]
    files, unparsed = find_files(paths)
    examined: dict[str, Examined] = {}
    # A package passes on what it imports, so it goes before those that import it.
    packages = [file for file in files if os.path.basename(file.path) == "__init__.py"]
    others = [file for file in files if os.path.basename(file.path) != "__init__.py"]
    later = _receivers(files, examined), _importers(packages, examined), _importers(others, examined)
    for tasks in (map(Task, files), *later):
        examined |= {each.reading.path: each for each in examine_all(list(tasks), backend)}
    unparsed += _follow_includes(examined, backend)
    readings = {path: each.reading for path, each in examined.items()}
    findings, ignored_count = judge(readings, target, ignored)
    unparsed += [failure for reading in readings.values() for failure in reading.unparsed]
    read = [reading for reading in readings.values() if reading.was_read]
    return Scan(target, findings, sorted(unparsed), ignored_count, len(read), sum(each.lines for each in read))


def _follow_includes(examined: dict[str, Examined], backend: str) -> list[Unparsed]:
    """Reads what `-r` names, whatever it is called. `-c` installs nothing."""
    pending = [include for each in examined.values() for include in each.includes]
    seen = set(map(os.path.realpath, examined)) if pending else set()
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
            (examined[path],) = examine_all([Task(File(path, "requirements"))], backend)
            pending += examined[path].includes
    return missing


def _receivers(files: Sequence[File], examined: Mapping[str, Examined]) -> Iterator[Task]:
    """`utils.move(x, "cuda")` is a tie only if utils.py, which may never mention CUDA, places something there."""
    wanted: dict[str, set[str]] = {}
    for dotted in {dotted for each in examined.values() for dotted in each.handed_to}:
        for module, name in pairwise(dotted.split(".")):
            wanted.setdefault(module, set()).add(name)
    for file in files if wanted else ():
        if file.kind == "python" and (names := wanted.get(siblings.module_parts(file.path)[-1])):
            yield Task(file, receivers=frozenset(names))


def _importers(files: Sequence[File], examined: Mapping[str, Examined]) -> Iterator[Task]:
    exporters: dict[str, list[tuple[list[str], Compound]]] = {}
    for path, each in sorted(examined.items()):
        if each.exports.fields:
            parts = siblings.module_parts(path)
            exporters.setdefault(parts[-1], []).append((parts, each.exports))
    for file in files:
        imports = examined[file.path].imports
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
            yield Task(file, modules, examined[file.path].receivers)
