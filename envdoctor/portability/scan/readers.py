"""Which files are read, as what, and the reader for each kind."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from envdoctor.errors import UsageError
from envdoctor.portability.scan import dependencies
from envdoctor.portability.scan.dependencies import Found
from envdoctor.portability.scan.native import LARGEST_NATIVE, native_ties
from envdoctor.portability.scan.python import siblings
from envdoctor.portability.scan.python.prefilter import could_matter
from envdoctor.portability.scan.python.statements import Module
from envdoctor.portability.scan.python.values import Compound
from envdoctor.portability.scan.rules import BackendProfile, table
from envdoctor.portability.scan.ties import Site, Tie
from envdoctor.requirements import Include
from envdoctor.source_files.notebooks import LARGEST_NOTEBOOK, Cell, code_cells
from envdoctor.source_files.python import LARGEST_SOURCE, check_syntax, is_large, parse
from envdoctor.source_files.text import FAILURES, Unparsed, failure, read_text
from envdoctor.source_files.walk import find_paths

Kind = Literal["python", "notebook", "native", "requirements", "environment", "project"]

_SUFFIXES: dict[str, Kind] = {
    **dict.fromkeys((".py", ".pyw"), "python"),
    ".ipynb": "notebook",
    **dict.fromkeys((".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx"), "native"),
}
_REQUIREMENTS = re.compile(r"(?:requirements|constraints)[^/]*\.(?:txt|in)$|^requirements/.*\.(?:txt|in)$")
_ENVIRONMENT = re.compile(r"(?:environment|conda|(?<![a-z])env(?![a-z])).*\.ya?ml$")
MOST_TIES = 20_000
_LARGEST = {"notebook": LARGEST_NOTEBOOK, "native": LARGEST_NATIVE}
_WITHOUT_PYTHON = {
    "native": native_ties,
    "requirements": dependencies.read_listed,
    "environment": dependencies.read_environment,
    "project": dependencies.read_project,
}
_IGNORE = re.compile(r"(?:#|//|/\*)\s*envdoctor:\s*ignore(-file)?(?:\[([\w, -]*)\]|(?![\w\[-]))")


class File(NamedTuple):
    path: str
    kind: Kind
    # The project's own that it imports, by name.
    modules: Mapping[str, Compound] = {}
    # Those of its functions and classes to which another file hands a device.
    receivers: frozenset[str] = frozenset()


@dataclass
class FileReading:
    path: str
    # In whole or in part.
    was_read: bool = False
    lines: int = 0
    ties: list[Tie] = field(default_factory=list)
    # Devices that are made or stored for later use. They count unless some file shows where they go.
    stored: list[Tie] = field(default_factory=list)
    followed: set[Site] = field(default_factory=set)
    unparsed: list[Unparsed] = field(default_factory=list)
    # (cell, line) to the ids that a comment ignores there, where none means all. Line 0 is the whole file.
    ignores: dict[tuple[int, int], frozenset[str]] = field(default_factory=dict)
    # The file tests for the backend that is asked about, so its tests for CUDA do not end on the CPU.
    knows_backend: bool = False
    # The rest leads to other files.
    imports: frozenset[str] = frozenset()
    exports: Compound = field(default_factory=Compound)
    # The dotted names of the imported things to which it hands a device.
    handed_to: set[str] = field(default_factory=set)
    includes: list[Include] = field(default_factory=list)


def find_files(paths: Sequence[str]) -> tuple[list[File], list[Unparsed]]:
    found = find_paths(paths, _kind_of)
    files = [File(path, _named_kind(path)) for path in found if isinstance(path, str)]
    return files, [each for each in found if isinstance(each, Unparsed)]


def _kind_of(folder: str, name: str) -> Kind | None:
    if name == "pyproject.toml":
        return "project"
    if kind := _SUFFIXES.get(os.path.splitext(name)[1].lower()):
        return kind
    if _ENVIRONMENT.search(name.lower()):
        return "environment"
    return "requirements" if _REQUIREMENTS.search(f"{folder}/{name}".lower()) else None


def _named_kind(path: str) -> Kind:
    suffix = os.path.splitext(path)[1].lower()
    if kind := _kind_of("", os.path.basename(path)):
        return kind
    if suffix in ("", ".txt", ".in"):
        return "requirements" if suffix else "python"
    raise UsageError(f"{path} is not Python, a notebook, C++, CUDA or a list of requirements")


def read_file(file: File, backend: str) -> FileReading | None:
    """None says that the project's other modules change nothing in this file."""
    path, kind = file.path, file.kind
    reading = FileReading(path)
    try:
        text = read_text(path, _LARGEST.get(kind, LARGEST_SOURCE), is_python=kind == "python")
        if file.modules and not any(name in text for module in file.modules.values() for name in module.fields):
            return None
        if kind == "notebook":
            _read_notebook(reading, text, file, backend)
        elif kind == "python":
            _read_script(reading, text, file, backend)
        else:
            _note_lines(reading, text)
            _keep(reading, _WITHOUT_PYTHON[kind](path, text, table().backends[backend]))
        reading.was_read = True
    except FAILURES as error:
        reading.unparsed.append(failure(path, error))
    return reading


def _read_script(reading: FileReading, text: str, file: File, backend: str) -> None:
    _note_lines(reading, text)
    reading.imports = siblings.imported_names(text)
    if file.modules or file.receivers or could_matter(text, reading.imports, backend):
        module = _walk(reading, [Cell(0, text, tree=parse(text))], file, backend)
        reading.exports = siblings.exports(module.module, backend, file.receivers)
    elif not is_large(text):
        check_syntax(text)


def _read_notebook(reading: FileReading, text: str, file: File, backend: str) -> None:
    profile, cells = table().backends[backend], list(code_cells(reading.path, text))
    for cell in cells:
        _note_lines(reading, cell.source, cell.number)
        reading.imports |= siblings.imported_names(cell.source)
        _keep(reading, dependencies.read_commands(reading.path, cell, profile))
        _keep(reading, _read_written(reading.path, cell, profile))
        if cell.unparsed:
            reading.unparsed.append(cell.unparsed)
    _walk(reading, cells, file, backend)


def _walk(reading: FileReading, cells: list[Cell], file: File, backend: str) -> Module:
    module = Module(reading.path, backend, file.modules)
    ties, reading.stored = module.walk(cells)
    reading.followed = module.followed - module.escaped
    reading.knows_backend = module.knows_backend
    reading.handed_to = module.handed_to
    _keep(reading, ties)
    return module


def _keep(reading: FileReading, found: Iterable[Found]) -> None:
    for each in found:
        if isinstance(each, Unparsed):
            reading.unparsed.append(each)
        elif isinstance(each, Include):
            reading.includes.append(each)
        elif len(reading.ties) < MOST_TIES:
            reading.ties.append(each)
        else:
            reason = f"more than {MOST_TIES:,} uses of CUDA: the rest are not judged"
            reading.unparsed.append(Unparsed(reading.path, reason))
            return


def _read_written(path: str, cell: Cell, backend: BackendProfile) -> Iterator[Found]:
    """A cell that `%%writefile` saves is read as the file that it becomes."""
    folder, name = os.path.split(cell.writes)
    kind = _kind_of(os.path.basename(folder), name)
    if kind not in _WITHOUT_PYTHON:
        return
    try:
        for found in _WITHOUT_PYTHON[kind](cell.writes, cell.body, backend):
            if isinstance(found, Tie):
                site = found.origin._replace(path=path, cell=cell.number)
                yield found._replace(origin=site, use=site)
            elif isinstance(found, Unparsed):
                yield found._replace(path=path, cell=cell.number)
    except ValueError as error:
        yield failure(path, error, cell.number)


def _note_lines(reading: FileReading, text: str, cell: int = 0) -> None:
    reading.lines += text.count("\n") + (not text.endswith("\n"))
    if "envdoctor:" not in text:
        return
    for number, line in enumerate(text.split("\n"), 1):
        if found := _IGNORE.search(line):
            ids = frozenset((found[2] or "").replace(",", " ").split())
            # On a line of its own, it is about the next.
            about = number if line[: found.start()].strip() else number + 1
            reading.ignores[(0, 0) if found[1] else (cell, about)] = ids
