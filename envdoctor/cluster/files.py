"""Nodes from their saved reports."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence

from envdoctor.cluster.environments import Environments, host_of, judge_each
from envdoctor.comparison.overview import overview
from envdoctor.comparison.view import view_of
from envdoctor.diagnosis import Doctor
from envdoctor.errors import UsageError
from envdoctor.matrix import Matrix
from envdoctor.model.cluster import Absence, ClusterReport
from envdoctor.model.codec import encode
from envdoctor.model.fact import Json
from envdoctor.model.report import SCHEMA_VERSION
from envdoctor.model.snapshot import Snapshot
from envdoctor.pasted import read_input
from envdoctor.probes.host import Host


def read_side(source: str, matrix: Matrix) -> Snapshot:
    """Anything that `explain` reads, provided that it describes an environment."""
    snapshot = read_input(source, matrix)
    if not snapshot.symptoms and all(entry.key is None for entry in view_of(snapshot).entries.values()):
        raise UsageError(f"{source} says nothing of an environment; give the output of `envdoctor report`")
    return snapshot


def saved_snapshot(source: str, matrix: Matrix) -> Json:
    """In JSON form. A report in JSON is read directly, which is many times faster than searching a text."""
    data = Host({}).read_bytes(source) or b""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        document = None
    if isinstance(document, dict):
        if "groups" in document:
            raise UsageError("this is a report on a cluster, not on a node")
        snapshot = document.get("snapshot")
        if document.get("schema_version") == SCHEMA_VERSION and isinstance(snapshot, dict) and snapshot:
            return snapshot
    return encode(read_side(source, matrix))


def report_on_files(doctor: Doctor, sources: Sequence[str], expected: int | None) -> ClusterReport:
    environments = Environments()
    snapshots, hosts, unreadable = dict[str, Snapshot](), dict[str, str | None](), list[Absence]()
    for path in _distinct_files(sources):
        try:
            data = saved_snapshot(path, doctor.matrix)
            snapshots[path], hosts[path] = environments.snapshot_of(data), host_of(data)
        except UsageError as error:
            unreadable.append(Absence(path, str(error)))
    if not snapshots:
        why = f"; {unreadable[0].name}: {unreadable[0].reason}" if unreadable else ""
        raise UsageError(f"there is no readable report in {', '.join(sources[:3])}{why}")
    named = dict(zip(_names(hosts), snapshots.values(), strict=True))
    return overview(judge_each(doctor, named), expected=expected, unreadable=unreadable)


def _distinct_files(sources: Sequence[str]) -> list[str]:
    """A file that is named twice must not stand in for a missing node."""
    return list({os.path.realpath(path): path for source in sources for path in _files(source)}.values())


def _files(source: str) -> Iterator[str]:
    if not os.path.isdir(source):
        yield source
        return
    try:
        names = sorted(os.listdir(source))
    except OSError as error:
        raise UsageError(f"cannot read {source}: {error.strerror}") from error
    # A report that is still being written has a hidden name.
    paths = (os.path.join(source, name) for name in names if not name.startswith("."))
    yield from (path for path in paths if os.path.isfile(path) or not os.path.exists(path))


def _names(hosts: dict[str, str | None]) -> list[str]:
    """The host's where that tells it from the others, or else the file's."""
    counts = Counter(hosts.values())
    names = [
        host if host and counts[host] == 1 else os.path.splitext(os.path.basename(path))[0]
        for path, host in hosts.items()
    ]
    uses = Counter(names)
    return [name if uses[name] == 1 else path for name, path in zip(names, hosts, strict=True)]
