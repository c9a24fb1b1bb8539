"""poetry.lock. Poetry 2 writes each package's markers; before it, only the package's files tell where it belongs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from envdoctor.locks.documents import TomlFile
from envdoctor.locks.lock import PYTHON, Lock, Setting, by_markers, only_with, parse_marker, wheel_suits
from envdoctor.locks.pyproject import from_poetry
from envdoctor.model.lock import FileLine
from envdoctor.model.versions import canonical_name, release
from envdoctor.requirements import PYPI, Entry, locked_entry

_MAIN = "main"


def read(file: TomlFile) -> Lock:
    document = file.document
    metadata = document["metadata"]
    pythons = from_poetry(metadata["python-versions"]) or ""
    entries = [Entry(file.place("lock-version", "python-versions"), PYTHON, pythons)]
    options = list(map(canonical_name, document.get("extras", {})))
    for table, place in file.tables("package"):
        # The oldest format lists all files at the end.
        files = table.get("files") or metadata.get("files", {}).get(table["name"], [])
        entries.append(_entry(table, place, [each["file"] for each in files]))
        options += [canonical_name(group) for group in table.get("groups", []) if group != _MAIN]
    has_markers = release(metadata.get("lock-version")) >= (2, 1)
    select = by_markers(entries) if has_markers else partial(_by_files, entries)
    return Lock("poetry.lock", file.path, select, tuple(entries), options=tuple(dict.fromkeys(options)))


def _entry(table: Mapping[str, Any], place: FileLine, files: Sequence[str]) -> Entry:
    source = table.get("source", {"type": "legacy", "url": PYPI})
    index, location = (source["url"], None) if source["type"] == "legacy" else (None, source["url"])
    entry = locked_entry(place, table["name"], table["version"], index, location, files)
    markers = table.get("markers", "")
    by_group = []
    for group in table.get("groups", [_MAIN]):
        own = markers if isinstance(markers, str) else markers.get(group)
        by_group.append(parse_marker(own, None if group == _MAIN else only_with(group)))
    return replace(entry, marker=parse_marker(" or ".join(map(str, by_group))) if all(by_group) else None)


def _by_files(entries: Sequence[Entry], setting: Setting) -> list[Entry]:
    """Of several releases with a wheel, Poetry takes the newest. Between torch's, only pyproject.toml decides."""
    suiting: dict[str, list[Entry]] = {}
    for entry in entries:
        if not entry.wheels or any(wheel_suits(wheel, setting) for wheel in entry.wheels):
            suiting.setdefault(entry.name or "", []).append(entry)
    torches = suiting.pop("torch", [entry for entry in entries if entry.name == "torch"][:1])
    return [*torches, *(max(group, key=lambda entry: release(entry.specifier[2:])) for group in suiting.values())]
