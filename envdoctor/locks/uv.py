"""uv.lock: a graph, whose edges bear the markers. https://docs.astral.sh/uv/concepts/projects/layout/#the-lockfile"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from envdoctor.errors import UsageError
from envdoctor.locks.documents import TomlFile
from envdoctor.locks.lock import PYTHON, Lock, Setting, holds, overridden_libraries
from envdoctor.model.lock import FileLine
from envdoctor.model.versions import canonical_name
from envdoctor.requirements import Entry, locked_entry

_Table = Mapping[str, Any]
# uv writes the extra `cpu` of the project `demo` as `extra-4-demo-cpu`.
_CONFLICT = re.compile(r"'(?:extra|group)-(\d+)-([^']*)'")
_LOCATIONS = ("url", "path", "git", "directory", "editable", "virtual")


class _Edge(NamedTuple):
    # The positions of the packages that it may mean.
    targets: tuple[int, ...]
    marker: str = ""
    extras: tuple[str, ...] = ()


def read(file: TomlFile) -> Lock:
    document = file.document
    if document["version"] != 1:
        raise UsageError(f"{file.place('version')}: only version 1 of uv's lock file is known")
    python = Entry(file.place("requires-python"), PYTHON, document["requires-python"])
    tables, entries = [], []
    for table, place in file.tables("package"):
        tables.append(table)
        entries.append(_entry(table, place))
    graph = _Graph(file, tables, entries)
    manifest = document.get("manifest", {})
    # A script's lock, and a workspace without a project at its root, have their requirements in the manifest.
    roots = graph.edges(manifest.get("requirements", []))
    groups = {name: graph.edges(each) for name, each in manifest.get("dependency-groups", {}).items()}
    members = [at for at, table in enumerate(tables) if _is_member(table, manifest)]
    if not (members or roots or groups):
        raise UsageError(f"{file.latest}: the file ends without the project that it locks")

    def select(setting: Setting) -> list[Entry]:
        start = [*roots, _Edge(tuple(members), extras=tuple(setting.options))]
        start += [edge for option in setting.options for edge in groups.get(option, ())]
        return [python, *(entries[at] for at in graph.reached(start, setting))]

    options = [*groups, *(option for at in members for option in graph.sections[at] if option)]
    overrides = ((each["name"], file.place("overrides", each["name"])) for each in manifest.get("overrides", []))
    problems = tuple(overridden_libraries(overrides))
    return Lock("uv.lock", file.path, select, tuple(entries), problems=problems, options=tuple(dict.fromkeys(options)))


def _entry(table: _Table, place: FileLine) -> Entry:
    source = table["source"]
    files = [wheel.get("url") or wheel.get("path") or wheel["filename"] for wheel in table.get("wheels", [])]
    location = next((source[key] for key in _LOCATIONS if key in source), None)
    return locked_entry(place, table["name"], table.get("version"), source.get("registry"), location, files)


def _is_member(table: _Table, manifest: _Table) -> bool:
    is_the_project = "." in (table["source"].get("editable"), table["source"].get("virtual"))
    return is_the_project or table["name"] in manifest.get("members", ())


class _Graph:
    def __init__(self, file: TomlFile, tables: list[dict[str, Any]], entries: list[Entry]) -> None:
        self._file, self._tables = file, tables
        self._positions: dict[str, list[int]] = {}
        for at, table in enumerate(tables):
            self._positions.setdefault(table["name"], []).append(at)
        # Each package's edges, by the extra or group that adds them. Its own are under "".
        self.sections: list[dict[str, list[_Edge]]] = []
        for table, entry in zip(tables, entries, strict=True):
            file.latest = entry.place
            sections = {"": self.edges(table.get("dependencies", []))}
            for key in ("optional-dependencies", "dev-dependencies"):
                for name, dependencies in table.get(key, {}).items():
                    sections.setdefault(canonical_name(name), []).extend(self.edges(dependencies))
            self.sections.append(sections)

    def edges(self, dependencies: Iterable[_Table]) -> list[_Edge]:
        return [self._edge(dependency) for dependency in dependencies]

    def _edge(self, dependency: _Table) -> _Edge:
        name = dependency["name"]
        # The version and the source are given only where the name is not enough.
        stated = {key: dependency[key] for key in ("version", "source") if key in dependency}
        targets = tuple(at for at in self._positions.get(name, ()) if stated.items() <= self._tables[at].items())
        if not targets:
            raise UsageError(f"{self._file.latest}: this depends on a {name} that the file lacks")
        marker = _CONFLICT.sub(lambda found: f"'{found[2][int(found[1]) + 1 :]}'", dependency.get("marker", ""))
        return _Edge(targets, marker, tuple(dependency.get("extra") or dependency.get("extras", ())))

    def reached(self, start: list[_Edge], setting: Setting) -> list[int]:
        seen: set[tuple[int, str]] = set()
        waiting = list(start)
        while waiting:
            for at, section in self._ends(waiting.pop(), setting):
                if (at, section) not in seen:
                    seen.add((at, section))
                    waiting += self.sections[at].get(section, ())
        return sorted({at for at, _ in seen})

    def _ends(self, edge: _Edge, setting: Setting) -> Iterator[tuple[int, str]]:
        if holds(edge.marker, setting):
            yield from ((at, section) for at in edge.targets for section in ("", *edge.extras))
