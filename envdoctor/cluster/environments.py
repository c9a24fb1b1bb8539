"""Keeps one snapshot of each distinct environment, so that a thousand equal nodes are decoded and judged once."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from envdoctor import catalogue
from envdoctor.comparison.drift import Judged
from envdoctor.diagnosis import Doctor
from envdoctor.errors import UsageError
from envdoctor.model.codec import DecodeError, decode
from envdoctor.model.fact import Json
from envdoctor.model.snapshot import Snapshot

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


def host_of(data: Json) -> str | None:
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
    if host := host_of(data):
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


def _steady(value: Json) -> Json:
    """Without host names, addresses, measurements and the exact amount of what is free."""
    if isinstance(value, list):
        return [_steady(item) for item in value]
    if not isinstance(value, dict):
        return value
    measured = value.get("outcome") == "passed" and value.get("test") != "backends"
    return {
        key: _amount(item) if key.endswith(("_free", "_available", "memory", "shm")) else _steady(item)
        for key, item in value.items()
        if key not in ("host", "address") and not (measured and key == "detail")
    }


def _amount(value: Json) -> Json:
    return min(value, _AMPLE) // (16 * _MIB) if type(value) is int else value
