"""Requirements files, conda environments, pyproject.toml, and what a notebook installs."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.errors import UsageError
from envdoctor.locks.documents import YamlNode, parse_yaml
from envdoctor.model.versions import canonical_name
from envdoctor.portability.scan.rules import BackendProfile, table
from envdoctor.portability.scan.ties import NEVER, UNGUARDED, Guard, Site, Tie
from envdoctor.requirements import Entry, Include, Item, Source, UnreadLine, parse_requirements
from envdoctor.source_files import Unparsed
from envdoctor.source_files.text import refuse_dense
from envdoctor.toml import parse_toml

Found = Tie | Unparsed | Include

_MOST_ENTRIES = 100_000
# What pip refuses, and still names a package: conda's `channel::name=1.0=build`, or a version left to a variable.
_LOOSE_NAME = re.compile(r"\s*(?:[^\s:]+:\w*:)?([A-Za-z0-9][\w.-]*)\s*(?:$|[=<>!~\[*(]|\s\d)")
_REPOSITORY = re.compile(r"git\+\w+://[^/]*/(?:[^/@#]+/)*([\w-]+)")
_CUDA_BUILD = re.compile(r"(?:\+|%2B|/whl/(?:nightly/|test/)?)cu\d{2,3}")
_DEPENDENCIES = re.compile(r"""(?m)(?:^|[{,]) {0,80}["']?dependencies["']? *:""")
_TOML_STRING_OR_KEY = re.compile(r""""(?:\\.|[^"\\])*"?|'[^']*'?|^\s*[\w.-]+""")


def requirement_ties(text: str, site: Site, backend: BackendProfile) -> Iterator[Tie]:
    """Of one requirement, as pip or conda writes it."""
    return (found for found in _read_one(text, site, backend) if isinstance(found, Tie))


def read_listed(path: str, source: str, backend: BackendProfile) -> Iterator[Found]:
    _refuse_too_many(source)
    lines = source.splitlines()
    for item in parse_requirements(source, path, {}):
        yield from _judged(item, lines[item.place.line - 1], Site(path, 0, item.place.line, 1), backend)


def read_environment(path: str, source: str, backend: BackendProfile) -> Iterator[Found]:
    """Other YAML has such a name too, so only a file with `dependencies` is taken for conda's."""
    if not _DEPENDENCIES.search(source):
        return
    _refuse_too_many(source)
    try:
        for scalar in _packages_in(parse_yaml(path, source).get("dependencies")):
            # The text of a block begins below its `>` or `|`.
            line = scalar.place.line + (scalar.node.style in (">", "|"))
            yield from _read_one(scalar.text(), Site(path, 0, line, 1), backend)
    except UsageError as error:
        raise ValueError(str(error).replace(f"{path}:", "line ", 1)) from error


def _packages_in(dependencies: YamlNode | None) -> Iterator[YamlNode]:
    for each in dependencies.elements() if dependencies else ():
        if not each.is_mapping:
            yield each
        elif pip := each.get("pip"):
            yield from pip.elements()


def _refuse_too_many(source: str) -> None:
    refuse_dense(source, "\n,", _MOST_ENTRIES, "lines or entries")


def read_project(path: str, source: str, backend: BackendProfile) -> Iterator[Found]:
    """Extras are the user's choice, so only what every install brings is read."""
    _refuse_too_many(source)
    document = parse_toml(source)
    required = [each for each in _at(document, "project", "dependencies") if isinstance(each, str)]
    for keys in (("dependencies",), ("group", "main", "dependencies")):
        poetry = _at(document, "tool", "poetry", *keys)
        required += [name for name in poetry if not _at(poetry, name, "optional")] if isinstance(poetry, dict) else []
    sites: dict[str, Site] = {}
    for number, line in enumerate(source.split("\n"), 1):
        for found in () if line.lstrip().startswith("#") else _TOML_STRING_OR_KEY.finditer(line):
            sites.setdefault(_letters(found[0]), Site(path, 0, number, found.start() + 1))
    for text in required:
        yield from _read_one(text, sites.get(_letters(text), Site(path, 0, 1, 1)), backend)
    for name in _at(document, "tool", "setuptools", "dynamic", "dependencies", "file"):
        yield from _read_one(f"-r '{name}'", Site(path, 0, 1, 1), backend)


def _letters(text: str) -> str:
    """A parser of TOML tells no places, so a string is found again by what its quoting cannot change."""
    return re.sub(r"""[\\"'\s]""", "", text)


def _at(value: object, *keys: str) -> list[object] | dict[str, object]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, list | dict):
        return value
    return [value] if value else []


def _read_one(text: str, site: Site, backend: BackendProfile) -> Iterator[Found]:
    for item in parse_requirements(text, site.path, {}):
        yield from _judged(replace(item, place=replace(item.place, line=site.line)), text, site, backend)


def _judged(item: Item, written: str, site: Site, backend: BackendProfile) -> Iterator[Found]:
    if isinstance(item, Include):
        yield item
    elif isinstance(item, Source):
        yield from _ties(None, item.url, site, UNGUARDED)
    elif isinstance(item, Entry) and (item.name or "::" not in written):
        repository = _REPOSITORY.match(item.location or "")
        name = item.name or (repository[1] if repository else None)
        yield from _ties(name, item.location or f"{name}{item.specifier}", site, _guard_of(item, backend))
    elif loose := _LOOSE_NAME.match(written):
        yield from _ties(loose[1], written, site, UNGUARDED)
    else:
        yield Unparsed(
            site.path, item.reason if isinstance(item, UnreadLine) else "no requirement", site.cell, site.line
        )


def _ties(name: str | None, written: str, site: Site, guard: Guard) -> Iterator[Tie]:
    if name and (rule := table().for_distribution(canonical_name(name))):
        yield Tie(rule, canonical_name(name), site, site, guard)
    elif _CUDA_BUILD.search(written):
        # An address may hold a password.
        yield Tie("wheel", re.sub(r"://[^/\s]*@", "://", written[:1000])[:100], site, site, guard)


def _guard_of(entry: Entry, backend: BackendProfile) -> Guard:
    """Only a marker that is about the operating system alone is judged."""
    found = re.fullmatch(r'(?:sys_platform|platform_system) ([=!])= "(\w+)"', str(entry.marker))
    return NEVER if found and (found[2].lower() == backend.system.lower()) != (found[1] == "=") else UNGUARDED
