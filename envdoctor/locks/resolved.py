"""The TOML files that resolvers write: uv.lock, poetry.lock and pylock.toml."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from packaging.version import Version

from envdoctor.errors import UsageError
from envdoctor.locks.documents import TomlFile
from envdoctor.locks.lock import (
    PYTHON,
    Lock,
    Setting,
    by_markers,
    holds,
    only_with,
    overridden_libraries,
    parse_marker,
    wheel_suits,
)
from envdoctor.locks.pyproject import from_poetry
from envdoctor.model.lock import FileLine
from envdoctor.model.versions import canonical_name, major, release
from envdoctor.requirements import PYPI, Entry, wheel_name

_Table = Mapping[str, Any]
# uv writes the extra `cpu` of the project `demo` as `extra-4-demo-cpu`.
_CONFLICT = re.compile(r"'(?:extra|group)-(\d+)-([^']*)'")
_LOCATIONS = ("url", "path", "git", "directory", "editable", "virtual")
_MAIN = "main"
# Only packaging 25 and later can parse these.
_MEMBERSHIP = re.compile(r"""(["'][^"']*["'])\s+(not\s+)?in\s+(?:extras|dependency_groups)\b""")


class _Edge(NamedTuple):
    # The positions of the packages that it may mean.
    targets: tuple[int, ...]
    marker: str = ""
    extras: tuple[str, ...] = ()


def read_uv_lock(file: TomlFile) -> Lock:
    """https://docs.astral.sh/uv/concepts/projects/layout/#the-lockfile"""
    document = file.document
    if document["version"] != 1:
        raise UsageError(f"{file.place('version')}: only version 1 of uv's lock file is known")
    python = Entry(file.place("requires-python"), PYTHON, document["requires-python"])
    graph = _Graph(file)
    manifest = document.get("manifest", {})
    # A script's lock, and a workspace without a project at its root, have their requirements in the manifest.
    roots = list(map(graph.edge, manifest.get("requirements", [])))
    groups = {name: list(map(graph.edge, each)) for name, each in manifest.get("dependency-groups", {}).items()}
    members = [at for at, table in enumerate(graph.tables) if _is_member(table, manifest)]
    if not (members or roots or groups):
        raise UsageError(f"{file.latest}: the file ends without the project that it locks")

    def select(setting: Setting) -> list[Entry]:
        start = [*roots, _Edge(tuple(members), extras=tuple(setting.options))]
        start += [edge for option in setting.options for edge in groups.get(option, ())]
        return [python, *(graph.entries[at] for at in graph.reached(start, setting))]

    options = [*groups, *(option for at in members for option in graph.sections[at] if option)]
    overrides = ((each["name"], file.place("overrides", each["name"])) for each in manifest.get("overrides", []))
    problems = tuple(overridden_libraries(overrides))
    return Lock("uv.lock", file.path, select, graph.entries, problems=problems, options=tuple(dict.fromkeys(options)))


def _uv_entry(table: _Table, place: FileLine) -> Entry:
    source = table["source"]
    files = [wheel.get("url") or wheel.get("path") or wheel["filename"] for wheel in table.get("wheels", [])]
    location = next((source[key] for key in _LOCATIONS if key in source), None)
    return _locked_entry(place, table["name"], table.get("version"), source.get("registry"), location, files)


def _is_member(table: _Table, manifest: _Table) -> bool:
    is_the_project = "." in (table["source"].get("editable"), table["source"].get("virtual"))
    return is_the_project or table["name"] in manifest.get("members", ())


class _Graph:
    """The packages of a uv.lock. The edges between them bear the markers."""

    def __init__(self, file: TomlFile) -> None:
        self._file, self.tables = file, file.document.get("package", [])
        self.entries = tuple(_uv_entry(table, place) for table, place in file.tables("package"))
        self._positions: dict[str, list[int]] = {}
        for at, table in enumerate(self.tables):
            self._positions.setdefault(table["name"], []).append(at)
        # Each package's edges, by the extra or group that adds them. Its own are under "".
        self.sections: list[dict[str, list[_Edge]]] = []
        for table, entry in zip(self.tables, self.entries, strict=True):
            file.latest = entry.place
            sections = {"": list(map(self.edge, table.get("dependencies", [])))}
            for key in ("optional-dependencies", "dev-dependencies"):
                for name, dependencies in table.get(key, {}).items():
                    sections.setdefault(canonical_name(name), []).extend(map(self.edge, dependencies))
            self.sections.append(sections)

    def edge(self, dependency: _Table) -> _Edge:
        name = dependency["name"]
        # The version and the source are given only where the name is not enough.
        stated = {key: dependency[key] for key in ("version", "source") if key in dependency}
        targets = tuple(at for at in self._positions.get(name, ()) if stated.items() <= self.tables[at].items())
        if not targets:
            raise UsageError(f"{self._file.latest}: this depends on a {name} that the file lacks")
        marker = _CONFLICT.sub(lambda found: f"'{found[2][int(found[1]) + 1 :]}'", dependency.get("marker", ""))
        return _Edge(targets, marker, tuple(dependency.get("extra") or dependency.get("extras", ())))

    def reached(self, start: list[_Edge], setting: Setting) -> list[int]:
        seen: set[tuple[int, str]] = set()
        waiting = list(start)
        while waiting:
            edge = waiting.pop()
            if holds(edge.marker, setting):
                new = set(product(edge.targets, ("", *edge.extras))) - seen
                seen |= new
                waiting += [each for at, section in new for each in self.sections[at].get(section, ())]
        return sorted({at for at, _ in seen})


def read_poetry_lock(file: TomlFile) -> Lock:
    """Poetry 2 writes each package's markers; before it, only the package's files tell where it belongs."""
    document, metadata = file.document, file.document["metadata"]
    pythons = from_poetry(metadata["python-versions"]) or ""
    entries = [Entry(file.place("lock-version", "python-versions"), PYTHON, pythons)]
    options = list(map(canonical_name, document.get("extras", {})))
    for table, place in file.tables("package"):
        # The oldest format lists all files at the end.
        files = table.get("files") or metadata.get("files", {}).get(table["name"], [])
        entries.append(_poetry_entry(table, place, [each["file"] for each in files]))
        options += [canonical_name(group) for group in table.get("groups", []) if group != _MAIN]
    has_markers = release(metadata.get("lock-version")) >= (2, 1)
    select = by_markers(entries) if has_markers else partial(_by_files, entries)
    return Lock("poetry.lock", file.path, select, tuple(entries), options=tuple(dict.fromkeys(options)))


def _poetry_entry(table: _Table, place: FileLine, files: Sequence[str]) -> Entry:
    source = table.get("source", {"type": "legacy", "url": PYPI})
    index, location = (source["url"], None) if source["type"] == "legacy" else (None, source["url"])
    entry = _locked_entry(place, table["name"], table["version"], index, location, files)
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


def read_pylock(file: TomlFile) -> Lock:
    """https://packaging.python.org/en/latest/specifications/pylock-toml/"""
    document = file.document
    if major(document["lock-version"]) != "1":
        raise UsageError(f"{file.place('lock-version')}: only version 1 of pylock.toml is known")
    python = Entry(file.place("requires-python"), PYTHON, document.get("requires-python", ""))
    entries = (python, *(_pylock_entry(table, place) for table, place in file.tables("packages")))
    defaults = frozenset(map(canonical_name, document.get("default-groups", [])))
    options = map(canonical_name, [*document.get("extras", []), *document.get("dependency-groups", [])])
    select = by_markers(entries)
    return Lock(
        "pylock.toml",
        file.path,
        lambda setting: select(setting._replace(options=setting.options | defaults)),
        entries,
        options=tuple(dict.fromkeys(options)),
    )


def _pylock_entry(table: _Table, place: FileLine) -> Entry:
    wheels = table.get("wheels", [])
    direct = table.get("archive") or table.get("vcs") or table.get("directory")
    # Without an index, the folder of a wheel is all that tells where it is from.
    index = table.get("index") or (_address(wheels[0]).rpartition("/")[0] if wheels else None)
    files = [wheel.get("name") or _address(wheel) for wheel in wheels]
    entry = _locked_entry(place, table["name"], table.get("version"), index, direct and _address(direct), files)
    marker = _MEMBERSHIP.sub(lambda found: f"extra {'!=' if found[2] else '=='} {found[1]}", table.get("marker", ""))
    return replace(entry, marker=parse_marker(marker))


def _address(table: Mapping[str, str]) -> str:
    return table.get("url") or table["path"]


def _locked_entry(
    place: FileLine, name: str, version: str | None, index: str | None, location: str | None, files: Iterable[str]
) -> Entry:
    """A package as a resolver recorded it. What is built from source may be anything, whatever its version."""
    is_built = location is not None and wheel_name(location) is None
    specifier = "" if is_built or version is None else f"=={Version(version)}"
    names = [wheel_name(file) for file in files]
    wheels = tuple(filter(None, names)) if all(names) else ()
    return Entry(place, canonical_name(name), specifier, location=location, index=index, wheels=wheels)
