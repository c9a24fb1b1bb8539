"""Puts a user's rows on top of the built-in ones."""

import os
import re
from typing import Any

from envdoctor.errors import UsageError, did_you_mean
from envdoctor.matrix.schema import PROSE, table_specs
from envdoctor.matrix.store import Store
from envdoctor.validation import UserFile, require_known, validate

FORMAT = 1
MAX_BYTES = 1 << 20


def apply_overlay(store: Store, path: str) -> None:
    """Put the rows of a file into the store, or raise a UsageError that says what is wrong and where."""
    try:
        # Opening a pipe would wait for its writer.
        if os.path.exists(path) and not os.path.isfile(path):
            raise UsageError("not a regular file")
        document = UserFile(path, MAX_BYTES).parse()
        _check_format(document.pop("format", FORMAT))
        # Only the base name: sources appear in reports that people publish.
        apply_tables(store, document, f"overlay {os.path.basename(path)}")
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def apply_tables(store: Store, document: dict[str, Any], default_source: str) -> None:
    for name, table in document.items():
        require_known(name, table_specs(), f"unknown table {name!r:.80}")
        if not isinstance(table, dict):
            raise UsageError(f"{name} must be a table of rows, such as [{name}.{table_specs()[name].key.example!r}]")
        if "source" in table:
            validate(table["source"], PROSE, f"{name}.source")
        source = table.pop("source", default_source)
        for key, row in table.items():
            _check_row(store, name, key, row)
            store.update(name, key, {"source": source, **row})
    for family in document.get("instances", ()):
        gpu = store.rows("instances")[family]["gpu"]
        require_known(gpu, store.rows("gpus"), f'instances."{family}".gpu: unknown GPU {gpu!r}')


def _check_format(version: object) -> None:
    if type(version) is not int or version < 1:
        raise UsageError(f"format must be a whole number, such as {FORMAT}")
    if version > FORMAT:
        raise UsageError(f"format {version} is newer than this envdoctor reads ({FORMAT}); upgrade envdoctor")


def _check_row(store: Store, name: str, key: str, row: object) -> None:
    spec, place = table_specs()[name], f'{name}."{key:.80}"'
    if not isinstance(row, dict) or not re.fullmatch(spec.key.pattern, key):
        example = f'[{name}."{spec.key.example}"]'
        raise UsageError(f"{place}: a row is a table named by its {spec.key_name}, in quotes: {example}")
    validate(row, {**spec.fields, "source": PROSE}, place)
    missing = [field for field in spec.required if field not in row]
    if missing and key not in store.rows(name):
        raise UsageError(f"{place}: a new row needs {' and '.join(missing)}{did_you_mean(key, store.rows(name))}")
