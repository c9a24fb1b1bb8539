"""`[tool.envdoctor]` in the nearest pyproject.toml, or a file given by name. It is data: no key names code."""

import os
import re
from collections.abc import Mapping
from dataclasses import field
from typing import Any, get_args

from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.model.capability import CAPABILITIES, Capability
from envdoctor.model.report import FailOn
from envdoctor.validation import FieldKind, OneOf, OneOrMore, TableOf, TextField, UserFile, items, validate

_Table = dict[str, Any]

_LARGEST = 4 * 1024 * 1024
_ANY_TEXT = r"(?s).*"
_TARGET: dict[str, FieldKind] = {
    "gpu": OneOrMore(TextField(_ANY_TEXT, "H100")),
    "driver": OneOrMore(TextField(_ANY_TEXT, "535.104", "a version in quotes", takes_a_whole_number=True)),
    "from": OneOrMore(TextField(_ANY_TEXT, "nvidia-smi.txt")),
}
_SCHEMA: dict[str, FieldKind] = {
    "targets": TableOf(_TARGET, '{ training = { gpu = "H100", driver = "535" } }'),
    "require": OneOrMore(OneOf(CAPABILITIES)),
    "fail-on": OneOf(get_args(FailOn)),
    "ignore": TableOf(TextField(r"(?s)\s*\S.*", "it trains on one GPU", "a reason"), '{ shm-too-small = "why" }'),
    "matrix": OneOrMore(TextField(_ANY_TEXT, "overlay.toml")),
    "import": OneOrMore(TextField(_ANY_TEXT, "jax.scipy")),
    "source": OneOrMore(TextField(_ANY_TEXT, "train.py")),
    "include": OneOrMore(TextField(_ANY_TEXT, "my-package")),
    "keep": OneOrMore(TextField(_ANY_TEXT, "torch")),
}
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
    file = UserFile(path, _LARGEST)
    if "envdoctor" not in file.text:
        return None
    try:
        return _our_table(file.parse())
    except UsageError:
        if re.search(_OUR_TABLE, file.text):
            raise
        return None


def _named_table(path: str) -> _Table:
    document = UserFile(path, _LARGEST).parse()
    if not document:
        # Or a file that failed to be written would open the gate.
        raise UsageError("it is empty (to read no configuration, pass --no-config)")
    table = _our_table(document)
    if table is None and document.keys() & {"tool", "project", "build-system"}:
        raise UsageError("it has no [tool.envdoctor] table")
    if table is not None and (stray := document.keys() & _SCHEMA):
        raise UsageError(f"{min(stray)} stands outside the [tool.envdoctor] table")
    return document if table is None else table


def _our_table(document: _Table) -> _Table | None:
    tools = document.get("tool")
    table = tools.get("envdoctor") if isinstance(tools, dict) else None
    if table is not None and not isinstance(table, dict):
        raise UsageError("tool.envdoctor must be a table")
    return table


def _configuration(path: str, table: _Table, found: bool) -> Configuration:
    if "python" in table:
        raise UsageError("python is not a key, because configuration never chooses what runs; pass --python")
    validate(table, _SCHEMA)
    folder = os.path.dirname(path)
    return Configuration(
        path=path,
        targets={name: _target(name, each, folder, found) for name, each in table.get("targets", {}).items()},
        require=items(table, "require"),
        fail_on=table.get("fail-on", "error"),
        ignore=table.get("ignore", {}),
        matrix=tuple(_file(name, folder, found) for name in items(table, "matrix")),
        include=items(table, "include"),
        keep=items(table, "keep"),
        modules=items(table, "import"),
        sources=tuple(_source(name, folder) for name in items(table, "source")),
    )


def _target(name: str, table: _Table, folder: str, found: bool) -> TargetSpec:
    if table.get("driver") == []:
        raise UsageError(f"targets.{name}.driver is an empty list")
    files = tuple(_file(file, folder, found) for file in items(table, "from"))
    spec = TargetSpec(items(table, "gpu"), items(table, "driver"), files)
    if spec == TargetSpec():
        raise UsageError(f"targets.{name} needs one of {', '.join(_TARGET)}")
    return spec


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
