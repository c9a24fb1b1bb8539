"""Distributions that claim the same files, and whose content is there now."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from envdoctor.model.integrity import Claimant, Overlap
from envdoctor.probes.host import Host
from envdoctor.probes.records import Record, RecordEntry, Records, record_digest

# An `__init__.py` that only declares a namespace, with room for a licence.
_NAMESPACE_SIZE = 2048
_EXAMPLES = 3
_BINARY = re.compile(r"\.(?:so(?:\.\d+)*|pyd|dll|dylib)$|/bin/(?:ptxas[\w-]*|torch_shm_manager)$")

_Claims = dict[Record, RecordEntry]


def find_overlaps(host: Host, records: Records) -> Iterator[Overlap]:
    modules = dict.fromkeys((record.root, module) for record in records.stack for module in record.own_modules)
    contested = [claims for root, module in modules for claims in _contested(records, root, module)]
    groups = [set(claims) for claims in contested if not _declares_namespace(claims)]
    for group in _merged(groups + _namesakes(records.stack)):
        members = [record for record in records.all if record in group]
        yield _overlap(host, members, [claims for claims in contested if group.issuperset(claims)])
    for root, module in modules:
        yield from _hidden_module(host, records, root, module)


def _contested(records: Records, root: str, module: str) -> Iterator[_Claims]:
    for top in (module, f"{module}.py"):
        claimants = records.claims.get((root, top), [])
        if len(claimants) < 2:
            continue
        by_path: dict[str, _Claims] = defaultdict(dict)
        code = re.compile(rf"\n{re.escape(module)}(?:/[^,\n]*)?(?:\.py|\.so[.\d]*|\.pyd|\.dll|\.dylib|/ptxas),")
        for record in claimants:
            for entry in record.matching(code):
                by_path[entry.path][record] = entry
        for claims in by_path.values():
            if len({entry.digest for entry in claims.values() if entry.digest}) > 1 and not _by_design(claims):
                yield claims


def _by_design(claims: _Claims) -> bool:
    """A distribution that requires another and replaces some of its files means to."""
    names = {record.name for record in claims}
    return any(
        all(record.distribution.requirement_on(name) for name in names - {record.name})
        for record in claims
        if len(names) > 1
    )


def _declares_namespace(claims: _Claims) -> bool:
    return all(entry.path.endswith("/__init__.py") and (entry.size or 0) < _NAMESPACE_SIZE for entry in claims.values())


def _namesakes(stack: list[Record]) -> list[set[Record]]:
    by_name: dict[tuple[str, str], set[Record]] = defaultdict(set)
    for record in stack:
        if record.text:
            by_name[record.root, record.name].add(record)
    return [group for group in by_name.values() if len({record.version for record in group}) > 1]


def _merged(groups: list[set[Record]]) -> list[set[Record]]:
    merged: list[set[Record]] = []
    for group in groups:
        touching = [other for other in merged if other & group]
        merged = [other for other in merged if not other & group] + [group.union(*touching)]
    return merged


def _overlap(host: Host, members: list[Record], contested: list[_Claims]) -> Overlap:
    lost: dict[Record, list[RecordEntry]] = {record: [] for record in members}
    for claims in contested:
        winners = _winners(host, claims)
        for record in claims.keys() - winners if winners else ():
            lost[record].append(claims[record])
    modules = set.intersection(*(set(record.own_modules) for record in members))
    claimants = tuple(_claimant(record, entries) for record, entries in lost.items())
    return Overlap(claimants, members[0].root, tuple(sorted(modules)))


def _winners(host: Host, claims: _Claims) -> set[Record]:
    """Those whose content is on disk; none if it is gone, or has been changed since."""
    record, entry = next(iter(claims.items()))
    path = record.absolute(entry.path)
    status = host.stat(path)
    fitting = {record: entry.digest for record, entry in claims.items() if status and entry.size == status.st_size}
    if len(set(fitting.values())) < 2:
        return set(fitting)
    with host.mapped(path) as content:
        actual = record_digest(content or b"")
    return {record for record, digest in fitting.items() if digest == actual}


def _claimant(record: Record, lost: list[RecordEntry]) -> Claimant:
    largest = sorted(lost, key=lambda entry: -(entry.size or 0))[:_EXAMPLES]
    return Claimant(
        record.name,
        record.version,
        len(lost),
        tuple(entry.path for entry in largest),
        lost_python=any(entry.path.endswith(".py") and entry.size for entry in lost),
        lost_binary=any(_BINARY.search(entry.path) for entry in lost),
    )


def _hidden_module(host: Host, records: Records, root: str, module: str) -> Iterator[Overlap]:
    """Within one folder, a package is imported in preference to a module of the same name."""
    file, init = f"{module}.py", f"{module}/__init__.py"
    for hidden in records.claims.get((root, file), [])[:1]:
        for package in records.claims.get((root, module), [])[:1]:
            if package.name != hidden.name and host.is_file(os.path.join(root, init)):
                claimants = (_claimant(hidden, [RecordEntry(file, "", None)]), _claimant(package, []))
                yield Overlap(claimants, root, (module,), hides_module=True)
