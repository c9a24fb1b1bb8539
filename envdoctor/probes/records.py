"""Which distribution installed which file. The lists are searched as raw text: torch's alone has over 10,000 lines."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from mmap import mmap
from typing import NamedTuple

from envdoctor.catalogue import in_stack
from envdoctor.model.python import Distribution
from envdoctor.model.versions import canonical_name
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import TEXT_LIMIT, Host
from envdoctor.probes.packages import Metadata, conda_packages, probe_packages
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
        self.name, self.version = distribution.name, distribution.version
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
        text = data.decode("utf-8", "surrogateescape").replace("\r", "").replace("\\", "/")
        if not is_wheel:
            # An egg lists bare paths, relative to its own folder.
            text = "\n".join(f"{line.removeprefix('../')},," for line in text.split("\n"))
        return f"\n{text}\n"

    @cached_property
    def top_level(self) -> frozenset[str]:
        """The files and folders that it put directly into its root."""
        return frozenset(_TOP_LEVEL_RUN.findall(self.text))

    @cached_property
    def own_modules(self) -> tuple[str, ...]:
        """The top-level modules that it exists to provide, as opposed to a stray `tests` or `examples`."""
        stem = module_of(self.name).partition("_")[0].lower()
        modules = filter(str.isidentifier, sorted({entry.removesuffix(".py") for entry in self.top_level}))
        return tuple(each for each in modules if each.lower().startswith(stem) or in_stack(canonical_name(each)))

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


def module_of(name: str) -> str:
    """The module that a distribution of this name provides, by custom."""
    return "PIL" if name == "pillow" else name.replace("-", "_")


def record_digest(content: bytes | mmap) -> str:
    """As a RECORD writes it."""
    import base64
    import hashlib

    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def _entry(line: str) -> RecordEntry | None:
    fields = line.rsplit(",", 2)
    if len(fields) < 3 or "\0" in fields[0]:
        return None
    path, digest, size = fields
    return RecordEntry(path.strip('"'), digest, int(size) if size.isdecimal() and len(size) < 20 else None)


class _CondaLists(NamedTuple):
    """The JSON text of two lists in a conda package's record."""

    files: str = ""
    depends: str = ""


class Records:
    """Every distribution's record, in import order. Nothing is read until it is asked for."""

    def __init__(
        self, host: Host, distributions: tuple[Distribution, ...], prefix: str | None, windows: bool = False
    ) -> None:
        self._host, self._prefix = host, prefix
        self._library_ending = _DLL if windows else _SHARED_OBJECT
        self.all = tuple(Record(host, found, found.metadata) for found in distributions if found.metadata)
        # Of several with one name, the one that is imported.
        self.by_name: dict[str, Record] = {}
        for record in self.all:
            self.by_name.setdefault(record.name, record)

    def of(self, name: str) -> Record | None:
        return self.by_name.get(name)

    @cached_property
    def stack(self) -> list[Record]:
        return [record for record in self.all if in_stack(record.name)]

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
        names = [record.name for spelling in spellings for record in self._listing(spelling)]
        return tuple(dict.fromkeys(names or (name for spelling in spellings for name in self._conda_owners(spelling))))

    def shared_objects(self, name: str) -> tuple[str, ...]:
        """The absolute paths of its recorded `.so` files or DLLs, whether or not they are still there."""
        record = self.of(name)
        if record is None:
            return ()
        if record.text:
            return tuple(record.absolute(entry.path) for entry in record.matching(self._library_ending))
        owner = self._conda_installer(record)
        files = self._conda[owner].files if owner else ""
        libraries = (path for path in files.split('"') if self._library_ending.search(f"{path},"))
        return tuple(os.path.join(self._prefix or "", path) for path in libraries)

    def library(self, file_name: str) -> str | None:
        """The path of a shared object with this name, whichever distribution has it."""
        return self._libraries.get(file_name)

    @cached_property
    def _libraries(self) -> dict[str, str]:
        return {os.path.basename(path): path for name in self.by_name for path in self.shared_objects(name)}

    @cached_property
    def _roots(self) -> dict[str, str]:
        roots = {record.root for record in self.all}
        return {spelling: root for root in roots for spelling in (self._host.real_path(root), root)}

    def _listing(self, path: str) -> Iterator[Record]:
        for spelling, root in self._roots.items():
            if inside := _relative(path, spelling):
                listed = inside
            elif _relative(path, self._prefix) and os.path.splitdrive(path)[0] == os.path.splitdrive(spelling)[0]:
                listed = os.path.relpath(path, spelling).replace(os.sep, "/")
            else:
                continue
            candidates = self.claims.get((root, listed.partition("/")[0]), [])
            yield from (record for record in candidates if record.entry(listed))

    def is_conda_dependency(self, record: Record) -> bool:
        """Whether the conda package that installed it is one that another depends on."""
        return self._conda_installer(record) in self._conda_dependencies

    @cached_property
    def _conda(self) -> dict[str, _CondaLists]:
        packages = conda_packages(self._host, self._prefix)
        texts = {canonical_name(each.name): self._host.read_text(each.record) or "" for each in packages}
        return {name: _CondaLists(**dict(_CONDA_LIST.findall(text))) for name, text in texts.items()}

    @cached_property
    def _conda_dependencies(self) -> set[str]:
        depends = " ".join(lists.depends for lists in self._conda.values())
        return set(map(canonical_name, re.findall(r'"([\w.-]+)', depends)))

    def _conda_installer(self, record: Record) -> str | None:
        within = f'"{_relative(record.metadata, self._prefix)}'
        return next((name for name, lists in self._conda.items() if within in lists.files), None)

    def _conda_owners(self, path: str) -> list[str]:
        inside = self._prefix and (_relative(path, self._prefix) or _relative(path, self._host.real_path(self._prefix)))
        return [name for name, lists in self._conda.items() if f'"{inside}"' in lists.files] if inside else []


def _relative(path: str, folder: str | None) -> str | None:
    if folder is None or not path.startswith(folder + os.sep):
        return None
    return path[len(folder) + 1 :].replace(os.sep, "/")


@probe("records")
def probe_records(examination: Examination) -> Records:
    distributions, windows = examination.need(probe_packages).distributions, operating_system(examination) == "windows"
    return Records(examination.host, distributions, examination.python.prefix, windows)
