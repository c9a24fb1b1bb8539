"""One file, and the reader for its kind."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from envdoctor.portability.scan import installs, requirements
from envdoctor.portability.scan.files import File, kind_of
from envdoctor.portability.scan.native import native_ties
from envdoctor.portability.scan.python import siblings
from envdoctor.portability.scan.python.module import Module
from envdoctor.portability.scan.python.prefilter import could_matter
from envdoctor.portability.scan.python.state import Unit
from envdoctor.portability.scan.python.values import Compound
from envdoctor.portability.scan.requirements import Found
from envdoctor.portability.scan.rules import BackendProfile, table
from envdoctor.portability.scan.ties import FileReading, Site, Tie
from envdoctor.requirements import Include
from envdoctor.source_files.notebooks import LARGEST_NOTEBOOK, Cell, code_cells
from envdoctor.source_files.python import LARGEST_SOURCE, check_syntax, parse
from envdoctor.source_files.text import FAILURES, Unparsed, failure, read_text

_LARGEST = {"notebook": LARGEST_NOTEBOOK, "native": 20 << 20}
_DEEPEST_WALK = 3000
_IGNORE = re.compile(r"(?:#|//|/\*)\s*envdoctor:\s*ignore(-file)?(?:\[([\w, -]*)\]|(?![\w\[-]))")


class Task(NamedTuple):
    file: File
    # The project's own that it imports, by name.
    modules: Mapping[str, Compound] = {}
    # Those of its functions and classes to which another file hands a device.
    receivers: frozenset[str] = frozenset()


@dataclass
class Examined:
    reading: FileReading
    exports: Compound = field(default_factory=Compound)
    imports: frozenset[str] = frozenset()
    # The dotted names of the imported things to which it hands a device.
    handed_to: frozenset[str] = frozenset()
    receivers: frozenset[str] = frozenset()
    includes: list[Include] = field(default_factory=list)


def examine(task: Task, backend: str) -> Examined | None:
    """None says that the project's other modules change nothing in this file."""
    file, modules = task.file, task.modules
    examined = Examined(FileReading(file.path), receivers=task.receivers)
    limit = sys.getrecursionlimit()
    try:
        text = read_text(file.path, _LARGEST.get(file.kind, LARGEST_SOURCE), is_python=file.kind == "python")
        if modules and not any(name in text for module in modules.values() for name in module.fields):
            return None
        sys.setrecursionlimit(_DEEPEST_WALK)
        _read(task, text, examined, backend)
        examined.reading.was_read = True
    except FAILURES as error:
        examined.reading.unparsed.append(failure(file.path, error))
    finally:
        sys.setrecursionlimit(limit)
    return examined


def _read(task: Task, text: str, examined: Examined, backend: str) -> None:
    file, modules, reading = task.file, task.modules, examined.reading
    if file.kind == "notebook":
        _walk(_cells(text, examined, backend), examined, backend, modules)
        return
    _note_lines(reading, text)
    if file.kind != "python":
        _keep(_read_other(file, text, table().backends[backend]), examined)
        return
    examined.imports = siblings.imported_names(text)
    if modules or task.receivers or could_matter(text, examined.imports, backend):
        module = _walk([Unit(parse(text), text.split("\n"))], examined, backend, modules)
        examined.exports = siblings.exports(module.module, backend, task.receivers)
    else:
        check_syntax(text)


def _read_other(file: File, text: str, backend: BackendProfile) -> Iterator[Found]:
    if file.kind == "native":
        yield from native_ties(file.path, text, backend)
    elif file.kind == "requirements":
        yield from requirements.read_listed(file.path, text, backend)
    elif file.kind == "environment":
        yield from requirements.read_environment(file.path, text, backend)
    elif file.kind == "project":
        yield from requirements.read_project(file.path, text, backend)


def _keep(found: Iterator[Found], examined: Examined) -> None:
    for each in found:
        if isinstance(each, Tie):
            examined.reading.ties.append(each)
        elif isinstance(each, Unparsed):
            examined.reading.unparsed.append(each)
        else:
            examined.includes.append(each)


def _walk(units: list[Unit], examined: Examined, backend: str, modules: Mapping[str, Compound]) -> Module:
    module = Module(examined.reading.path, backend, modules)
    module.walk(units, examined.reading)
    examined.handed_to = frozenset(module.handed_to)
    return module


def _cells(text: str, examined: Examined, backend: str) -> list[Unit]:
    reading, target, units = examined.reading, table().backends[backend], []
    for cell in code_cells(reading.path, text):
        _note_lines(reading, cell.source, cell.number)
        examined.imports |= siblings.imported_names(cell.source)
        _keep(_read_commands(reading.path, cell, target), examined)
        _keep(_read_written(reading.path, cell, target), examined)
        if cell.tree:
            units.append(Unit(cell.tree, cell.source.split("\n"), cell.number))
        if cell.unparsed:
            reading.unparsed.append(cell.unparsed)
    return units


def _read_commands(path: str, cell: Cell, backend: BackendProfile) -> Iterator[Found]:
    in_python = installs.commands_in(cell.tree) if cell.tree and "install" in cell.source else ()
    for command in (*cell.commands, *in_python):
        for words in installs.simple_commands(command):
            if installs.runs_inline_python(words):
                yield Unparsed(path, "Python inside a shell command is not read", cell.number, words[0].line)
            for line, word in installs.installed(words):
                if word.startswith(("$", "{")):
                    yield Unparsed(path, "what it installs is named by a variable", cell.number, line)
                yield from requirements.requirement_ties(word, Site(path, cell.number, line, 1), backend)


def _read_written(path: str, cell: Cell, backend: BackendProfile) -> Iterator[Found]:
    """A cell that `%%writefile` saves is read as the file that it becomes."""
    folder, name = os.path.split(cell.writes)
    kind = kind_of(os.path.basename(folder), name)
    try:
        for found in _read_other(File(cell.writes, kind), cell.body, backend) if kind else ():
            if isinstance(found, Tie):
                site = found.origin._replace(path=path, cell=cell.number)
                yield found._replace(origin=site, use=site)
            elif isinstance(found, Unparsed):
                yield found._replace(path=path, cell=cell.number)
    except ValueError as error:
        yield failure(path, error, cell.number)


def _note_lines(reading: FileReading, text: str, cell: int = 0) -> None:
    reading.lines += text.count("\n") + (not text.endswith("\n"))
    for number, line in enumerate(text.split("\n"), 1) if "envdoctor:" in text else ():
        if found := _IGNORE.search(line):
            ids = frozenset((found[2] or "").replace(",", " ").split())
            # On a line of its own, it is about the next.
            reading.ignores[(0, 0) if found[1] else (cell, number + (not line[: found.start()].strip()))] = ids
