"""Reading and validating a user's rows."""

import difflib
import json
import os
import re
import stat
from collections.abc import Collection
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envdoctor.matrix.schema import FORMAT, PROSE, SPECIFIER, FieldKind, Map, MatrixError, TextField, Words, table_specs
from envdoctor.matrix.store import Store, words
from envdoctor.toml import parse_toml

MAX_BYTES = 1 << 20


def apply_overlay(store: Store, path: str) -> None:
    """Put the rows of a file into the store, or raise a MatrixError that says what is wrong and where."""
    try:
        document = _parse(_read(path))
        _check_format(document.pop("format", FORMAT))
        # Only the base name: sources appear in reports that people publish.
        apply_tables(store, document, f"overlay {os.path.basename(path)}")
    except MatrixError as error:
        raise MatrixError(f"{path}: {error}") from None


def apply_tables(store: Store, document: dict[str, Any], default_source: str) -> None:
    for name, table in document.items():
        _check_name(name, table_specs(), "unknown table")
        if not isinstance(table, dict):
            raise MatrixError(f"{name} must be a table of rows, such as [{name}.{table_specs()[name].key.example!r}]")
        source = table.pop("source", None)
        if source is not None:
            _check_value(source, PROSE, f"table {name}, source")
        for key, row in table.items():
            _check_row(store, name, key, row)
            store.update(name, key, {"source": source or default_source, **row})
    for family in document.get("instances", ()):
        gpu = store.rows("instances")[family]["gpu"]
        _check_name(gpu, store.rows("gpus"), f"table instances, row {family!r}, field gpu: unknown GPU")


def _read(path: str) -> bytes:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise MatrixError("not a regular file")
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise MatrixError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > MAX_BYTES:
        raise MatrixError(f"larger than {MAX_BYTES >> 20} MiB")
    return data


def _parse(data: bytes) -> dict[str, Any]:
    try:
        return parse_toml(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError:
        raise MatrixError("not UTF-8 or UTF-16 text") from None
    except (ValueError, RecursionError) as error:
        raise MatrixError(f"not valid TOML: {error}") from None


def _check_format(version: object) -> None:
    if type(version) is not int or version < 1:
        raise MatrixError(f"format must be a whole number, such as {FORMAT}")
    if version > FORMAT:
        raise MatrixError(f"format {version} is newer than this envdoctor reads ({FORMAT}); upgrade envdoctor")


def _check_name(name: str, valid: Collection[str], problem: str) -> None:
    if name not in valid:
        nearest = difflib.get_close_matches(name[:100], valid, n=1)
        hint = f"did you mean {nearest[0]!r}?" if nearest else f"valid names include {', '.join(list(valid)[:20])}"
        raise MatrixError(f"{problem} {name!r:.80}; {hint}")


def _check_row(store: Store, name: str, key: str, row: object) -> None:
    spec, place = table_specs()[name], f"table {name}, row {key!r:.80}"
    if not isinstance(row, dict) or not re.fullmatch(spec.key.pattern, key):
        example = f'[{name}."{spec.key.example}"]'
        raise MatrixError(f"{place}: a row is a table named by its {spec.key_name}, in quotes: {example}")
    fields = {**spec.fields, "source": PROSE}
    for field, value in row.items():
        _check_name(field, fields, f"{place}: unknown field")
        _check_value(value, fields[field], f"{place}, field {field}")
    missing = [field for field in spec.required if field not in row]
    if missing and key not in store.rows(name):
        nearest = difflib.get_close_matches(key, store.rows(name), n=1)
        hint = f"; or did you mean the row {nearest[0]!r}?" if nearest else ""
        raise MatrixError(f"{place}: a new row needs {' and '.join(missing)}{hint}")


def _check_value(value: object, kind: FieldKind, place: str) -> None:
    if isinstance(kind, TextField):
        if not isinstance(value, str) or not _is_valid(value, kind):
            raise MatrixError(f"{place}: expected a string such as {kind.example!r}, not {value!r:.80}")
    elif isinstance(kind, Words):
        for word in words(value) if isinstance(value, str | list) else [value]:
            _check_value(word, kind.word, place)
    elif isinstance(kind, Map):
        if not isinstance(value, dict):
            raise MatrixError(f"{place}: expected a table such as {{{kind.keys[0]} = ...}}, not {value!r:.80}")
        for key, item in value.items():
            _check_name(key, kind.keys, f"{place}: unknown key")
            _check_value(item, kind.value, f"{place}.{key}")
    elif not isinstance(value, bool):
        raise MatrixError(f"{place}: expected true or false, not {value!r:.80}")


def _is_valid(text: str, kind: TextField) -> bool:
    if not re.fullmatch(kind.pattern, text):
        return False
    if kind is SPECIFIER:
        try:
            SpecifierSet(text)
        except InvalidSpecifier:
            return False
    return True
