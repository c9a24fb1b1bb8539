"""The nodes' environments, from their reports. A thousand equal nodes are decoded and judged once."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from envdoctor import catalogue
from envdoctor.comparison.drift import Absence, ClusterReport, Judged, overview
from envdoctor.comparison.view import view_of
from envdoctor.diagnosis import Doctor
from envdoctor.errors import UsageError
from envdoctor.matrix import Matrix
from envdoctor.model.codec import DecodeError, decode, encode
from envdoctor.model.fact import Json
from envdoctor.model.report import SCHEMA_VERSION
from envdoctor.model.snapshot import Snapshot
from envdoctor.pasted import read_source
from envdoctor.probes.host import Host

_MIB = 1024 * 1024
# Checks care for these amounts only when they are nearly used up.
_AMPLE = 1024 * _MIB


class Environments:
    def __init__(self) -> None:
        self._by_digest: dict[bytes, Snapshot] = {}

    def snapshot_of(self, data: Json) -> Snapshot:
        """The same object for every node with this environment. `data` is an untrusted snapshot in JSON form."""
        try:
            digest = _digest(data)
            if digest not in self._by_digest:
                self._by_digest[digest] = decode(Snapshot, data)
        except (DecodeError, RecursionError) as error:
            raise UsageError(f"its snapshot is misshapen: {error}") from error
        return self._by_digest[digest]


def read_side(source: str, matrix: Matrix) -> Snapshot:
    """Anything that `explain` reads, provided that it describes an environment."""
    snapshot = read_source(source, matrix).snapshot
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
    # A file that is named twice must not stand in for a missing node.
    distinct = {os.path.realpath(path): path for source in sources for path in _files(source)}
    for path in distinct.values():
        try:
            data = saved_snapshot(path, doctor.matrix)
            snapshots[path], hosts[path] = environments.snapshot_of(data), _host_of(data)
        except UsageError as error:
            unreadable.append(Absence(path, str(error)))
    if not snapshots:
        why = f"; {unreadable[0].name}: {unreadable[0].reason}" if unreadable else ""
        raise UsageError(f"there is no readable report in {', '.join(sources[:3])}{why}")
    named = dict(zip(_names(hosts), snapshots.values(), strict=True))
    return overview(judge_each(doctor, named), expected=expected, unreadable=unreadable)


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


def _host_of(data: Json) -> str | None:
    system = data.get("system") if isinstance(data, dict) else None
    host = system.get("host") if isinstance(system, dict) else None
    return host if isinstance(host, str) and host and not host.startswith("<") else None


def judge_each(doctor: Doctor, snapshots: Mapping[str, Snapshot]) -> list[Judged]:
    """Fixes cost more than findings, so they are planned only for the first node that has a finding."""
    nodes: dict[int, list[str]] = {}
    for name, snapshot in snapshots.items():
        nodes.setdefault(id(snapshot), []).append(name)
    judged, planned = [], set[tuple[str, str, str]]()
    for names in nodes.values():
        report = doctor.judge(replace(snapshots[names[0]], target=None))
        with_steps = {(f.id, f.severity, f.title) for f in report.findings if any(fix.steps for fix in f.fixes)}
        if with_steps - planned:
            report = doctor.advisor(report).report()
            planned |= with_steps
        judged.append(Judged(tuple(names), report))
    return judged


def _digest(data: Json) -> bytes:
    text = json.dumps(dict(_lasting(data)) if isinstance(data, dict) else data)
    if host := _host_of(data):
        text = text.replace(f"/{host}/", "//")
    return hashlib.sha256(text.encode()).digest()


def _lasting(snapshot: dict[str, Json]) -> Iterator[tuple[str, Json]]:
    with_devices = [name for name, pack in catalogue.packs().items() if pack.vendor]
    for section, value in snapshot.items():
        if section in ("system", "resources", "other_gpus", "pci", "smoke", *with_devices):
            yield section, _steady(value)
        elif section == "variables" and isinstance(value, dict):
            # A container runtime lists each node's own GPUs there.
            yield section, {k: v for k, v in value.items() if k != "NVIDIA_VISIBLE_DEVICES" or "GPU-" not in str(v)}
        elif section != "background":
            yield section, value


def _steady(value: Json, name: str = "") -> Json:
    """Without host names, addresses, measurements and the exact amount of what is free."""
    if name.endswith(("_free", "_available", "memory", "shm")):
        return min(value, _AMPLE) // (16 * _MIB) if type(value) is int else value
    if isinstance(value, list):
        return [_steady(item) for item in value]
    if not isinstance(value, dict):
        return value
    measured = value.get("outcome") == "passed" and value.get("test") != "backends"
    left_out = ("host", "address", "detail") if measured else ("host", "address")
    return {key: _steady(item, key) for key, item in value.items() if key not in left_out}
