"""The raw rows of each table: the packs' files, parsed on first use, with a user's overlays on top."""

import os
import re
from typing import Any

from envdoctor.errors import UsageError, did_you_mean
from envdoctor.matrix.rows import Rows
from envdoctor.matrix.schema import PROSE, read_table, table_specs
from envdoctor.validation import UserFile, require_known, validate

FORMAT = 1
MAX_BYTES = 1 << 20


class Store(dict[str, Rows]):
    """By table."""

    def __missing__(self, name: str) -> Rows:
        rows: Rows = {}
        for table in (file[name] for file in read_table(name)):
            source = table.pop("source")
            rows |= {key: {"source": source, **row} for key, row in table.items()}
        return self.setdefault(name, rows)

    def add_overlay(self, path: str) -> None:
        """Raises a UsageError that says what is wrong with the file, and where."""
        try:
            # Opening a pipe would wait for its writer.
            if os.path.exists(path) and not os.path.isfile(path):
                raise UsageError("not a regular file")
            # Only the base name: sources appear in reports that people publish.
            self.add_tables(UserFile(path, MAX_BYTES).parse(), f"overlay {os.path.basename(path)}")
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error

    def add_tables(self, document: dict[str, Any], default_source: str) -> None:
        version = document.pop("format", FORMAT)
        if type(version) is not int or version < 1:
            raise UsageError(f"format must be a whole number, such as {FORMAT}")
        if version > FORMAT:
            raise UsageError(f"format {version} is newer than this envdoctor reads ({FORMAT}); upgrade envdoctor")
        for name, table in document.items():
            require_known(name, table_specs(), f"unknown table {name!r:.80}")
            if not isinstance(table, dict):
                example = f"[{name}.{table_specs()[name].key.example!r}]"
                raise UsageError(f"{name} must be a table of rows, such as {example}")
            if "source" in table:
                validate(table["source"], PROSE, f"{name}.source")
            source = table.pop("source", default_source)
            for key, fields in table.items():
                self._add_row(name, key, fields, source)
        for family in document.get("instances", ()):
            gpu = self["instances"][family]["gpu"]
            require_known(gpu, self["gpus"], f'instances."{family}".gpu: unknown GPU {gpu!r}')

    def _add_row(self, name: str, key: str, fields: object, source: str) -> None:
        """Of an existing row, only the given fields change. A field that is itself a table is merged by its keys."""
        spec, place = table_specs()[name], f'{name}."{key:.80}"'
        if not isinstance(fields, dict) or not re.fullmatch(spec.key.pattern, key):
            example = f'[{name}."{spec.key.example}"]'
            raise UsageError(f"{place}: a row is a table named by its {spec.key_name}, in quotes: {example}")
        validate(fields, {**spec.fields, "source": PROSE}, place)
        missing = [field for field in spec.required if field not in fields]
        if missing and key not in self[name]:
            raise UsageError(f"{place}: a new row needs {' and '.join(missing)}{did_you_mean(key, self[name])}")
        row = self[name].setdefault(key, {})
        for field, value in {"source": source, **fields}.items():
            row[field] = row.get(field, {}) | value if isinstance(value, dict) else value
