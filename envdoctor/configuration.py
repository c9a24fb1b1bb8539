"""`[tool.envdoctor]` in the nearest pyproject.toml, or a file given by name. It is data: no key names code."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, TypeVar, get_args

from envdoctor.errors import UsageError, did_you_mean
from envdoctor.frozen import frozen
from envdoctor.model.capability import CAPABILITIES, Capability
from envdoctor.model.report import FailOn

T = TypeVar("T")
_Table = dict[str, Any]

_LARGEST = 4 * 1024 * 1024
_KEYS = ("targets", "require", "fail-on", "ignore", "matrix", "import", "source", "include", "keep")
_TARGET_KEYS = ("gpu", "driver", "from")
# How a file that does not parse is known to have been meant for us.
_OUR_TABLE = r"""(?m)^[ \t\[]*["']?tool["']?[ \t]*\.[ \t]*["']?envdoctor\b|^[ \t]*\[tool\][^\[]*^[ \t]*envdoctor\b"""


@frozen
class TargetSpec:
    """A target as it was written."""

    gpus: tuple[str, ...] = ()
    drivers: tuple[str, ...] = ()
    # Reports or pastes that fill in what the other two leave open.
    files: tuple[str, ...] = ()


@frozen
class Configuration:
    path: str | None = None
    targets: Mapping[str, TargetSpec] = field(default_factory=dict)
    require: tuple[Capability, ...] = ()
    fail_on: FailOn = "error"
    # Finding ids, each with its reason.
    ignore: Mapping[str, str] = field(default_factory=dict)
    matrix: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()


def load_configuration(named: str | None) -> Configuration:
    found = named is None
    path = _nearest_pyproject() if named is None else named
    if path is None:
        return Configuration()
    try:
        table = _found_table(path) if found else _named_table(path)
        return Configuration() if table is None else _configuration(path, table, found)
    except UsageError as error:
        hint = " (--no-config skips this file)" if found else ""
        raise UsageError(f"{path}: {error}{hint}") from error


def _nearest_pyproject() -> str | None:
    """Its path from the working folder, which gives away no folder's name in a report."""
    try:
        depth = os.getcwd().count(os.sep)
    except OSError:
        return None
    paths = (os.path.join(*[os.pardir] * up, "pyproject.toml") for up in range(depth + 1))
    return next(filter(os.path.isfile, paths), None)


def _found_table(path: str) -> _Table | None:
    """A file that holds nothing for us must not stop a check, whatever else is wrong with it."""
    text, whole = _read(path)
    if "envdoctor" not in text:
        return None
    try:
        return _our_table(_parse(text, whole))
    except UsageError:
        if re.search(_OUR_TABLE, text):
            raise
        return None


def _named_table(path: str) -> _Table:
    document = _parse(*_read(path))
    if not document:
        # Or a file that failed to be written would open the gate.
        raise UsageError("it is empty (to read no configuration, pass --no-config)")
    table = _our_table(document)
    if table is None and document.keys() & {"tool", "project", "build-system"}:
        raise UsageError("it has no [tool.envdoctor] table")
    if table is not None and (stray := document.keys() & _KEYS):
        raise UsageError(f"{min(stray)} stands outside the [tool.envdoctor] table")
    return document if table is None else table


def _our_table(document: _Table) -> _Table | None:
    tools = document.get("tool")
    return _table(tools["envdoctor"], "tool.envdoctor") if isinstance(tools, dict) and "envdoctor" in tools else None


def _read(path: str) -> tuple[str, bool]:
    """The text, and whether that is all of it."""
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror}") from error
    return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data), "replace")), len(data) <= _LARGEST


def _parse(text: str, whole: bool) -> _Table:
    from envdoctor.toml import parse_toml

    if not whole:
        raise UsageError(f"it is larger than {_LARGEST >> 20} MiB")
    try:
        return parse_toml(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"it is not valid TOML: {error}") from error


def _configuration(path: str, table: _Table, found: bool) -> Configuration:
    if "python" in table:
        raise UsageError("python is not a key, because configuration never chooses what runs; pass --python")
    _only(table, _KEYS, "")
    folder = os.path.dirname(path)
    targets = _table(table.get("targets", {}), "targets")
    return Configuration(
        path=path,
        targets={name: _target(each, f"targets.{name}", folder, found) for name, each in targets.items()},
        require=tuple(_one_of(each, CAPABILITIES, "require") for each in _texts(table.get("require", []), "require")),
        fail_on=_one_of(table.get("fail-on", "error"), get_args(FailOn), "fail-on"),
        ignore=_ignores(table.get("ignore", {})),
        matrix=tuple(_file(each, folder, found) for each in _texts(table.get("matrix", []), "matrix")),
        include=_texts(table.get("include", []), "include"),
        keep=_texts(table.get("keep", []), "keep"),
        modules=_texts(table.get("import", []), "import"),
        sources=tuple(_source(each, folder) for each in _texts(table.get("source", []), "source")),
    )


def _target(value: object, where: str, folder: str, found: bool) -> TargetSpec:
    table = _table(value, where, '{ gpu = "H100", driver = "535" }')
    _only(table, _TARGET_KEYS, f"{where}.")
    written = table.get("driver", [])
    drivers = written if isinstance(written, list) else [written]
    if any(type(driver) not in (str, int) for driver in drivers):
        raise UsageError(f'{where}.driver must be in quotes, such as "535.104" or ["535", "580"]')
    if "driver" in table and not drivers:
        raise UsageError(f"{where}.driver is an empty list")
    spec = TargetSpec(
        gpus=_texts(table.get("gpu", []), f"{where}.gpu"),
        drivers=tuple(map(str, drivers)),
        files=tuple(_file(name, folder, found) for name in _texts(table.get("from", []), f"{where}.from")),
    )
    if spec == TargetSpec():
        raise UsageError(f"{where} needs one of {', '.join(_TARGET_KEYS)}")
    return spec


def _ignores(value: object) -> dict[str, str]:
    table = _table(value, "ignore", '{ shm-too-small = "the reason" }')
    for name, reason in table.items():
        if not (isinstance(reason, str) and reason.strip()):
            raise UsageError(f'ignore.{name} needs a reason: {name} = "why it does not matter here"')
    return table


def _file(name: str, folder: str, found: bool) -> str:
    """Beside the configuration, and never stdin. A file that nobody asked for must not make a check wait on a pipe."""
    path = os.path.join(folder or os.curdir, name)
    if "\0" in path or (found and not os.path.isfile(path)):
        raise UsageError(f"{name} is not a file")
    return path


def _source(name: str, folder: str) -> str:
    path = os.path.normpath(os.path.join(folder, name))
    if not os.path.exists(path):
        raise UsageError(f"source: there is no {name}")
    return path


def _table(value: object, where: str, example: str = "") -> _Table:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a table, such as {example}" if example else f"{where} must be a table")
    return value


def _texts(value: object, where: str) -> tuple[str, ...]:
    items: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"{where} must be a string, or a list of strings")
    return tuple(items)


def _only(table: _Table, keys: Sequence[str], prefix: str) -> None:
    for key in table:
        if key not in keys:
            raise UsageError(f"unknown key {prefix}{key}{_nearest(key, keys)}")


def _one_of(value: object, choices: Sequence[T], where: str) -> T:
    for choice in choices:
        if choice == value:
            return choice
    raise UsageError(f"{where} cannot be {value!r}{_nearest(str(value), list(map(str, choices)))}")


def _nearest(word: str, choices: Sequence[str]) -> str:
    return did_you_mean(word.lower(), choices) or f"; there are {', '.join(choices)}"
