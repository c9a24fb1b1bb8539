"""Installed distributions, read from .dist-info, .egg-info and conda-meta. `records` reads their lists of files."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from envdoctor.catalogue import in_stack
from envdoctor.model.python import Distribution, Interpreter, Packages, Requirement
from envdoctor.model.versions import canonical_name, satisfies
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host

_HEADER_LIMIT = 1024 * 1024
_HEADER = re.compile(r"^(Name|Version|Requires-Dist|Requires-Python):[ \t]*(.*?)\r?$", re.MULTILINE | re.IGNORECASE)
_END_OF_HEADERS = re.compile(r"\n\r?\n")
_REQUIREMENT = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[([^\]]*)\])?([^;]*)(?:;(.*))?")
_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']+)""")
_VALID_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_EDITABLE = re.compile(r'"editable"\s*:\s*true')
_CONDA_RECORD = re.compile(r"(.+)-([^-]+)-([^-]+)\.json")
_ASSIGNMENT = re.compile(r"""^(\w+)(?:\s*:[^=\n]*)?\s*=\s*(?:['"]([^'"\n]*)['"]|(True|False))""", re.MULTILINE)
_COMPARISON = re.compile(r"""(\w+) ?(==|!=|<=|>=|<|>) ?(["'])([\w.-]*)\3""")
_WORDS = ("extra", "os_name", "platform_machine", "platform_system", "sys_platform")


class Declared(NamedTuple):
    """One `Requires-Dist`."""

    name: str
    specifier: str
    # Those of `name` that it asks for.
    extras: tuple[str, ...]
    marker: str

    @property
    def for_extras(self) -> list[str]:
        """The extras of the declaring distribution that bring it in."""
        return _EXTRA.findall(self.marker)

    def applies(self, markers: Mapping[str, str], extra: str = "") -> bool:
        """With an `extra`, whether that extra adds it."""
        if not extra:
            return not self.marker or (not self.for_extras and holds(self.marker, {**markers, "extra": ""}))
        spellings = (each for each in self.for_extras if canonical_name(each) == canonical_name(extra))
        return any(holds(self.marker, {**markers, "extra": spelling}) for spelling in spellings)


class Metadata:
    """When it is unreadable, its own file name still gives name and version."""

    def __init__(self, host: Host, path: str) -> None:
        self._host, self.path = host, path
        is_wheel = path.endswith(".dist-info")
        file = os.path.join(path, "METADATA" if is_wheel else "PKG-INFO")
        text = host.read_text(file if is_wheel or host.is_dir(path) else path, _HEADER_LIMIT) or ""
        end = _END_OF_HEADERS.search(text)
        self._headers: dict[str, list[str]] = {}
        for key, value in _HEADER.findall(text, 0, end.start() if end else len(text)):
            self._headers.setdefault(key.lower(), []).append(value.strip())
        name, _, version = os.path.basename(path).rpartition(".")[0].partition("-")
        declared = self.header("name") or ""
        # pip renames `torch-...` to `~orch-...` while it works, and an interrupted pip leaves that behind.
        self.name = canonical_name(declared if _VALID_NAME.fullmatch(declared) and name[:1] != "~" else name)
        self.version = (self.header("version") or version.partition("-")[0])[:100]

    def header(self, key: str) -> str | None:
        return self._headers.get(key, [None])[0]

    def file(self, name: str) -> str:
        """Another file of the folder, such as `entry_points.txt`. Empty if it has none."""
        return self._host.read_text(os.path.join(self.path, name), _HEADER_LIMIT) or ""

    @cached_property
    def installer(self) -> str | None:
        return self.file("INSTALLER").strip()[:40] or None

    @cached_property
    def is_editable(self) -> bool:
        in_a_checkout = self.path.endswith(".egg-info") and not os.path.dirname(self.path).endswith("-packages")
        return in_a_checkout or _EDITABLE.search(self.file("direct_url.json")) is not None

    @cached_property
    def declared(self) -> tuple[Declared, ...]:
        lines = filter(None, map(_REQUIREMENT.match, self._headers.get("requires-dist", ())))
        return tuple(
            Declared(
                canonical_name(name),
                "" if "@" in specifier else re.sub(r"[\s()]", "", specifier),
                tuple(extras.replace(",", " ").split()),
                marker.strip(),
            )
            for name, extras, specifier, marker in (line.groups("") for line in lines)
        )

    def requirements(self, markers: Mapping[str, str], extra: str = "") -> Iterator[Declared]:
        """What it needs under these environment markers; with an `extra`, what that adds."""
        return (each for each in self.declared if each.applies(markers, extra))


class CondaPackage(NamedTuple):
    name: str
    version: str
    build: str
    # Its JSON file.
    record: str


def conda_packages(host: Host, prefix: str | None) -> list[CondaPackage]:
    if not prefix:
        return []
    folder = os.path.join(prefix, "conda-meta")
    records = filter(None, map(_CONDA_RECORD.fullmatch, host.list_dir(folder)))
    return [CondaPackage(found[1], found[2], found[3], os.path.join(folder, found[0])) for found in records]


def read_version_file(host: Host, path: str) -> dict[str, str]:
    """The string and boolean constants that a generated version.py assigns."""
    return {name: text or flag for name, text, flag in _ASSIGNMENT.findall(host.read_text(path, 65536) or "")}


def holds(marker: str, values: Mapping[str, str]) -> bool:
    """Plain comparisons joined by `and`, which is all that torch declares, need no import of packaging's parser."""
    answers = [_compare(clause, values) for clause in marker.split(" and ")]
    if None not in answers:
        return all(answers)
    from packaging.markers import Marker

    try:
        return Marker(marker).evaluate(dict(values))
    except (ValueError, KeyError, RecursionError):
        return False


def _compare(clause: str, values: Mapping[str, str]) -> bool | None:
    found = _COMPARISON.fullmatch(clause.strip())
    if not found:
        return None
    name, operator, _, value = found.groups()
    if name == "python_version":
        return satisfies(values[name], operator + value)
    if name in _WORDS and operator in ("==", "!=") and (name != "extra" or value.isalnum()):
        return (values[name] == (value.lower() if name == "extra" else value)) == (operator == "==")
    return None


@probe("packages")
def probe_packages(examination: Examination) -> Packages:
    host = examination.host
    # Python leaves it off its path if a folder above it is closed, and that must be noted.
    host.is_denied(examination.python.site_packages or "")
    found = [
        Metadata(host, os.path.join(folder, name))
        for folder in import_folders(host, examination.python)
        for name in host.list_dir(folder)
        if name.endswith((".dist-info", ".egg-info")) or (name == "EGG-INFO" and folder.endswith(".egg"))
    ]
    by_name = {metadata.name: metadata for metadata in reversed(found)}
    return Packages(tuple(_distribution(each, _on_the_stack(each, by_name, examination.markers)) for each in found))


def import_folders(host: Host, python: Interpreter) -> list[str]:
    """Its path, without the folders that it has reached already under another name, as lib64 leads to lib."""
    folders: dict[str, str] = {}
    for folder in python.sys_path:
        folders.setdefault(host.real_path(folder), folder)
    return list(folders.values())


def _distribution(metadata: Metadata, requires: tuple[Requirement, ...]) -> Distribution:
    if not requires and not in_stack(metadata.name):
        return Distribution(metadata.name, metadata.version, metadata.path)
    return Distribution(
        metadata.name,
        metadata.version,
        metadata.path,
        installer=metadata.installer,
        editable=metadata.is_editable,
        requires=requires,
        requires_python=metadata.header("requires-python"),
    )


def _on_the_stack(
    metadata: Metadata, installed: Mapping[str, Metadata], markers: Mapping[str, str]
) -> tuple[Requirement, ...]:
    def asked_by(asker: Metadata, extra: str) -> list[Declared]:
        return [each for each in asker.declared if in_stack(each.name) and each.applies(markers, extra)]

    specifiers: dict[str, list[str]] = {}
    for direct in asked_by(metadata, ""):
        # torch 2.11 and later ask for their CUDA libraries as extras of `cuda-toolkit`.
        extras = direct.extras if direct.name in installed else ()
        for each in (direct, *(inner for extra in extras for inner in asked_by(installed[direct.name], extra))):
            specifiers.setdefault(each.name, []).append(each.specifier)
    return tuple(
        Requirement(name, ",".join(dict.fromkeys(filter(None, clauses))))
        for name, clauses in specifiers.items()
        if name != metadata.name
    )
