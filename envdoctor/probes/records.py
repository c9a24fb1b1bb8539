"""Which distribution installed which file. The lists are searched as raw text: torch's alone has over 10,000 lines."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from envdoctor.model.fact import Unknown
from envdoctor.model.python import Distribution
from envdoctor.model.versions import canonical_name
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import TEXT_LIMIT, Host
from envdoctor.probes.metadata import Metadata
from envdoctor.probes.packages import probe_packages
from envdoctor.probes.system import operating_system

# A line, and the lines after it that lie in the same top-level folder.
_TOP_LEVEL_RUN = re.compile(r"\n([^/,\n]{1,255})[/,].*(?:\n\1/.*){0,200}")
_SHARED_OBJECT = re.compile(r"\.so(?:\.\d+){0,6},")
_DLL = re.compile(r"\.(?:dll|pyd),")
_CONDA_LIST = re.compile(r'"(files|depends)":\s*\[([^\]]*)\]')
_LONGEST_LINE = 8192


class RecordEntry(NamedTuple):
    # Relative to the folder that holds the metadata, with forward slashes.
    path: str
    # `sha256=...`, or empty.
    digest: str
    size: int | None


class Record:
    """The files of one distribution. Threads may share it: at worst, two of them read the same file."""

    def __init__(self, host: Host, distribution: Distribution, metadata: str) -> None:
        self._host, self.distribution, self.metadata = host, distribution, metadata
        self.root = os.path.dirname(metadata)

    @cached_property
    def about(self) -> Metadata:
        return Metadata(self._host, self.metadata)

    @cached_property
    def text(self) -> str:
        """Lines of `path,digest,size`, each with a newline before and after it. Empty if there is no list."""
        is_wheel = self.metadata.endswith(".dist-info")
        data = self._host.read_bytes(os.path.join(self.metadata, "RECORD" if is_wheel else "installed-files.txt"))
        if not data:
            return ""
        if len(data) == TEXT_LIMIT:
            data = data[: data.rfind(b"\n") + 1]
        text = data.decode("utf-8", "surrogateescape")
        if "\r" in text:
            text = text.replace("\r", "")
        if "\\" in text:
            text = text.replace("\\", "/")
        return f"\n{text}\n" if is_wheel else f"\n{text}\n".replace("\n", ",,\n").replace("\n../", "\n")[2:]

    @cached_property
    def top_level(self) -> frozenset[str]:
        """The files and folders that it put directly into its root."""
        return frozenset(_TOP_LEVEL_RUN.findall(self.text))

    def packages_on_its_paths(self) -> list[str]:
        """The packages in the folders that its .pth files name, as an editable install's do."""
        files = (self.absolute(name) for name in self.top_level if name.endswith(".pth"))
        folders = (
            line for file in files for line in (self._host.read_text(file) or "").splitlines() if os.path.isabs(line)
        )
        found = (os.path.join(folder, name) for folder in folders for name in self._host.list_dir(folder))
        return [os.path.basename(path) for path in found if self._host.is_file(os.path.join(path, "__init__.py"))]

    def entries(self) -> Iterator[RecordEntry]:
        return filter(None, map(_entry, self.text.split("\n")))

    def absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.root, path))

    def entry(self, path: str) -> RecordEntry | None:
        at = self.text.find(f"\n{path},")
        return None if at < 0 else self._entry_around(at + 1)

    def matching(self, pattern: re.Pattern[str]) -> Iterator[RecordEntry]:
        """The entries in whose lines a match ends. For speed, the pattern should start with plain text."""
        return filter(None, (self._entry_around(found.end() - 1) for found in pattern.finditer(self.text)))

    def _entry_around(self, at: int) -> RecordEntry | None:
        start = self.text.rfind("\n", max(at - _LONGEST_LINE, 0), at + 1)
        end = self.text.find("\n", at + 1, at + _LONGEST_LINE)
        return _entry(self.text[start + 1 : end]) if start >= 0 and end >= 0 else None


def _entry(line: str) -> RecordEntry | None:
    fields = line.rsplit(",", 2)
    if len(fields) < 3 or "\0" in fields[0]:
        return None
    path, digest, size = fields
    return RecordEntry(path.strip('"'), digest, int(size) if size.isdecimal() and len(size) < 20 else None)


class Records:
    """Every distribution's record, in import order. Nothing is read until it is asked for."""

    def __init__(
        self, host: Host, distributions: tuple[Distribution, ...], prefix: str | None, windows: bool = False
    ) -> None:
        self._host, self._prefix = host, prefix
        self._library = _DLL if windows else _SHARED_OBJECT
        self.all = tuple(Record(host, found, found.metadata) for found in distributions if found.metadata)
        self._by_distribution = {record.metadata: record for record in self.all}
        self._by_name = {record.distribution.name: record for record in reversed(self.all)}

    def of(self, distribution: Distribution | str) -> Record | None:
        """For a name, the record of the first distribution that has it."""
        if isinstance(distribution, str):
            return self._by_name.get(distribution)
        return self._by_distribution.get(distribution.metadata or "")

    @cached_property
    def claims(self) -> dict[tuple[str, str], list[Record]]:
        """Who has files under each top-level name, by root and name."""
        claims: dict[tuple[str, str], list[Record]] = {}
        for record in self.all:
            for name in record.top_level:
                claims.setdefault((record.root, name), []).append(record)
        return claims

    def owners(self, path: str) -> tuple[str, ...]:
        """The names of the distributions, or else of the conda packages, that list this file."""
        spellings = dict.fromkeys((os.path.normpath(path), self._host.real_path(path)))
        names = [record.distribution.name for spelling in spellings for record in self._listing(spelling)]
        return tuple(dict.fromkeys(names or (name for spelling in spellings for name in self._conda_owners(spelling))))

    def shared_objects(self, distribution: Distribution | str) -> tuple[str, ...]:
        """The absolute paths of its recorded `.so` files or DLLs, whether or not they are still there."""
        record = self.of(distribution)
        if record is None:
            return ()
        if record.text:
            return tuple(record.absolute(entry.path) for entry in record.matching(self._library))
        within = f'"{_relative(record.metadata, self._prefix)}'
        files = next((files for files in self._conda_files.values() if within in files), "")
        libraries = (path for path in files.split('"') if self._library.search(f"{path},"))
        return tuple(os.path.join(self._prefix or "", path) for path in libraries)

    @cached_property
    def _roots(self) -> dict[str, str]:
        roots = {record.root for record in self.all}
        return {spelling: root for root in roots for spelling in (self._host.real_path(root), root)}

    def _listing(self, path: str) -> Iterator[Record]:
        for spelling, root in self._roots.items():
            if inside := _relative(path, spelling):
                candidates, listed = self.claims.get((root, inside.partition("/")[0]), []), inside
            elif _relative(path, self._prefix) and os.path.splitdrive(path)[0] == os.path.splitdrive(spelling)[0]:
                candidates, listed = (
                    self.claims.get((root, ".."), []),
                    os.path.relpath(path, spelling).replace(os.sep, "/"),
                )
            else:
                continue
            yield from (record for record in candidates if record.entry(listed))

    def is_conda_dependency(self, record: Record) -> bool:
        """Whether the conda package that installed it is one that another depends on."""
        within = f'"{_relative(record.metadata, self._prefix)}'
        owner = next((name for name, files in self._conda_files.items() if within in files), None)
        return owner in self._conda_dependencies

    @cached_property
    def _conda_lists(self) -> dict[str, dict[str, str]]:
        """The JSON text of each conda package's `files` and `depends`."""
        if self._prefix is None:
            return {}
        folder = os.path.join(self._prefix, "conda-meta")
        texts = (
            (name, self._host.read_text(os.path.join(folder, name))) for name in self._host.list_dir(folder, "*.json")
        )
        return {canonical_name(name.rsplit("-", 2)[0]): dict(_CONDA_LIST.findall(text or "")) for name, text in texts}

    @cached_property
    def _conda_files(self) -> dict[str, str]:
        return {name: lists.get("files", "") for name, lists in self._conda_lists.items()}

    @cached_property
    def _conda_dependencies(self) -> set[str]:
        depends = " ".join(lists.get("depends", "") for lists in self._conda_lists.values())
        return set(map(canonical_name, re.findall(r'"([\w.-]+)', depends)))

    def _conda_owners(self, path: str) -> list[str]:
        inside = self._prefix and (_relative(path, self._prefix) or _relative(path, self._host.real_path(self._prefix)))
        return [name for name, files in self._conda_files.items() if f'"{inside}"' in files] if inside else []


def _relative(path: str, folder: str | None) -> str | None:
    if folder is None or not path.startswith(folder + os.sep):
        return None
    return path[len(folder) + 1 :].replace(os.sep, "/")


@probe("records")
def probe_records(examination: Examination) -> Records | Unknown:
    packages = examination.result(probe_packages)
    if isinstance(packages, Unknown):
        return packages
    windows = operating_system(examination) == "windows"
    return Records(examination.host, packages.distributions, examination.python.prefix, windows)
