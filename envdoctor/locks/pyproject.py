"""pyproject.toml: the standard lists, and what uv, Poetry and PDM add to them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from envdoctor.catalogue import in_stack
from envdoctor.errors import UsageError
from envdoctor.locks.documents import TomlFile
from envdoctor.locks.lock import PYTHON, Lock, Setting, by_markers, only_with, overridden_libraries, parse_marker
from envdoctor.model.lock import FileLine
from envdoctor.model.variants import names_a_build
from envdoctor.model.versions import canonical_name
from envdoctor.requirements import PYPI, Entry, Source, UnreadLine, parse_entry

_Table = Mapping[str, Any]


def read(file: TomlFile) -> Lock:
    project = _Manifest(file)
    entries = (*project.standard(), *project.of_poetry())
    sources = (*project.indexes_of_uv(), *project.indexes_of_others())
    problems, options = (*project.problems, *project.unlisted()), tuple(dict.fromkeys(project.options))
    packages, references = by_markers(entries), by_markers(project.references)

    def select(setting: Setting) -> list[Entry]:
        while more := {canonical_name(name) for each in references(setting) for name in each.extras} - setting.options:
            setting = setting._replace(options=setting.options | more)
        return packages(setting)

    return Lock("pyproject.toml", file.path, select, entries, sources, problems, options)


def from_poetry(constraint: str) -> str | None:
    """https://python-poetry.org/docs/dependency-specification/#version-constraints. None for alternatives."""
    if "|" in constraint:
        return None
    clauses = re.findall(r"([<>=!~^]*)\s*([\w.*+!-]+)", constraint)
    return ",".join(_clause_from_poetry(operator, version) for operator, version in clauses if version != "*")


def _clause_from_poetry(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return ("==" if operator in ("", "=") else operator) + version
    public = version.partition("+")[0]
    numbers = public.split(".")
    first_not_zero = next((at for at, number in enumerate(numbers) if number != "0"), len(numbers) - 1)
    fixed = numbers[: first_not_zero + 1] if operator == "^" else numbers[:2]
    return f">={public},=={'.'.join(fixed)}.*"


def _python_marker(operator: str, version: str) -> str:
    """To Poetry, `python = "3.11"` means each of its patch releases."""
    is_minor = operator == "==" and re.fullmatch(r"\d+\.\d+", version)
    return f'{"python_version" if is_minor else "python_full_version"} {operator} "{version}"'


def _when(entry: Entry, *conditions: str | None) -> Entry:
    return replace(entry, marker=parse_marker(str(entry.marker or ""), *conditions))


def _from_source(entry: Entry, source: _Table, indexes: Mapping[str, str]) -> Entry:
    """uv and Poetry name an index, or else give a place."""
    if index := source.get("index") or source.get("source"):
        return replace(entry, index=indexes[index.lower()])
    location = source.get("url") or source.get("path") or source.get("git") or (source.get("workspace") and ".")
    if location and location.endswith(".whl"):
        return replace(entry, location=location, specifier=parse_entry(location, entry.place).specifier)
    return replace(entry, location=location, specifier="") if location else entry


class _Manifest:
    def __init__(self, file: TomlFile) -> None:
        self._file = file
        self._project, self._tool = file.document.get("project", {}), file.document.get("tool", {})
        self._uv, self._poetry = self._tool.get("uv", {}), self._tool.get("poetry", {})
        self.options: list[str] = []
        self.problems: list[UnreadLine] = []
        # Where the project asks for its own extras or groups, which these have as their `extras`.
        self.references: list[Entry] = []
        self._name = canonical_name(self._project.get("name", ""))

    def standard(self) -> Iterator[Entry]:
        if pythons := self._project.get("requires-python"):
            yield Entry(self._file.place("requires-python"), PYTHON, pythons)
        entries = list(self._listed(self._project, "project", "dependencies"))
        for table, key in ((self._project, "optional-dependencies"), (self._file.document, "dependency-groups")):
            for option in table.get(key, {}):
                entries += self._with_option(self._listed(table[key], key, option), option)
        if "dev-dependencies" in self._uv:
            entries += self._with_option(self._listed(self._uv, "uv", "dev-dependencies"), "dev")
        overrides = list(self._listed(self._uv, "uv", "override-dependencies"))
        self.problems += overridden_libraries((entry.name or "", entry.place) for entry in overrides)
        overridden = {entry.name for entry in overrides}
        for entry in entries:
            if entry.name == self._name:
                self.references.append(entry)
                continue
            yield replace(entry, specifier="") if entry.name in overridden else entry
            yield from self._sources_of_uv(entry)
        limits = (*overrides, *self._listed(self._uv, "uv", "constraint-dependencies"))
        yield from (replace(entry, constraint=True) for entry in limits)

    def _listed(self, table: _Table, section: str, key: str) -> Iterator[Entry]:
        self._file.place(section, key)
        for line in table.get(key, []):
            if isinstance(line, dict):
                yield Entry(self._file.latest, self._name, extras=(line["include-group"],))
                continue
            place = self._file.place(section, key, line)
            try:
                yield parse_entry(line, place)
            except ValueError as error:
                raise UsageError(f"{place}: this is not a valid requirement") from error

    def _with_option(self, entries: Iterator[Entry], option: str) -> list[Entry]:
        self.options.append(canonical_name(option))
        return [_when(entry, only_with(option)) for entry in entries]

    def _sources_of_uv(self, entry: Entry) -> Iterator[Entry]:
        """Each is a constraint on where the package comes from."""
        indexes = {index["name"].lower(): index["url"] for index in self._uv.get("index", []) if "name" in index}
        for name, sources in self._uv.get("sources", {}).items():
            if canonical_name(name) != entry.name:
                continue
            self._file.place("sources", name)
            for source in sources if isinstance(sources, list) else [sources]:
                option = source.get("extra") or source.get("group")
                limit = _from_source(replace(entry, specifier="", constraint=True), source, indexes)
                yield _when(limit, source.get("marker"), option and only_with(option))

    def indexes_of_uv(self) -> Iterator[Source]:
        """uv takes a package from the first index that has it, unless it is told to choose as pip does."""
        listed = sorted(self._uv.get("index", []), key=lambda index: index.get("default", False))
        urls = [index["url"] for index in listed if not index.get("explicit")]
        urls += [*self._uv.get("extra-index-url", []), *filter(None, [self._uv.get("index-url")])]
        builds = [url for url in urls if names_a_build(url)]
        if builds and self._uv.get("index-strategy") != "unsafe-best-match":
            yield Source(self._file.place(builds[0]), "--index-url", builds[0])
            urls = []
        replaces_pypi = {index["url"] for index in listed if index.get("default")} | {self._uv.get("index-url")}
        for url in urls:
            yield Source(self._file.place(url), "--index-url" if url in replaces_pypi else "--extra-index-url", url)
        yield from (Source(self._file.place(url), "--find-links", url) for url in self._uv.get("find-links", []))

    def indexes_of_others(self) -> Iterator[Source]:
        """Poetry leaves PyPI out once there is a primary source, and asks the others only for what those lack."""
        sources = self._poetry.get("source", [])
        primary = [each for each in sources if each.get("priority", "primary") in ("primary", "default")]
        for position, source in enumerate(primary):
            url = source.get("url", PYPI)
            yield Source(self._file.place(url), "--extra-index-url" if position else "--index-url", url)
        for source in self._tool.get("pdm", {}).get("source", []):
            yield Source(self._file.place(source["url"]), "--extra-index-url", source["url"])

    def of_poetry(self) -> Iterator[Entry]:
        yield from self._table_of_poetry(self._poetry.get("dependencies", {}), "poetry", "dependencies")
        if legacy := self._poetry.get("dev-dependencies"):
            yield from self._with_option(self._table_of_poetry(legacy, "dev-dependencies"), "dev")
        for name, group in self._poetry.get("group", {}).items():
            yield from self._with_option(self._table_of_poetry(group.get("dependencies", {}), "group", name), name)

    def _table_of_poetry(self, table: _Table, *section: str) -> Iterator[Entry]:
        for name, value in table.items():
            place = self._file.place(*section, name)
            for details in value if isinstance(value, list) else [value]:
                yield self._entry_of_poetry(name, {"version": details} if isinstance(details, str) else details, place)

    def _entry_of_poetry(self, name: str, details: _Table, place: FileLine) -> Entry:
        specifier = from_poetry(details.get("version", ""))
        if specifier is None and in_stack(canonical_name(name)):
            self.problems.append(UnreadLine(place, "alternatives with `||` are not read: judge poetry.lock"))
        entry = replace(parse_entry(name + (specifier or ""), place), extras=tuple(details.get("extras", ())))
        indexes = {each["name"].lower(): each.get("url", PYPI) for each in self._poetry.get("source", [])}
        entry = _from_source(entry, details, {"pypi": PYPI, **indexes})
        pythons = re.findall(r"([<>=!~]+)([^,]+)", from_poetry(details.get("python", "")) or "")
        conditions = [_python_marker(operator, version) for operator, version in pythons]
        if "platform" in details:
            conditions.append(f'sys_platform == "{details["platform"]}"')
        if details.get("optional"):
            extras = [extra for extra, names in self._poetry.get("extras", {}).items() if name in names]
            self.options += map(canonical_name, extras)
            conditions.append(" or ".join(map(only_with, extras)))
        return _when(entry, details.get("markers"), *conditions)

    def unlisted(self) -> Iterator[UnreadLine]:
        if "dependencies" in self._project.get("dynamic", []) and not self._poetry.get("dependencies"):
            yield UnreadLine(self._file.place("dynamic"), "the dependencies are dynamic: judge the file that has them")
        if "pixi" in self._tool:
            yield UnreadLine(self._file.place("pixi"), "pixi's own tables are not read: judge pixi.lock")
